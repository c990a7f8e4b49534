"""Which register file a value needs, and how many of its registers.

A virtual register is modelled on one member of its class, so tuples and sub-registers need no rules of their own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from mirtool.analysis.registers import register_rules
from mirtool.ir import Function
from mirtool.ir.registers import NO_BANK
from mirtool.machine import Machine

Parts = dict[str, int]  # for each register, a bit mask of some of its parts


@dataclass(frozen=True)
class Shape:
    file: str | None  # None for flags and the like, which no allocator hands out
    whole: int = 1
    slots: tuple[int, ...] = (1,)  # the parts that each register of the file holds
    sub_registers: Mapping[str, int] = field(default_factory=dict)  # the widest first

    def count(self, parts: int) -> int:
        """How many registers of the file these parts occupy."""
        if parts == self.whole:
            return len(self.slots)
        return sum(1 for slot in self.slots if slot & parts) if parts else 0

    def spell(self, name: str, parts: int) -> list[str]:
        """The register, or the sub-registers that make up these parts of it."""
        found = []
        if parts != self.whole:
            for index, mask in self.sub_registers.items():
                if mask & parts == mask:
                    found.append((mask, f"{name}.{index}"))
                    parts &= ~mask
        return [name] if parts else [spelling for _, spelling in sorted(found)]


class RegisterFiles:
    """The shapes of one function's registers. A physical register is known by the whole registers that it overlaps."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._shapes: dict[str, Shape] = {}
        self._physical: dict[str, Parts] = {}
        self._stray_units: dict[int, tuple[str, int]] = {}

    def shape(self, name: str) -> Shape:
        """Of a virtual register, or of a name that `physical_parts` gave."""
        if name not in self._shapes:
            function, registers = self._function, self._function.registers
            bits = function.bits(registers.types[name]) if name in registers.types else 0
            self._shapes[name] = _virtual_shape(function.machine, registers.classes.get(name, NO_BANK), bits)
        return self._shapes[name]

    def physical_parts(self, name: str) -> Parts:
        """Nothing for a reserved register."""
        if name not in self._physical:
            self._physical[name] = self._split(name)
        return self._physical[name]

    def spell(self, live: Parts) -> list[str]:
        return [text for name in sorted(live, key=_natural) for text in self.shape(name).spell(name, live[name])]

    def _split(self, name: str) -> Parts:
        machine = self._function.machine
        table, homes = machine.registers, _homes(machine)
        units = sorted(table.units(name))
        if not units:
            self._shapes[name] = Shape("physical")
            return {name: 1}
        places: list[tuple[str | None, str, int]] = [homes[unit] for unit in units if unit in homes]
        if not places and not table.is_reserved(name):
            places = [(None, *self._stray_units.setdefault(unit, (name, 1 << n))) for n, unit in enumerate(units)]
        parts: Parts = {}
        for file, register, bit in places:
            if not table.is_reserved(register):
                whole = (1 << len(table.units(register))) - 1
                self._shapes[register] = Shape(file, whole, (whole,))
                parts[register] = parts.get(register, 0) | bit
        return parts


def _natural(name: str) -> tuple[str, int, str]:
    """Puts %9 before %10."""
    return name.rstrip("0123456789"), len(name), name


@cache
def _homes(machine: Machine) -> dict[int, tuple[str, str, int]]:
    """For each register unit: its file, its whole register, and its bit among that register's parts."""
    table = machine.registers
    homes = {}
    for file, class_name in register_rules(machine).files.items():
        found = table.register_class(class_name)
        for register in found.members if found else ():
            for position, unit in enumerate(sorted(table.units(register))):
                homes[unit] = file, register, 1 << position
    return homes


@cache
def _virtual_shape(machine: Machine, kind: str, bits: int) -> Shape:
    """`kind` is a class or a bank, and `bits` the width of a generic register's type."""
    table, rules = machine.registers, register_rules(machine)
    kind, count = rules.generic_shape(machine, kind, bits)
    if found := table.register_class(kind):
        return _shape_like(machine, found.allocation_order or found.members) or Shape(kind)
    files = rules.files
    covered = (file for file, class_name in files.items() if class_name in table.banks.get(kind, ()))
    file = "unassigned" if kind == NO_BANK else kind if kind in files else next(covered, kind)
    return Shape(file, slots=(1,) * count)


def _shape_like(machine: Machine, members: Iterable[str]) -> Shape | None:
    """The shape of the first member that lies in a file."""
    table, homes = machine.registers, _homes(machine)
    model = next((member for member in members if not homes.keys().isdisjoint(table.units(member))), None)
    if model is None:
        return None
    bits = {unit: 1 << position for position, unit in enumerate(sorted(table.units(model) & homes.keys()))}

    def mask(register: str) -> int:
        return sum(bits.get(unit, 0) for unit in table.units(register))

    slots = tuple(map(mask, dict.fromkeys(homes[unit][1] for unit in bits)))
    parts = [(index, mask(part)) for index, part in table.sub_registers(model).items() if mask(part)]
    parts.sort(key=lambda part: -part[1].bit_count())
    return Shape(homes[min(bits)][0], mask(model), slots, dict(parts))
