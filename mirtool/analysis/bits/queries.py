"""Questions about one register, answered from the few instructions around it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from mirtool.ir import Function, Instruction
from mirtool.semantics.value import ones

from .demand import demanded_by
from .domain import Bits
from .transfer import Transfer

_DEPTH = 6
_MOST_NEIGHBOURS = 32  # a PHI's inputs or a register's readers


class Known(NamedTuple):
    width: int
    zeros: int
    ones: int

    @property
    def possible(self) -> int:
        """The bits that may be 1."""
        return ones(self.width) ^ self.zeros

    @property
    def value(self) -> int | None:
        return self.ones if self.width and self.possible == self.ones else None


class BitQueries:
    """The function may change between questions. Where a register's width is not known, it is 0.

    For a vector, an answer is about one element, and holds for all of them or for the given `elements`.
    """

    def __init__(self, function: Function, dropped_flags: frozenset[str] = frozenset()) -> None:
        """`demanded` disregards `dropped_flags`: the caller removes them wherever it changes an operand's bits."""
        self._function = function
        self._dropped_flags = dropped_flags
        self._registers = function.registers
        self._forget()

    def known(self, register: str, elements: Iterable[int] | None = None) -> Known:
        parts = self._elements(register, elements)
        zeros = reduce(int.__and__, (part.zeros for part in parts))
        return Known(parts[0].bits, zeros, reduce(int.__and__, (part.ones for part in parts)))

    def sign_bits(self, register: str, elements: Iterable[int] | None = None) -> int:
        """How many of the top bits are equal; at least one."""
        return min(part.sign_bits() if part.bits else 1 for part in self._elements(register, elements))

    def demanded(self, register: str) -> int:
        """The bits of the whole register that may matter: the others can take any value that is not poison.

        All bits, -1, if the width is not known.
        """
        self._refresh()
        return self._demanded(register, _DEPTH)

    def _forget(self) -> None:
        self._version = self._function.version
        self._state = Transfer(self._function, lambda name: None)
        self._values: dict[str, tuple[int, Bits | None]] = {}  # with the depth that was searched
        self._demands: dict[str, tuple[int, int]] = {}

    def _refresh(self) -> None:
        if self._version != self._function.version:
            self._forget()

    def _elements(self, register: str, chosen: Iterable[int] | None) -> list[Bits]:
        self._refresh()
        value = self._value(register, _DEPTH)
        if value is None:
            value = Bits(self._state.size(register))
        count = getattr(self._registers.types.get(register), "count", 1)
        bits = value.bits // count
        parts = [value.extract(index * bits, bits) for index in (range(count) if chosen is None else chosen)]
        return parts or [Bits(bits)]

    def _value(self, name: str, depth: int) -> Bits | None:
        searched, value = self._values.get(name, (-1, None))
        if searched < depth:
            inst = self._registers.definition(name)
            if inst is not None and self._state.is_tracked(name):
                value = self._compute(name, inst, depth).held_in(name)
            self._values[name] = depth, value
        return value

    def _compute(self, name: str, inst: Instruction, depth: int) -> Bits:
        unknown = Bits(self._state.size(name))
        if depth == 0 and any(reg.is_virtual for reg in inst.uses):
            return unknown
        state = Transfer(self._function, lambda source: self._value(source, depth - 1) if depth else None)
        if inst.is_phi:
            if not 0 < len(inst.uses) <= _MOST_NEIGHBOURS:
                return unknown
            # A reference might be to an earlier iteration.
            return reduce(Bits.meet, (state.incoming(inst, reg) for reg in inst.uses)).referring_to(lambda _: False)
        state.run(inst)
        value = state.written.get(name, unknown)
        if state.wave_size:  # in a loop, shared registers move on without the lanes that have left
            return value.referring_to(lambda source: state.is_per_lane(source) == state.is_per_lane(name))
        return value

    def _demanded(self, name: str, depth: int) -> int:
        everything = ones(self._state.size(name)) or -1
        users = self._registers.uses(name)
        if depth == 0 or everything < 0 or len(users) > _MOST_NEIGHBOURS or not self._state.is_tracked(name):
            return everything
        searched, mask = self._demands.get(name, (-1, 0))
        if searched < depth:
            mask = 0
            for user in users:
                mask |= self._demanded_by(user, name, depth) & everything
                if mask == everything:
                    break
            self._demands[name] = depth, mask
        return mask

    def _demanded_by(self, user: Instruction, name: str, depth: int) -> int:
        if self._state.converts_lane_mask(user):
            return -1
        if not self._dropped_flags.isdisjoint(user.flags) and not user.in_bundle:
            user, block = user.copy(), user.block
            user.block, user.flags = block, tuple(flag for flag in user.flags if flag not in self._dropped_flags)
        # Two constants must not each excuse the other's bits.
        constant = self._constant if self._constant(name) is None else lambda _: None
        return demanded_by(user, name, constant, lambda result: self._demanded(result, depth - 1))

    def _constant(self, name: str) -> int | None:
        value = self._value(name, 2)
        return None if value is None else value.value
