"""Comparisons, and the branches and selects that fold them in."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import BlockRef, Imm, Predicate
from mirtool.transform.powers_of_two import is_power_of_two, trailing_zeros
from mirtool.transform.rewrite import Replacement, rule

from .site import ZERO, RiscvSite, is_immediate

BRANCHES = {"eq": "BEQ", "ne": "BNE", "slt": "BLT", "sge": "BGE", "ult": "BLTU", "uge": "BGEU"}  # in LLVM's order
_OPPOSITE = {"eq": "ne", "slt": "sge", "ult": "uge", "sgt": "sle", "ugt": "ule"}
_OPPOSITE |= {second: first for first, second in _OPPOSITE.items()}
_MIRRORED = {"eq": "eq", "ne": "ne", "slt": "sgt", "sle": "sge", "ult": "ugt", "ule": "uge"}
_MIRRORED |= {second: first for first, second in _MIRRORED.items()}
_AGAINST_ZERO = {
    **{("sgt", -1): "sge", ("sle", -1): "slt", ("slt", 1): "sle", ("sge", 1): "sgt"},
    **{("ult", 1): "eq", ("uge", 1): "ne", ("ugt", 0): "ne", ("ule", 0): "eq"},
}
_EXTREMES = {"sl": "MIN", "sg": "MAX", "ul": "MINU", "ug": "MAXU"}
_DEEPEST = 6


class Test(NamedTuple):
    predicate: str
    left: str
    right: str

    def opposite(self) -> Test:
        return self._replace(predicate=_OPPOSITE[self.predicate])

    def mirrored(self) -> Test:
        return Test(_MIRRORED[self.predicate], self.right, self.left)

    def for_branch(self) -> Test:
        return self if self.predicate in BRANCHES else self.mirrored()


def _number(at: RiscvSite, register: str) -> int | None:
    return 0 if register == ZERO else at.number(register)


def _is_boolean(at: RiscvSite, register: str, depth: int = _DEEPEST) -> bool:
    """Whether all 64 bits hold 0 or 1."""
    inst = at.definition(register)
    if inst is None or not depth:
        return False
    if inst.opcode in ("G_AND", "G_OR", "G_XOR"):
        return (any if inst.opcode == "G_AND" else all)(_is_boolean(at, use.name, depth - 1) for use in inst.uses)
    return inst.opcode in ("G_ICMP", "G_FCMP") or at.number(register) in (0, 1)


def _comparison(at: RiscvSite, predicate: str, left: str, right: str, depth: int = _DEEPEST) -> Test:
    """With any constant on the right, and zero if that can be had."""
    if predicate not in _MIRRORED or at.width_of(left) != 64:
        raise at.refusal("only 64-bit integers and pointers can be compared; run legalize first")
    test = Test(predicate, left, right)
    if at.number(left) is not None:
        test = test.mirrored()
    known = at.number(test.right)
    if known is not None and (simpler := _AGAINST_ZERO.get((test.predicate, known))):
        test, known = test._replace(predicate=simpler), 0
    if known == 0 and test.predicate in ("eq", "ne"):
        inner = _nonzero(at, test.left, depth - 1)
        return inner if test.predicate == "ne" else inner.opposite()
    return test._replace(right=ZERO) if known == 0 else test


def _nonzero(at: RiscvSite, value: str, depth: int = _DEEPEST) -> Test:
    if depth > 0:
        if found := at.match(value, "G_ICMP"):
            return _comparison(at, found[0].name, found[1], found[2], depth)
        for opcode in ("G_AND", "G_XOR"):
            for flag, one in at.each_order(value, opcode):
                frozen = at.match(flag, "G_FREEZE") if at.has_one_use(flag) and at.has_one_use(value) else None
                flag = frozen[0] if frozen and at.match(frozen[0], "G_ICMP") else flag
                if at.number(one) == 1 and _is_boolean(at, flag):
                    inner = _nonzero(at, flag, depth - 1)
                    return inner if opcode == "G_AND" else inner.opposite()
        if (field := at.unsigned_field(value)) and field[1] >= 12 and at.has_one_use(value) and field[1] != 32:
            return Test("ne", at.emit("SLLI", field[0], 64 - field[1]), ZERO)
        if (word := at.unsigned_word(value)) and at.has_one_use(value):
            return Test("ne", at.emit("ADDIW", word, 0), ZERO)
    return Test("ne", value, ZERO)


def _condition(at: RiscvSite, register: str) -> Test:
    if at.width_of(register) != 64 or at.is_float(register):
        raise at.refusal("the condition must be a 64-bit integer; run legalize first")
    return _nonzero(at, register)


def _flag(at: RiscvSite, test: Test) -> str:
    """1 if the test holds, and otherwise 0."""
    predicate, left, right = test
    known = _number(at, right)
    if predicate in ("eq", "ne"):
        if known == 0 and left in at.registers.types and _is_boolean(at, left):
            return left if predicate == "ne" else at.emit("XORI", left, 1)
        if known is None or not is_immediate(-known):
            left = at.emit("XORI", left, known) if known == -2048 else at.emit("XOR", left, right)
        elif known:
            left = at.emit("ADDI", left, -known)
        return at.emit("SLTIU", left, 1) if predicate == "eq" else at.emit("SLTU", ZERO, left)
    unsigned, relation = "U" * (predicate[0] == "u"), predicate[1:]
    if known is not None and relation != "gt":
        # x <= c is x < c + 1, unless that wraps.
        bound = known + (relation == "le")
        if is_immediate(bound) and not (unsigned and bound == 0 and relation == "le"):
            less = at.emit(f"SLTI{unsigned}", left, bound)
            return at.emit("XORI", less, 1) if relation == "ge" else less
    less = at.emit(f"SLT{unsigned}", *((left, right) if relation in ("lt", "ge") else (right, left)))
    return less if relation in ("lt", "gt") else at.emit("XORI", less, 1)


@rule("G_ICMP")
def compare(at: RiscvSite, predicate: Predicate, left: str, right: str) -> Replacement:
    """x < y = slt x, y; x >= y = (x < y) ^ 1; x == y = (x ^ y) <u 1"""
    return _flag(at, _comparison(at, predicate.name, left, right))


@rule("G_BRCOND")
def branch(at: RiscvSite, condition: str, target: BlockRef) -> Replacement:
    """if (x < y) goto b = blt x, y, b"""
    predicate, left, right = _condition(at, condition).for_branch()
    return at.become(BRANCHES[predicate], left, right, target)


@rule("G_BR")
def jump(at: RiscvSite, target: BlockRef) -> Replacement:
    return at.become("PseudoBR", target)


@rule("G_BRINDIRECT")
def indirect_jump(at: RiscvSite, address: str) -> Replacement:
    """With landing pads, a jump through `$x7` would skip their check."""
    return at.become("PseudoBRINDNonX7" if at.machine.has("experimental-zicfilp") else "PseudoBRIND", address, 0)


@rule("G_TRAP", "G_UBSANTRAP", "G_DEBUGTRAP")
def trap(at: RiscvSite) -> Replacement:
    return at.become("EBREAK" if at.opcode == "G_DEBUGTRAP" else "UNIMP")


@rule("G_SELECT")
def select_extreme(at: RiscvSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    """x < y ? x : y = min x, y"""
    found = at.match(condition, "G_ICMP")
    if not (found and at.machine.has("zbb") and at.width_of(found[1]) == 64):
        return None
    test = Test(found[0].name, at.origin(found[1]), at.origin(found[2]))
    for predicate, *compared in (test, test.mirrored()):
        if predicate[:2] in _EXTREMES and compared == [at.origin(if_set), at.origin(if_clear)]:
            return at.emit(_EXTREMES[predicate[:2]], if_set, if_clear)
    return None


def _is_direct(test: Test) -> bool:
    """Whether its flag takes no more instructions than its opposite's."""
    return test.predicate[1:] not in ("ge", "le")


@rule("G_SELECT")
def select_constants(at: RiscvSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    """c ? k + 2^n : k = (c << n) + k"""
    first, second = at.number(if_set), at.number(if_clear)
    if first is None or second is None or at.is_float(at.results[0]):
        return None
    step, low = abs(first - second), min(first, second)
    if not (is_power_of_two(step) and is_immediate(low) and (step == 1 or not low)):
        return None
    test = _condition(at, condition)
    value = _flag(at, test if first > second else test.opposite())
    if step > 1:
        return at.emit("SLLI", value, trailing_zeros(step))
    return at.emit("ADDI", value, low) if low else value


@rule("G_SELECT")
def select_by_mask(at: RiscvSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    """c ? 0 : x = (c - 1) & x; c ? x : -1 = (c - 1) | x"""
    if at.is_float(at.results[0]):
        return None
    for fixed, other, when_set in ((if_set, if_clear, True), (if_clear, if_set, False)):
        if (known := at.number(fixed)) in (0, -1):
            test = _condition(at, condition)
            clears = test if when_set == (known == 0) else test.opposite()
            if _is_direct(clears):
                mask = at.emit("ADDI", _flag(at, clears), -1)
            else:
                mask = at.emit("SUB", ZERO, _flag(at, clears.opposite()))
            opcode, immediate = "OR" if known else "AND", at.immediate(other)
            return at.emit(opcode, mask, other) if immediate is None else at.emit(f"{opcode}I", mask, immediate)
    return None


@rule("G_SELECT")
def select_by_branch(at: RiscvSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    """A pseudo-instruction, which `diamond` expands."""
    test = _condition(at, condition).for_branch()
    kind = str(at.class_for(at.results[0])).upper()
    code = Imm(list(BRANCHES).index(test.predicate))
    return at.become(f"Select_{kind}_Using_CC_GPR", test.left, test.right, code, if_set, if_clear)
