"""Sets of physical registers as integers, so that a conflict is one `&`."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Function, RegisterMask

Order = Callable[[Function, str], tuple[str, ...]]
"""The registers that a function may give to a class."""


class Footprints:
    """A register's footprint has a bit for each of its units, and a bit of its own.

    Calls clobber through the latter, because a mask may preserve a register and not a wider one with the same units.
    """

    def __init__(self, function: Function, allocation_order: Order) -> None:
        self._table = function.machine.registers
        self._bits: dict[int | str, int] = {}
        self._known: dict[str, int] = {}
        self._masks: dict[RegisterMask, int] = {}
        self.orders: dict[str, dict[str, int]] = {}
        """For each class in use, the registers to try, in order, with their footprints."""
        registers = function.registers
        for name in registers.names():
            class_name = registers.classes[name]
            if class_name in self.orders or not (registers.defs(name) or registers.uses(name)):
                continue
            if registers.register_class(name) is None:
                raise registers.error(name, f"{name} has no register class; select instructions before allocating")
            self.orders[class_name] = {found: self.of(found) for found in allocation_order(function, class_name)}

    def of(self, register: str) -> int:
        if register not in self._known:
            self._known[register] = self._bit(register) | sum(map(self._bit, self._table.units(register)))
        return self._known[register]

    def units_of(self, register: str) -> int:
        """The footprint without the register's own bit, which writing an alias would not clear."""
        return self.of(register) & ~self._bit(register)

    def clobbered_by(self, mask: RegisterMask) -> int:
        if mask not in self._masks:
            preserved = (self._table.mask(mask.name) or ()) if mask.name else mask.preserved
            lost = {register for order in self.orders.values() for register in order}.difference(preserved)
            self._masks[mask] = sum(map(self._bit, lost))
        return self._masks[mask]

    def _bit(self, key: int | str) -> int:
        return self._bits.setdefault(key, 1 << len(self._bits))


class Timeline:
    """What a block's own physical operands and calls occupy, over any stretch of it.

    Step `n` reads at point `2n` and writes at point `2n + 1`.
    """

    def __init__(self, points: list[int]) -> None:
        self.end = len(points) - 1
        self._levels = [points]  # level k holds the union of each 2**k points in a row

    def occupied(self, first: int, last: int) -> int:
        if last < first:
            return 0
        level = (last - first + 1).bit_length() - 1
        while len(self._levels) <= level:
            below, width = self._levels[-1], 1 << (len(self._levels) - 1)
            self._levels.append([left | right for left, right in zip(below, below[width:], strict=False)])
        unions = self._levels[level]
        return unions[first] | unions[last + 1 - (1 << level)]
