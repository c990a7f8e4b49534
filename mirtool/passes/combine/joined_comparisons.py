"""Two comparisons joined by `and` or `or`. Each rule is written for `and`: a or b = not (not a and not b)."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.semantics.value import ones

from .conditions import ABOVE, BELOW, EQUAL, Comparison, comparison
from .facts import is_pointer
from .registry import rule
from .site import Site

_JOINS = ("G_AND", "G_OR", "G_SELECT")


class Join(NamedTuple):
    first: Comparison
    second: Comparison
    is_inverted: bool
    is_only_reader: bool

    def constant(self, holds: bool) -> int:
        return int(holds != self.is_inverted)

    def emit(self, at: Site, test: Comparison) -> str:
        return (test.inverted() if self.is_inverted else test).emit(at, at.type)


def _join(at: Site, operands: tuple[str, ...]) -> Join | None:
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


@rule(*_JOINS)
def joined_predicates(at: Site, *operands: str) -> str | int | None:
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


def _range(at: Site, test: Comparison) -> Range | None:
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


@rule(*_JOINS)
def joined_ranges(at: Site, *operands: str) -> str | int | None:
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


@rule("G_AND", "G_OR")
def joined_bit_tests(at: Site, *operands: str) -> str | None:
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
