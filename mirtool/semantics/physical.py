"""Physical registers with their overlaps, for any domain of values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from mirtool.machine import Machine

from .concrete import Scalar
from .registry import semantics_of
from .value import Value, join


class Cell(NamedTuple):
    """Bits that no register divides further. Overlapping registers share cells."""

    owner: str  # the smallest register that holds them
    low: int  # within the owner
    bits: int


@cache
def cells_of(machine: Machine, name: str, bits: int) -> tuple[Cell, ...]:
    """A register's cells, lowest first."""
    table = machine.registers
    parts = []
    for index, part in table.sub_registers(name).items():
        place = table.sub_index(index)
        if place is not None and place.offset >= 0 and 0 < place.size < bits >= place.offset + place.size:
            parts.append((place.offset, -place.size, part))
    cells: list[Cell] = []
    position = 0
    for offset, negated_size, part in sorted(parts):  # the largest part at each offset comes first
        if offset > position:
            cells.append(Cell(name, position, offset - position))
        if offset >= position:
            cells += cells_of(machine, part, -negated_size)
            position = offset - negated_size
    if position < bits:
        cells.append(Cell(name, position, bits - position))
    return tuple(cells)


def is_zero(machine: Machine, cell: Cell) -> bool:
    """Whether the cell belongs to a register that always reads as zero."""
    return any(machine.registers.overlap(cell.owner, name) for name in semantics_of(machine).zero_registers)


class PhysicalRegisters:
    """A cell points into the value last written over it, so reading back what was written costs no operation."""

    def __init__(self, machine: Machine, initial: Callable[[Cell], Value]) -> None:
        self._machine = machine
        self._initial = initial
        self.cells: dict[Cell, tuple[Value, int]] = {}

    def put(self, name: str, value: Value) -> None:
        position = 0
        for cell in cells_of(self._machine, name, value.bits):
            self.cells[cell] = value, position
            position += cell.bits

    def cell(self, cell: Cell) -> Value:
        if cell not in self.cells:
            self.cells[cell] = self._initial(cell), 0
        value, low = self.cells[cell]
        return value.extract(low, cell.bits)

    def get(self, name: str, bits: int) -> Value:
        runs: list[tuple[Value, int, int]] = []
        for cell in cells_of(self._machine, name, bits):
            if cell not in self.cells:
                self.cells[cell] = self._initial(cell), 0
            value, low = self.cells[cell]
            if runs and runs[-1][0] is value and runs[-1][1] + runs[-1][2] == low:
                runs[-1] = value, runs[-1][1], runs[-1][2] + cell.bits
            else:
                runs.append((value, low, cell.bits))
        return join([value.extract(low, size) for value, low, size in runs])


class _Overlaps:
    """For each register that was asked about, the others among them that share a cell with it."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._users: dict[Cell, list[str]] = {}
        # With each other register: the bit at which this one lies within it, or None; whether it lies within this.
        self.of: dict[str, dict[str, tuple[int | None, bool]]] = {}

    def add(self, name: str) -> dict[str, tuple[int | None, bool]]:
        own = self.of[name] = {}
        for cell in self._cells(name):
            for other in self._users.setdefault(cell, []):
                inside, around = self._offset(name, other), self._offset(other, name)
                own[other], self.of[other][name] = (inside, around is not None), (around, inside is not None)
            self._users[cell].append(name)
        return own

    def _cells(self, name: str) -> tuple[Cell, ...]:
        return cells_of(self._machine, name, self._machine.registers.size(name))

    def _offset(self, part: str, whole: str) -> int | None:
        inner, outer = self._cells(part), self._cells(whole)
        start = outer.index(inner[0]) if inner[0] in outer else len(outer)
        return sum(cell.bits for cell in outer[:start]) if outer[start : start + len(inner)] == inner else None


_overlaps = cache(_Overlaps)


class WholeRegisters(PhysicalRegisters):
    """Keeps a register in one piece until another one that overlaps it is needed, or `cells` is.

    The registers in `whole` share no cell, and what the cells say of them is out of date.
    """

    def __init__(self, machine: Machine, initial: Callable[[Cell], Value]) -> None:
        self._split = PhysicalRegisters(machine, initial)
        self._size = machine.registers.size
        self._overlaps = _overlaps(machine)
        self.whole: dict[str, Value] = {}

    @property
    def cells(self) -> dict[Cell, tuple[Value, int]]:  # type: ignore[override]
        while self.whole:
            self._split.put(*self.whole.popitem())
        return self._split.cells

    def cell(self, cell: Cell) -> Value:
        _ = self.cells
        return self._split.cell(cell)

    def put(self, name: str, value: Value) -> None:
        whole = self.whole
        if value.bits != self._size(name):
            _ = self.cells
            self._split.put(name, value)
            return
        if name not in whole:
            for other, (_offset, is_covered) in self._others(name).items():
                if other in whole:
                    old = whole.pop(other)
                    if not is_covered:
                        self._split.put(other, old)
        whole[name] = value

    def get(self, name: str, bits: int) -> Value:
        whole = self.whole
        if bits != self._size(name):
            _ = self.cells
            return self._split.get(name, bits)
        if name in whole:
            return whole[name]
        for other, (offset, _is_covered) in self._others(name).items():
            if other in whole:
                if offset is not None:
                    return whole[other].extract(offset, bits)
                self._split.put(other, whole.pop(other))
        value = self._split.get(name, bits)
        if type(value) is Scalar:  # joining other values would spread their marks
            whole[name] = value
        return value

    def _others(self, name: str) -> dict[str, tuple[int | None, bool]]:
        found = self._overlaps.of.get(name)
        return self._overlaps.add(name) if found is None else found
