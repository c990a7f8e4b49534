"""Cuts registers and spill slots into cells, so that aliases and sub-registers need no special case.

A cell is a run of bits that no operand divides. The cuts lie at 8, 16, 32 bits and so on, so a value has the same
cells in a virtual register, in a physical one and in a slot.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from mirtool.analysis.registers import register_rules
from mirtool.checks.allocation.sides import Span, class_width, register_spans
from mirtool.checks.rules import Above, CheckRules, check_rules
from mirtool.ir import NO_REGISTER, Function, Reg
from mirtool.machine import Machine
from mirtool.target import target_of

Cells = tuple[int, ...]  # numbers within one function, lowest bits first

ZERO, UNDEFINED = 0, 1  # two cells that are never written, and the values that they hold
_CUTS = tuple(8 << power for power in range(10))


class NoProofError(Exception):
    """The two functions may still mean the same."""


class Place(NamedTuple):
    """Where an operand lies."""

    cells: Cells
    widths: tuple[int, ...]
    above: Cells = ()  # the rest of the widest register, if a write may change that too
    is_cleared: bool = False  # whether an instruction's result sets `above` to zero


def _cut(span: Span, start: int = 0) -> list[Span]:
    end = span.low + span.bits
    edges = [span.low, *(cut - start for cut in _CUTS if span.low < cut - start < end), end]
    return [Span(span.store, low, high - low) for low, high in pairwise(edges)]


@cache
def pieces(machine: Machine, name: str) -> tuple[Span, ...]:
    starts, spans = _store_starts(machine), register_spans(machine, name)
    if len(spans) == 1 and starts.get(spans[0].store):
        # The tables give no true size to an upper part such as AArch64's `$w0_hi`.
        wholes = (span for each in _widest_registers(machine) for span in register_spans(machine, each))
        spans = tuple(dict.fromkeys(span for span in wholes if span.store == spans[0].store))
    return tuple(piece for span in spans for piece in _cut(span, starts.get(span.store, 0)))


@cache
def _store_starts(machine: Machine) -> dict[Hashable, int]:
    """Where bit 0 of each store lies in the widest register around it."""
    starts: dict[Hashable, int] = {}
    for name in _widest_registers(machine):
        position = 0
        for span in register_spans(machine, name):
            starts.setdefault(span.store, position - span.low)
            position += span.bits
    return starts


@cache
def _widest_registers(machine: Machine) -> tuple[str, ...]:
    found = map(machine.registers.register_class, register_rules(machine).files.values())
    return tuple(member for each in found if each for member in each.members)


@cache
def _pieces_above(machine: Machine, name: str) -> tuple[Span, ...]:
    table, own = machine.registers, pieces(machine, name)
    if not table.has(name):
        raise NoProofError(f"the tables lack {name}")
    wholes = [
        piece for each in _widest_registers(machine) if table.overlap(each, name) for piece in pieces(machine, each)
    ]
    if wholes and not set(own) <= set(wholes):
        raise NoProofError(f"the tables do not place every bit of {name}")
    return tuple(piece for piece in dict.fromkeys(wholes) if piece not in own)


@cache
def _example(machine: Machine, class_name: str, index: str | None) -> tuple[str, str]:
    """A member of the class that has the part, and that part."""
    found = machine.registers.register_class(class_name)
    for member in found.members if found else ():
        if part := machine.registers.sub_register(member, index) if index else member:
            return member, part
    raise NoProofError(f"the tables do not describe the class '{class_name}'")


def _count_within(parts: tuple[Span, ...], bits: int) -> int:
    total = 0
    for count, part in enumerate(parts, 1):
        total += part.bits
        if total == bits:
            return count
    return len(parts)


class _Shape(NamedTuple):
    """What the operands of one class, or of one physical register, share."""

    parts: tuple[Span, ...]  # its own, then those above
    widths: tuple[int, ...]
    own: int  # how many of them
    is_cleared: bool
    positions: tuple[int, ...]  # among all the cells of a virtual register
    cell_count: int


@cache
def _shape(machine: Machine, own_class: str | None, whole: str, sub: str | None, operand_class: str | None) -> _Shape:
    table = machine.registers
    if own_class is None:
        name = (table.sub_register(whole, sub) or "") if sub else whole
    else:
        whole, name = _example(machine, own_class, sub)
    parts, above = pieces(machine, name), _pieces_above(machine, name)
    effect = (target_of(machine).checks or CheckRules()).above_write(table.size(name))
    if effect is Above.KEPT:
        above = ()
    for narrowing in filter(None, (None if sub else own_class, operand_class)):
        found = table.register_class(narrowing)
        if found and found.members and found.bits < table.size(found.members[0]):
            count = _count_within(parts, class_width(machine, narrowing))
            if count < len(parts):
                parts, above, effect = parts[:count], parts[count:] + above, Above.UNKNOWN
    both = parts + above
    order = both if own_class is None else pieces(machine, whole) + _pieces_above(machine, whole)
    if not set(both) <= set(order):
        raise NoProofError(f"the tables do not place every bit of {name}")
    widths = tuple(part.bits for part in both)
    return _Shape(both, widths, len(parts), effect is Above.CLEARED, tuple(map(order.index, both)), len(order))


class Layout:
    """Numbers the cells of one function as its operands name them."""

    def __init__(self, function: Function) -> None:
        self._function, self._machine = function, function.machine
        self._rules = check_rules(function)
        self._numbers: dict[Hashable, int] = {}
        self._firsts: dict[str, int] = {}  # the cells of a virtual register follow each other
        self._count = UNDEFINED + 1
        self._places: dict[tuple[str, str | None, str | None], Place] = {}
        self.physical: dict[int, Span] = {}
        self.widths: dict[int, int] = {}  # of the cells of registers and slots
        self.constants: dict[int, Hashable] = {}

    def place(self, reg: Reg, operand_class: str | None = None) -> Place:
        """An operand's class may use only the low bits of its register, as x86's `fr32` does."""
        key = reg.name, reg.sub, operand_class
        if (found := self._places.get(key)) is None:
            found = self._places[key] = self._locate(reg, operand_class)
        return found

    def slot(self, index: int, bits: int) -> Place:
        if bits not in _CUTS:
            raise NoProofError(f"%stack.{index} is accessed with an odd width")
        parts = _cut(Span(index, 0, bits))
        place = Place(tuple(map(self._number, parts)), tuple(part.bits for part in parts))
        self.widths.update(zip(place.cells, place.widths, strict=True))
        return place

    def constant(self, name: Hashable) -> int:
        """A cell that is never written, and holds the same on both sides."""
        cell = self._number(("constant", name))
        self.constants[cell] = name
        return cell

    def _number(self, key: Hashable) -> int:
        if key not in self._numbers:
            self._numbers[key] = self._take(1)
        return self._numbers[key]

    def _take(self, count: int) -> int:
        self._count += count
        return self._count - count

    def _locate(self, reg: Reg, operand_class: str | None) -> Place:
        if reg.name == NO_REGISTER:
            return Place((), ())
        own_class = self._function.registers.classes.get(reg.name, "") if reg.is_virtual else None
        shape = _shape(self._machine, own_class, reg.name if own_class is None else "", reg.sub, operand_class)
        if own_class is not None:
            if (first := self._firsts.get(reg.name)) is None:
                first = self._firsts[reg.name] = self._take(shape.cell_count)
            cells = tuple([first + position for position in shape.positions])
        elif reg.name in self._rules.zero_registers:
            cells = (ZERO,) * len(shape.parts)
        else:
            cells = tuple(map(self._number, shape.parts))
            self.physical.update(zip(cells, shape.parts, strict=True))
        self.widths.update(zip(cells, shape.widths, strict=True))
        return Place(cells[: shape.own], shape.widths[: shape.own], cells[shape.own :], shape.is_cleared)
