"""Comparisons. A predicate is the set of outcomes for which it holds, so that logic on it is logic on sets."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Predicate, Type, Vector
from mirtool.semantics.generic.operands import true_value
from mirtool.semantics.value import ones, signed
from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import CONSTANTS, LITERALS
from mirtool.transform.rewrite import rule
from mirtool.transform.values import sources

from .facts import bounds, is_pointer

EQUAL, ABOVE, BELOW, UNORDERED = 1, 2, 4, 8
_RELATIONS = {"eq": EQUAL, "gt": ABOVE, "ge": ABOVE | EQUAL, "lt": BELOW, "le": BELOW | EQUAL, "ne": BELOW | ABOVE}
_RELATION_NAMES = {outcomes: name for name, outcomes in _RELATIONS.items()}
_FLOAT = {
    "false": 0,
    "true": 15,
    "ord": EQUAL | ABOVE | BELOW,
    "uno": UNORDERED,
    **{f"o{name}": outcomes for name, outcomes in _RELATIONS.items()},
    **{f"u{name}": outcomes | UNORDERED for name, outcomes in _RELATIONS.items()},
}
_FLOAT_NAMES = {outcomes: name for name, outcomes in _FLOAT.items()}
_EQUALITIES = ("eq", "ne")
_TESTS_OF_ZERO = {("ugt", 0): "ne", ("ule", 0): "eq", ("uge", 1): "ne", ("ult", 1): "eq"}
_COMPARISONS = ("G_ICMP", "G_FCMP")
_JOINS = ("G_AND", "G_OR", "G_SELECT")


class Comparison(NamedTuple):
    outcomes: int
    order: str  # "s", "u", "f" for floats, or "" for an integer equality, which fits either order
    left: str
    right: str

    @staticmethod
    def of(predicate: Predicate, left: str, right: str) -> Comparison:
        if predicate.is_float:
            return Comparison(_FLOAT[predicate.name], "f", left, right)
        return Comparison(_RELATIONS[predicate.name[-2:]], predicate.name[:-2], left, right)

    @property
    def all_outcomes(self) -> int:
        return _FLOAT["true" if self.order == "f" else "ord"]

    def inverted(self) -> Comparison:
        return self._replace(outcomes=self.outcomes ^ self.all_outcomes)

    def swapped(self) -> Comparison:
        one_sided = bool(self.outcomes & ABOVE) != bool(self.outcomes & BELOW)
        return Comparison(self.outcomes ^ (ABOVE | BELOW) * one_sided, self.order, self.right, self.left)

    def emit(self, at: Combiner, type: Type, flags: tuple[str, ...] = ()) -> str:
        if self.order == "f":
            opcode, predicate = "G_FCMP", Predicate(_FLOAT_NAMES[self.outcomes], is_float=True)
        else:
            relation = _RELATION_NAMES[self.outcomes]
            opcode, predicate = "G_ICMP", Predicate(relation if relation in ("eq", "ne") else self.order + relation)
        return at.emit(opcode, predicate, self.left, self.right, type=type, flags=flags)


def comparison(at: Combiner, register: str) -> Comparison | None:
    """The comparison that defines a one-bit register."""
    found = at.match(register, *_COMPARISONS)
    return Comparison.of(*found) if found and at.width_of(register) == 1 else None


def negated(at: Combiner, register: str) -> str | None:
    """x, if a one-bit register is not x."""
    found = at.match(register, "G_XOR")
    return found[0] if found and at.width_of(register) == 1 and at.constant(found[1]) == 1 else None


def true_result(at: Combiner) -> int | None:
    """What the comparison at hand gives when it holds. A wide `true` is the target's choice, which may be unknown."""
    return 1 if at.width == 1 else true_value(at.machine.arch, isinstance(at.type, Vector))


# Single comparisons: their canonical forms, and those whose answer is known.


def _is_literal(at: Combiner, register: str) -> bool:
    parts = at.match(register, "G_BUILD_VECTOR", "G_SPLAT_VECTOR") or [register]
    return all(at.definition(part, "G_CONSTANT", "G_FCONSTANT") for part in parts)


@rule("G_ICMP", "G_FCMP", first=LITERALS)
def compare_constant_last(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
    """C < x = x > C"""
    if not _is_literal(at, left) or _is_literal(at, right):
        return None
    return Comparison.of(predicate, left, right).swapped().emit(at, at.type, tuple(at.flags))


def possible_outcomes(at: Combiner, left: str, right: str, is_signed: bool) -> int:
    if left == right:
        return EQUAL
    (left_least, left_most), (right_least, right_most) = bounds(at, left, is_signed), bounds(at, right, is_signed)
    first, second = at.bits(left), at.bits(right)
    bits_differ = first.ones & second.zeros or first.zeros & second.ones
    may_meet = not bits_differ and left_least <= right_most and right_least <= left_most
    return EQUAL * may_meet | BELOW * (left_least < right_most) | ABOVE * (left_most > right_least)


@rule("G_ICMP")
def known_comparison(at: Combiner, predicate: Predicate, left: str, right: str) -> int | None:
    """Known bits and sign bits may leave a comparison one answer."""
    test = Comparison.of(predicate, left, right)
    possible = possible_outcomes(at, left, right, is_signed=test.order != "u")
    if possible & test.outcomes and possible & ~test.outcomes:
        return None
    return true_result(at) if possible & test.outcomes else 0


@rule("G_ICMP", second=CONSTANTS)
def compare_with_zero(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
    """Unsigned, x > 0 = x != 0, and x < 1 = x == 0"""
    limit = at.constant(right)
    equality = None if limit is None else _TESTS_OF_ZERO.get((predicate.name, limit))
    return at.compare(equality, left, 0, at.type) if equality else None


@rule("G_ICMP", first=["G_ZEXT", "G_SEXT"])
def compare_extensions(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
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


def _two_values(at: Combiner, register: str) -> tuple[str, int, int] | None:
    """A condition, and the constants that the register holds when it is set and when it is clear."""
    if inst := at.definition(register, "G_ZEXT", "G_SEXT"):
        return inst.reg(1).name, 1 if inst.opcode == "G_ZEXT" else ones(at.width_of(register)), 0
    if found := at.match(register, "G_SELECT"):
        if_set, if_clear = at.constant(found[1]), at.constant(found[2])
        return None if if_set is None or if_clear is None else (found[0], if_set, if_clear)
    return register, 1, 0


@rule("G_ICMP", second=CONSTANTS)
def compare_condition(at: Combiner, predicate: Predicate, left: str, right: str) -> str | int | None:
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


@rule("G_ICMP", second=CONSTANTS)
def compare_low_bit(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
    """x != 0 = x == 1 = x, resized, if x is 0 or 1"""
    if (predicate.name, at.constant(right)) not in (("ne", 0), ("eq", 1)):
        return None
    if true_result(at) != 1 or is_pointer(at, left):
        return None
    # With lanes a condition is a lane mask, and the truncation is a mask and a comparison again.
    return at.resize(left, at.width, "G_ZEXT") if not at.machine.wave_size and at.bits(left).possible == 1 else None


@rule("G_ICMP", either=["G_ADD", "G_SUB", "G_XOR"])
def equality_cancels(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
    """x + y == x = x - y == x = x ^ y == x = y == 0"""
    if predicate.name not in _EQUALITIES:
        return None
    for result, other in ((left, right), (right, left)):
        pairs = [*at.each_order(result, "G_ADD", "G_XOR"), *filter(None, [at.match(result, "G_SUB")])]
        for same, rest in pairs:
            if same == other:
                return at.compare(predicate.name, rest, 0, at.type)
    return None


@rule("G_ICMP", first=["G_ADD", "G_SUB", "G_XOR"])
def equality_solved(at: Combiner, predicate: Predicate, left: str, right: str) -> str | None:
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


def _inverse(at: Combiner, register: str, depth: int = 4) -> str | None:
    """Of a tree of `and` and `or` over comparisons that nothing else reads."""
    inst = at.definition(register, "G_ICMP", "G_FCMP", "G_AND", "G_OR")
    if inst is None or not depth or not at.has_one_use(register):
        return None
    if test := comparison(at, register):
        return test.inverted().emit(at, at.type, tuple(inst.flags))
    left, right = (_inverse(at, operand, depth - 1) for operand in sources(inst))
    return at.emit("G_OR" if inst.opcode == "G_AND" else "G_AND", left, right) if left and right else None


@rule("G_XOR")
def inverted_comparison(at: Combiner, value: str, true: str) -> str | None:
    """not (x < y) = x >= y, also through `and` and `or`"""
    return _inverse(at, value) if at.width == 1 and at.constant(true) == 1 else None


# Two comparisons joined by `and` or `or`. Each rule is written for `and`: a or b = not (not a and not b).


class Join(NamedTuple):
    first: Comparison
    second: Comparison
    is_inverted: bool
    is_only_reader: bool

    def constant(self, holds: bool) -> int:
        return int(holds != self.is_inverted)

    def emit(self, at: Combiner, test: Comparison) -> str:
        return (test.inverted() if self.is_inverted else test).emit(at, at.type)


def _join(at: Combiner, operands: tuple[str, ...]) -> Join | None:
    """c ? d : false and c ? true : d count too, but they stop the poison of d."""
    if at.width != 1:
        return None
    if at.opcode != "G_SELECT":
        pair, is_or = operands, at.opcode == "G_OR"
    elif at.type_of(operands[0]) != at.type:
        return None
    elif at.constant(operands[2]) == 0:
        pair, is_or = operands[:2], False
    elif at.constant(operands[1]) == 1:
        pair, is_or = operands[::2], True
    else:
        return None
    first, second = (comparison(at, operand) for operand in pair)
    if first is None or second is None:
        return None
    if is_or:
        first, second = first.inverted(), second.inverted()
    return Join(first, second, is_or, all(map(at.has_one_use, pair)))


@rule(*_JOINS, first=_COMPARISONS)
def joined_predicates(at: Combiner, *operands: str) -> str | int | None:
    """x <= y and x != y = x < y, for integers and floats"""
    join = _join(at, operands)
    if join is None:
        return None
    first, second = join.first, join.second if join.second.left == join.first.left else join.second.swapped()
    orders = {first.order, second.order}
    if (first.left, first.right) != (second.left, second.right) or (len(orders) > 1 and orders - {"s", "u"} != {""}):
        return None
    outcomes = first.outcomes & second.outcomes
    if not outcomes:
        return join.constant(False)
    return join.emit(at, first._replace(outcomes=outcomes, order=max(orders)))


class Range(NamedTuple):
    """`size` values from `start` on, which wrap around."""

    value: str
    start: int
    size: int


def _range(at: Combiner, test: Comparison) -> Range | None:
    limit = at.constant(test.right)
    if limit is None or test.order == "f" or is_pointer(at, test.left):
        return None
    total = 1 << at.width_of(test.left)
    least = total // 2 if test.order == "s" else 0
    below = (limit - least) % total
    sizes = {BELOW: below, EQUAL: 1, ABOVE: total - below - 1}
    size = sum(count for outcome, count in sizes.items() if test.outcomes & outcome)
    if test.outcomes & BELOW and not test.outcomes & ABOVE:
        start = least
    else:
        start = limit if test.outcomes & EQUAL else limit + 1
    added = at.match(test.left, "G_ADD")
    if added and (offset := at.constant(added[1])) is not None:
        return Range(added[0], (start - offset) % total, size)
    return Range(test.left, start % total, size)


def _overlaps(first: Range, second: Range, total: int) -> list[Range]:
    offset = (second.start - first.start) % total
    spans = [(max(start, 0), min(start + second.size, first.size)) for start in (offset - total, offset)]
    return [Range(first.value, (first.start + low) % total, high - low) for low, high in spans if low < high]


def _direct_test(span: Range, total: int) -> tuple[int, str, int] | None:
    """The outcomes, order and limit of one comparison that tests the range with no offset."""
    end = (span.start + span.size) % total
    if span.size == 1:
        return EQUAL, "", span.start
    if span.size == total - 1:
        return BELOW | ABOVE, "", end
    for order, least in (("u", 0), ("s", total // 2)):
        if span.start == least:
            return BELOW, order, end
        if end == least:
            return ABOVE | EQUAL, order, span.start
    return None


@rule(*_JOINS, first=_COMPARISONS)
def joined_ranges(at: Combiner, *operands: str) -> str | int | None:
    """x >= A and x < B = x - A < B - A, unsigned; likewise for any two tests that leave one range"""
    join = _join(at, operands)
    if join is None:
        return None
    first, second = _range(at, join.first), _range(at, join.second)
    if first is None or second is None or first.value != second.value:
        return None
    value, type, total = first.value, at.type_of(first.value), 1 << at.width_of(first.value)
    spans = _overlaps(first, second, total)
    if not spans:
        return join.constant(False)
    if len(spans) > 1 or spans[0].size == total:
        return None
    if direct := _direct_test(spans[0], total):
        return join.emit(at, Comparison(direct[0], direct[1], value, at.make_constant(direct[2], type)))
    if not join.is_only_reader:
        return None
    moved = at.emit("G_ADD", value, -spans[0].start)
    return join.emit(at, Comparison(BELOW, "u", moved, at.make_constant(spans[0].size, type)))


@rule("G_AND", "G_OR", first=_COMPARISONS)
def joined_bit_tests(at: Combiner, *operands: str) -> str | None:
    """x == 0 and y == 0 = (x | y) == 0; likewise for all ones, and for tests of the sign"""
    join = _join(at, operands)
    if join is None or not join.is_only_reader:
        return None
    first, second = join.first, join.second
    limit = at.constant(first.right)
    if limit is None or limit != at.constant(second.right) or first[:2] != second[:2]:
        return None
    if at.type_of(first.left) != at.type_of(second.left) or is_pointer(at, first.left):
        return None
    all_ones = ones(at.width_of(first.left))
    opcode = {
        (EQUAL, "", 0): "G_OR",
        (EQUAL, "", all_ones): "G_AND",
        (BELOW, "s", 0): "G_AND",
        (BELOW | EQUAL, "s", all_ones): "G_AND",
        (ABOVE | EQUAL, "s", 0): "G_OR",
        (ABOVE, "s", all_ones): "G_OR",
    }.get((first.outcomes, first.order, limit))
    return join.emit(at, first._replace(left=at.emit(opcode, first.left, second.left))) if opcode else None
