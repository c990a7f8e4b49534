"""Single comparisons: their canonical forms, and those whose answer is known."""

from __future__ import annotations

from mirtool.ir import Predicate
from mirtool.semantics.value import ones, signed
from mirtool.transform.values import sources

from .conditions import ABOVE, BELOW, EQUAL, Comparison, comparison, true_result
from .facts import bounds, is_pointer
from .registry import rule
from .site import Site

_EQUALITIES = ("eq", "ne")
_TESTS_OF_ZERO = {("ugt", 0): "ne", ("ule", 0): "eq", ("uge", 1): "ne", ("ult", 1): "eq"}


def _is_literal(at: Site, register: str) -> bool:
    parts = at.match(register, "G_BUILD_VECTOR", "G_SPLAT_VECTOR") or [register]
    return all(at.definition(part, "G_CONSTANT", "G_FCONSTANT") for part in parts)


@rule("G_ICMP", "G_FCMP")
def compare_constant_last(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """C < x = x > C"""
    if not _is_literal(at, left) or _is_literal(at, right):
        return None
    return Comparison.of(predicate, left, right).swapped().emit(at, at.type, tuple(at.flags))


def possible_outcomes(at: Site, left: str, right: str, is_signed: bool) -> int:
    if left == right:
        return EQUAL
    (left_least, left_most), (right_least, right_most) = bounds(at, left, is_signed), bounds(at, right, is_signed)
    first, second = at.bits(left), at.bits(right)
    bits_differ = first.ones & second.zeros or first.zeros & second.ones
    may_meet = not bits_differ and left_least <= right_most and right_least <= left_most
    return EQUAL * may_meet | BELOW * (left_least < right_most) | ABOVE * (left_most > right_least)


@rule("G_ICMP")
def known_comparison(at: Site, predicate: Predicate, left: str, right: str) -> int | None:
    """Known bits and sign bits may leave a comparison one answer."""
    test = Comparison.of(predicate, left, right)
    possible = possible_outcomes(at, left, right, is_signed=test.order != "u")
    if possible & test.outcomes and possible & ~test.outcomes:
        return None
    return true_result(at) if possible & test.outcomes else 0


@rule("G_ICMP")
def compare_with_zero(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """Unsigned, x > 0 = x != 0, and x < 1 = x == 0"""
    limit = at.constant(right)
    equality = None if limit is None else _TESTS_OF_ZERO.get((predicate.name, limit))
    return at.compare(equality, left, 0, at.type) if equality else None


@rule("G_ICMP")
def compare_extensions(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """ext x < ext y = x < y, and likewise with a constant that fits"""
    inst = at.definition(left, "G_ZEXT", "G_SEXT")
    if inst is None or not at.has_one_use(left) or (width := at.width_of(inst.reg(1).name)) < 8:
        return None
    source, is_signed = inst.reg(1).name, inst.opcode == "G_SEXT"
    name = predicate.name if is_signed else predicate.name.replace("s", "u")
    if (constant := at.constant(right)) is not None:
        low = constant & ones(width)
        extended = signed(low, width) & ones(at.width_of(right)) if is_signed else low
        return at.compare(name, source, low, at.type) if extended == constant else None
    other = at.match(right, inst.opcode)
    return at.compare(name, source, other[0], at.type) if other and at.type_of(other[0]) == at.type_of(source) else None


def _two_values(at: Site, register: str) -> tuple[str, int, int] | None:
    """A condition, and the constants that the register holds when it is set and when it is clear."""
    if inst := at.definition(register, "G_ZEXT", "G_SEXT"):
        return inst.reg(1).name, 1 if inst.opcode == "G_ZEXT" else ones(at.width_of(register)), 0
    if found := at.match(register, "G_SELECT"):
        if_set, if_clear = at.constant(found[1]), at.constant(found[2])
        return None if if_set is None or if_clear is None else (found[0], if_set, if_clear)
    return register, 1, 0


@rule("G_ICMP")
def compare_condition(at: Site, predicate: Predicate, left: str, right: str) -> str | int | None:
    """(c ? A : B) < C is c, not c or a constant; an extended bit is such a select"""
    limit = at.constant(right)
    found = None if limit is None or at.width != 1 else _two_values(at, left)
    if limit is None or found is None or at.type_of(found[0]) != at.type:
        return None
    test = Comparison.of(predicate, left, right)
    bias = 1 << (at.width_of(left) - 1) if test.order == "s" else 0  # makes the signed order the unsigned one
    if_set, if_clear = (
        bool(test.outcomes & (EQUAL if value == limit else BELOW if value ^ bias < limit ^ bias else ABOVE))
        for value in found[1:]
    )
    if if_set == if_clear:
        return int(if_set)
    return found[0] if if_set else at.emit("G_XOR", found[0], 1)


@rule("G_ICMP")
def compare_low_bit(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """x != 0 = x == 1 = x, resized, if x is 0 or 1"""
    if (predicate.name, at.constant(right)) not in (("ne", 0), ("eq", 1)):
        return None
    if true_result(at) != 1 or is_pointer(at, left):
        return None
    # On AMDGPU a condition is a lane mask, and the truncation is a mask and a comparison again.
    return at.resize(left, at.width, "G_ZEXT") if at.machine.arch != "amdgpu" and at.bits(left).possible == 1 else None


@rule("G_ICMP")
def equality_cancels(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """x + y == x = x - y == x = x ^ y == x = y == 0"""
    if predicate.name not in _EQUALITIES:
        return None
    for result, other in ((left, right), (right, left)):
        pairs = [*at.each_order(result, "G_ADD", "G_XOR"), *filter(None, [at.match(result, "G_SUB")])]
        for same, rest in pairs:
            if same == other:
                return at.compare(predicate.name, rest, 0, at.type)
    return None


@rule("G_ICMP")
def equality_solved(at: Site, predicate: Predicate, left: str, right: str) -> str | None:
    """x + A == B = x == B - A, likewise for xor, and x - y == 0 = x ^ y == 0 = x == y"""
    inst, goal = at.definition(left, "G_ADD", "G_SUB", "G_XOR"), at.constant(right)
    if predicate.name not in _EQUALITIES or inst is None or goal is None or not at.has_one_use(left):
        return None
    first, second = sources(inst)
    if goal == 0 and inst.opcode != "G_ADD":
        return at.compare(predicate.name, first, second, at.type)
    if inst.opcode == "G_SUB" or (step := at.constant(second)) is None:
        return None
    return at.compare(predicate.name, first, goal - step if inst.opcode == "G_ADD" else goal ^ step, at.type)


def _inverse(at: Site, register: str, depth: int = 4) -> str | None:
    """Of a tree of `and` and `or` over comparisons that nothing else reads."""
    inst = at.definition(register, "G_ICMP", "G_FCMP", "G_AND", "G_OR")
    if inst is None or not depth or not at.has_one_use(register):
        return None
    if test := comparison(at, register):
        return test.inverted().emit(at, at.type, tuple(inst.flags))
    left, right = (_inverse(at, operand, depth - 1) for operand in sources(inst))
    return at.emit("G_OR" if inst.opcode == "G_AND" else "G_AND", left, right) if left and right else None


@rule("G_XOR")
def inverted_comparison(at: Site, value: str, true: str) -> str | None:
    """not (x < y) = x >= y, also through `and` and `or`"""
    return _inverse(at, value) if at.width == 1 and at.constant(true) == 1 else None
