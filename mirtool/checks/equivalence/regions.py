"""Which memory the outside can see, and how it changes while the outside has control."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter, itemgetter

from mirtool.execution import layout
from mirtool.execution.memory import Memory, Place
from mirtool.ir import Function
from mirtool.semantics.abi import abi_of

_FRAME_REACH = 1 << 16  # below the stack pointer, beyond the frame's stated size
_START = attrgetter("start")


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
            self._regions.append(range(stack_pointer - reach, stack_pointer))
            # Above it lie the return address and the caller's frame, of which only the arguments are the function's.
            ends = [slot.offset + slot.size for slot in function.frame.objects if slot.ref.fixed]
            first = stack_pointer + abi_of(function).pushed_bytes
            self._regions.append(range(first, first + max(ends, default=0)))
        self._objects.sort(key=_START)
        self.escaped: set[range] = set()
        self.slots: set[Place] = set()  # what a memory operand calls a stack slot, wherever the frame has put it

    def object_at(self, address: int) -> range | None:
        position = bisect_right(self._objects, address, key=_START) - 1
        return self._objects[position] if position >= 0 and address in self._objects[position] else None

    def let_escape(self, numbers: Iterable[int]) -> set[range]:
        """The objects that escape for the first time."""
        if not self._objects:
            return set()
        addresses = {number for number in numbers if number in layout.STACK}
        fresh = set(filter(None, map(self.object_at, addresses))) - self.escaped
        self.escaped |= fresh
        return fresh

    def holds(self, place: Place) -> bool:
        return place in self.slots or any(place[2] in region for region in self._regions)

    def hides(self, place: Place) -> bool:
        return self.holds(place) and self.object_at(place[2]) not in self.escaped

    def is_argument(self, place: Place) -> bool:
        return any(place[2] in span for span in self._arguments)


class HiddenBytes:
    """What the function has written to the hidden part of its stack, as each call finds it. No call copies it all."""

    def __init__(self, stack: OwnStack) -> None:
        self.stack = stack
        self.calls = 0
        self.marks: dict[Place, int] = {}
        self._history: dict[Place, list[tuple[int, int | None]]] = {}  # from which call on a byte has which value
        self._by_object: defaultdict[range | None, set[Place]] = defaultdict(set)
        self._last_call: dict[Place, int] = {}  # the last that a byte outlives, once its object has escaped

    def keep(self, memory: Memory) -> None:
        """Takes in what was written before one more call."""
        self.calls += 1
        for place, byte in memory.written.items():
            if self.stack.hides(place):
                self._history.setdefault(place, []).append((self.calls, byte))
                self.marks[place] = memory.marks_at(place)
                self._by_object[self.stack.object_at(place[2])].add(place)

    def reveal(self, span: range, memory: Memory) -> None:
        """Gives `memory` the bytes of an object that has just escaped."""
        for place in self._by_object.pop(span, ()):
            if place not in memory.written:
                memory.written[place], memory.marks[place] = self._history[place][-1][1], self.marks[place]
            self._last_call[place] = self.calls

    def places(self) -> Iterable[Place]:
        return self._history

    def places_of(self, span: range) -> Iterable[Place]:
        return self._by_object.get(span, ())

    def after(self, call: int, place: Place) -> list[int | None]:
        """The byte that outlived the call, if there is one."""
        if place not in self._history or call > self._last_call.get(place, call):
            return []
        history = self._history[place]
        position = bisect_right(history, call, key=itemgetter(0))
        return [history[position - 1][1]] if position else []


class ClobberedMemory(Memory):
    """Memory after the latest call: new contents everywhere, but for the hidden places."""

    def __init__(self, seed: int, at_entry: Memory, hidden: HiddenBytes) -> None:
        super().__init__(seed, at_entry.constant_byte)
        self._at_entry = at_entry
        self._hidden = hidden
        self._call = hidden.calls

    def marks_at(self, place: Place) -> int:
        return self.marks.get(place, 0) if place in self.written else self._hidden.marks.get(place, 0)

    def byte(self, place: Place) -> int | None:
        if place not in self.written and (kept := self._hidden.after(self._call, place)):
            return kept[0]
        return super().byte(place)

    def initial_byte(self, place: Place) -> int:
        return self._at_entry.initial_byte(place) if self._hidden.stack.hides(place) else super().initial_byte(place)
