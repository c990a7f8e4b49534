"""Physical registers with their overlaps, for any domain of values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from mirtool.machine import Machine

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
