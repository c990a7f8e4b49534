"""Questions about one register, answered from the few instructions around it.

Each answer is kept with the depth that was searched for it. One that the limit did not cut short serves for any depth.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from mirtool.ir import Function, Instruction, Vector
from mirtool.ir.phi_inputs import written_by
from mirtool.semantics.value import ones

from .demand import demanded_by
from .domain import Bits
from .transfer import Transfer

_DEPTH = 6
_ANY_DEPTH = _DEPTH + 1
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
        weak = weakref.proxy(self)  # a cycle would leave every answer to the garbage collector
        self._state = Transfer(function, lambda name: weak._source(name))
        self._depth = 0  # that is left for the instruction that is running
        self._is_cut = False  # whether the limit has hidden something from it
        self._forget()

    def known(self, register: str, elements: Iterable[int] | None = None) -> Known:
        parts = self._elements(register, elements)
        if len(parts) == 1:
            return Known(parts[0].bits, parts[0].zeros, parts[0].ones)
        zeros = reduce(int.__and__, (part.zeros for part in parts))
        return Known(parts[0].bits, zeros, reduce(int.__and__, (part.ones for part in parts)))

    def sign_bits(self, register: str, elements: Iterable[int] | None = None) -> int:
        """How many of the top bits are equal; at least one."""
        parts = self._elements(register, elements)
        return min(map(Bits.sign_bits, parts)) if parts[0].bits else 1

    def demanded(self, register: str) -> int:
        """The bits of the whole register that may matter: the others can take any value that is not poison.

        All bits, -1, if the width is not known.
        """
        self._refresh()
        return self._demanded(register, _DEPTH)

    def _forget(self) -> None:
        self._version = self._function.version
        self._state.forget_registers()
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
        type = self._registers.types.get(register)
        if chosen is None and not isinstance(type, Vector):
            return [value]
        count = getattr(type, "count", 1)
        bits = value.bits // count
        parts = [value.extract(index * bits, bits) for index in (range(count) if chosen is None else chosen)]
        return parts or [Bits(bits)]

    def _value(self, name: str, depth: int) -> Bits | None:
        searched, value = self._values.get(name, (-1, None))
        if searched < depth:
            outer = self._depth, self._is_cut
            self._depth, self._is_cut = depth, False
            inst = self._registers.definition(name)
            if inst is not None and self._state.is_tracked(name):
                value = self._compute(name, inst).held_in(name)
            searched = depth if self._is_cut else _ANY_DEPTH
            self._values[name] = searched, value
            self._depth, self._is_cut = outer
        if searched != _ANY_DEPTH:
            self._is_cut = True
        return value

    def _source(self, name: str) -> Bits | None:
        return self._value(name, self._depth - 1) if self._depth else None

    def _compute(self, name: str, inst: Instruction) -> Bits:
        state = self._state
        if self._depth == 0 and any(reg.is_virtual for reg in inst.uses):
            self._is_cut = True
            return Bits(state.size(name))
        if inst.is_phi:
            return self._common_to_inputs(name, inst)
        value = state.scalar_result(inst)
        if value is None:
            own = Transfer(self._function, self._source)  # its sources are run in the midst of it
            own.run(inst)
            value = own.written.get(name, Bits(state.size(name)))
        if state.wave_size:  # in a loop, shared registers move on without the lanes that have left
            return value.referring_to(lambda source: state.is_per_lane(source) == state.is_per_lane(name))
        return value

    def _common_to_inputs(self, name: str, phi: Instruction) -> Bits:
        unknown = Bits(self._state.size(name))
        if not 0 < len(phi.operands) // 2 <= _MOST_NEIGHBOURS:
            return unknown
        common = None
        for reg in phi.uses:
            was_cut, self._is_cut = self._is_cut, False
            value = self._state.incoming(phi, reg)
            if value.is_blank:  # the other inputs do not matter, nor how far they were searched
                return unknown
            self._is_cut |= was_cut
            common = value if common is None else common.meet(value)
            if common.is_blank:
                return unknown
        # A reference might be to an earlier iteration.
        return unknown if common is None else common.referring_to(lambda _: False)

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


class ToldBitQueries(BitQueries):
    """Keeps what it knows while the function changes, for an owner that reports each change to `forget`.

    New instructions with new registers need no report, nor does the erasure of one that nobody reads.
    """

    def forget(self, registers: Iterable[str]) -> None:
        """Call it before these registers get another definition, or their readers another register."""
        pending = list(registers)
        for name in pending:
            if self._values.pop(name, None) is not None:
                pending += [result.name for reader in self._registers.uses(name) for result in written_by(reader)]

    def _refresh(self) -> None:
        self._demands.clear()  # they depend on the readers
