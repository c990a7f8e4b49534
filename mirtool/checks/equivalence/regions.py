"""Which memory the outside can see, and how it changes while the outside has control."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mirtool.ir import Function, Instruction, PseudoSource, StackRef
from mirtool.semantics import layout
from mirtool.semantics.memory import Memory, Place

_FRAME_REACH = 1 << 16  # either side of the stack pointer, beyond the frame's stated size
_CONSTANT_SOURCES = ("constant-pool", "got", "jump-table", "call-entry")
_CONSTANT_SPACES = (4, 6)  # of AMDGPU


class OwnStack:
    """The function's stack objects and its frame. An object is the outside's too once its address has escaped."""

    def __init__(self, function: Function, stack_pointer: int | None) -> None:
        self._objects: list[range] = []
        self._arguments: list[range] = []
        for slot in function.frame.objects:
            start = layout.address_of(function, slot.ref)
            (self._arguments if slot.ref.fixed else self._objects).append(range(start, start + max(slot.size, 1)))
        self._regions = [layout.STACK] * bool(self._objects) + self._arguments
        if stack_pointer is not None:
            stated = str(function.frame.info.get("stackSize", 0))
            reach = _FRAME_REACH + (int(stated) if stated.isdecimal() else 0)
            self._regions.append(range(stack_pointer - reach, stack_pointer + reach))
        self.escaped: list[range] = []
        self.slots: set[Place] = set()  # what a memory operand calls a stack slot, wherever the frame has put it

    def let_escape(self, numbers: Iterable[int]) -> None:
        if self._objects:
            for address in {number for number in numbers if number in layout.STACK}:
                self.escaped += [span for span in self._objects if address in span and span not in self.escaped]

    def holds(self, place: Place) -> bool:
        return place in self.slots or any(place[2] in region for region in self._regions)

    def hides(self, place: Place) -> bool:
        return self.holds(place) and not any(place[2] in span for span in self.escaped)

    def is_argument(self, place: Place) -> bool:
        return any(place[2] in span for span in self._arguments)


class ClobberedMemory(Memory):
    """Memory after a call: new contents everywhere, but for the places that are `kept`."""

    def __init__(self, seed: int, earlier: Memory, at_entry: Memory, kept: Callable[[Place], bool]) -> None:
        super().__init__(seed)
        self._at_entry = at_entry
        self._kept = kept
        self.written = {place: byte for place, byte in earlier.written.items() if kept(place)}

    def initial_byte(self, place: Place) -> int:
        return self._at_entry.initial_byte(place) if self._kept(place) else super().initial_byte(place)


def reads_constant(inst: Instruction) -> bool:
    on_gpu = inst.block.function.machine.wave_size > 0
    return bool(inst.memory) and all(
        "invariant" in access.flags
        or (isinstance(access.source, PseudoSource) and access.source.kind in _CONSTANT_SOURCES)
        or (on_gpu and access.address_space in _CONSTANT_SPACES)
        for access in inst.memory
    )


def writes_stack_slot(inst: Instruction) -> bool:
    return any(isinstance(access.source, StackRef) for access in inst.memory)


def passes_argument(inst: Instruction) -> bool:
    """A store that also writes a register builds the frame."""
    return not inst.defs and any(access.source == PseudoSource("stack") for access in inst.memory)
