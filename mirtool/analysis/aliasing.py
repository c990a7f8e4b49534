"""Whether two plain accesses may touch the same bytes.

They are apart if their addresses show it, or if their memory operands promise it. As in LLVM, the question is about
one thread: two lanes of a wave that meet in memory with no fence between them are a race.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mirtool.ir import Function, Instruction, MemoryOperand, StackRef
from mirtool.ir.memory import PseudoSource

if TYPE_CHECKING:
    from .dependences import DependenceRules
    from .ir_pointers import IrPointers

_CONSTANT_SOURCES = ("constant-pool", "got", "jump-table")


class Span(NamedTuple):
    offset: int
    size: int

    def overlaps(self, other: Span) -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


class Access(NamedTuple):
    inst: Instruction
    base: tuple[Hashable, ...] = ()  # the values that its address is made of, if they are known
    spans: Sequence[Span] = ()  # from there


def size_of(function: Function, access: MemoryOperand) -> int | None:
    """In bytes; None if it is unknown or scalable."""
    if access.type is None or "vscale" in str(access.type):
        return None
    return (function.bits(access.type) + 7) // 8 or None


class Aliasing:
    def __init__(self, function: Function, rules: DependenceRules) -> None:
        self._function = function
        self._rules = rules

    def is_free(self, inst: Instruction) -> bool:
        """Whether it is a load that cannot fault and gives the same value wherever it stands."""
        return not inst.info.may_store and all(
            _is_constant_source(access) or ("dereferenceable" in access.flags and self._is_constant(access))
            for access in inst.memory
        )

    def may_conflict(self, first: Access, second: Access) -> bool:
        """One of the two stores."""
        if first.base and first.base == second.base:
            return any(one.overlaps(other) for one in first.spans for other in second.spans)
        if not (_is_described(first.inst) and _is_described(second.inst)):
            return True
        pairs = ((one, other) for one in first.inst.memory for other in second.inst.memory)
        is_sized = self._has_true_sizes(first.inst) and self._has_true_sizes(second.inst)
        return not all(self._are_apart(one, other, is_sized) for one, other in pairs if one.stores or other.stores)

    def _has_true_sizes(self, inst: Instruction) -> bool:
        """A transfer between address spaces writes for all lanes from one pointer. Not every LLVM counts them all."""
        source, destination = inst.memory[0], inst.memory[-1]
        if source.address_space == destination.address_space:
            return True
        read, written = size_of(self._function, source), size_of(self._function, destination)
        return bool(read and written and written >= read * self._function.machine.wave_size)

    def _is_constant(self, access: MemoryOperand) -> bool:
        is_promised = "invariant" in access.flags or access.address_space in self._rules.constant_spaces
        return not access.stores and (is_promised or _is_constant_source(access))

    def _are_apart(self, one: MemoryOperand, other: MemoryOperand, is_sized: bool) -> bool:
        spaces = one.address_space, other.address_space
        if self._is_constant(one) or self._is_constant(other) or self._rules.are_apart(*spaces):
            return True
        if isinstance(one.source, StackRef) or isinstance(other.source, StackRef):
            return self._apart_in_frame(one, other) or self._apart_in_frame(other, one)
        if one.metadata and other.metadata and self._pointers.metadata_separates(one, other):
            return True
        if spaces[0] != spaces[1] or spaces[0] in self._rules.opaque_spaces:
            return False
        sizes = (size_of(self._function, one), size_of(self._function, other)) if is_sized else (None, None)
        return bool(one.source and other.source) and self._pointers.are_apart(one, other, *sizes)

    def _apart_in_frame(self, one: MemoryOperand, other: MemoryOperand) -> bool:
        frame = self._function.frame
        own = frame.lookup(one.source) if isinstance(one.source, StackRef) else None
        if own is None or other.source is None or isinstance(other.source, PseudoSource):
            return False
        if not isinstance(other.source, StackRef):
            return own.kind == "spill-slot"  # no pointer of the IR reaches one
        theirs = frame.lookup(other.source)
        if theirs is None:
            return False
        if own is not theirs and not (own.ref.fixed and theirs.ref.fixed):
            return True
        size, other_size = size_of(self._function, one), size_of(self._function, other)
        if size is None or other_size is None:
            return False
        return not Span(own.offset + one.offset, size).overlaps(Span(theirs.offset + other.offset, other_size))

    @cached_property
    def _pointers(self) -> IrPointers:
        from .ir_pointers import IrPointers

        return self._function.analysis(IrPointers)


def _is_constant_source(access: MemoryOperand) -> bool:
    return isinstance(access.source, PseudoSource) and access.source.kind in _CONSTANT_SOURCES


def _is_described(inst: Instruction) -> bool:
    """Whether the memory operands cover all that the opcode does."""
    loads, stores = any(access.loads for access in inst.memory), any(access.stores for access in inst.memory)
    return (loads or not inst.info.may_load) and (stores or not inst.info.may_store)
