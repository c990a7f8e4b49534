"""What the outside can see of memory, and which loads and stores it would notice.

Only a function's own stack objects are hidden, and only until their address escapes. All else may be read or written by
a callee or by another thread whenever the memory model lets it.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from mirtool.checks import memory_operands
from mirtool.execution import layout
from mirtool.execution.memory import Memory, Place, noise
from mirtool.ir import Function, Instruction
from mirtool.semantics.ordering import Order

_START = attrgetter("start")
_FAULTING_SPACE = 0
_ALIAS_METADATA = ("tbaa", "tbaa.struct", "alias.scope", "noalias")

# Which memory the outside can see, and how it changes while the outside has control.


class OwnStack:
    """The function's stack objects and its frame. An object is the outside's too once its address has escaped."""

    def __init__(self, function: Function, addresses: layout.ObjectAddresses, frame: range) -> None:
        """`frame` reaches from far below the stack pointer to where the stack arguments start."""
        self._objects: list[range] = []  # those that can escape
        self._arguments: list[range] = []
        self._spills: list[range] = []
        for slot in function.frame.objects:
            start = layout.object_address(addresses, slot.ref)
            span = range(start, start + max(slot.size, 1))
            (self._spills if slot.kind == "spill-slot" else self._objects).append(span)
            self._arguments += [span] * slot.ref.fixed
        self.frame = frame
        ends = [span.stop for span in self._arguments]
        self._regions = [layout.STACK] * bool(function.frame.objects)
        self._regions += [range(frame.start, max([frame.stop, *ends]))] if frame else self._arguments
        self.has_loose_pointer = False  # one into the frame has escaped, and no object is known to lie there
        self._objects.sort(key=_START)
        self.escaped: set[range] = set()
        self.mortal: set[range] = set()  # the objects whose lifetime has begun or ended in this run
        self.slots: set[Place] = set()  # what a memory operand calls a stack slot, wherever the frame has put it

    def object_at(self, address: int) -> range | None:
        position = bisect_right(self._objects, address, key=_START) - 1
        return self._objects[position] if position >= 0 and address in self._objects[position] else None

    def let_escape(self, numbers: Sequence[int]) -> set[range]:
        """The objects that escape for the first time."""
        addresses = {number for number in numbers if number in layout.STACK or number in self.frame}
        addresses.update(number for number in numbers for span in self._arguments if number in span)
        if not addresses:
            return set()
        self.has_loose_pointer |= any(
            number in self.frame and not (self.object_at(number) or self.object_at(number - 1)) for number in addresses
        )
        fresh = set(filter(None, map(self.object_at, addresses))) - self.escaped
        self.escaped |= fresh
        return fresh

    def is_vacant(self, address: int) -> bool:
        """Whether it lies in the frame, but in no object: where arguments are passed."""
        return address in self.frame and not (self.object_at(address) or any(address in span for span in self._spills))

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


# What other threads, and the memory's protection, can see of plain loads and stores.
#
# The effects cut a run into periods. A plain access may move to a later period until it meets a release, and to an
# earlier one until it meets an acquire. So each byte that the rewritten function touches must be one that the original
# touches in such a window: a store anywhere else can race or fault, and so can a load.
#
# That leaves two more things to see. At a release, the stores before it must have been done. And at an acquire after a
# release, another thread may have changed the bytes that were handed over.


class Access(NamedTuple):
    inst: Instruction
    places: list[Place]  # where it starts, for each lane
    size: int
    is_store: bool
    period: int  # the number of effects before it
    is_free: bool  # of the windows: it reads a constant, or is an effect itself
    marks: int
    last_address: int  # after which addresses wrap

    def bytes(self) -> Iterator[Place]:
        for space, lane, start in self.places:
            yield from ((space, lane, at & self.last_address) for at in range(start, start + self.size))


class Stray(NamedTuple):
    """An access that the original does not allow."""

    access: Access
    place: Place
    has_moved: bool  # the original does it too, on the other side of an effect


class Journal:
    """One run's accesses. With an `original`, other threads act where and when they did in that run."""

    def __init__(self, stack: OwnStack, seed: int, original: Journal | None) -> None:
        self.accesses: list[Access] = []
        self.orders: dict[int, Order | None] = {}  # by the number of the effect, from 1
        self.released: dict[int, dict[Place, int | None]] = {}  # the bytes at each release
        self.acquired = 0  # the number of the latest acquire
        self._taken: dict[int, set[Place]] = {}  # what another thread wrote before each acquire
        self._handed_over: set[Place] = set()
        self._since_release = 0  # a position in `accesses`
        self._stack, self._seed, self._original = stack, seed, original

    def add(self, access: Access) -> None:
        self.accesses.append(access)

    def forget(self) -> None:
        """After a call or a barrier, where all of memory is compared and changes."""
        self._handed_over, self._since_release = set(), len(self.accesses)

    def pass_effect(self, order: Order | None, memory: Memory) -> None:
        number = len(self.orders) + 1
        self.orders[number] = order
        original = self._original
        if original is not None:
            order = original.orders.get(number)
            places, taken = original.released.get(number, ()), original._taken.get(number, set())
            self.released[number] = {place: memory.byte(place) for place in places}
        elif order is not None:
            taken = self._taken[number] = self._decide(number, order, memory)
        else:
            return
        if order is not None and order.acquires and number in (original or self)._taken:
            self.acquired = number
        for place in taken:
            memory.change_outside(place, noise(8, self._seed, number, place))

    def _decide(self, number: int, order: Order, memory: Memory) -> set[Place]:
        recent = self.accesses[self._since_release :] if order.releases or order.acquires else []
        touched = self._shared(recent)
        if order.releases:
            stored = self._shared(access for access in recent if access.is_store)
            self.released[number] = {place: memory.byte(place) for place in stored}
            self._handed_over |= touched
            self._since_release = len(self.accesses)
            return set()  # within one effect nobody can take them and give them back
        if not order.acquires:
            return set()
        taken, self._handed_over = self._handed_over - touched, set()
        return taken

    def _shared(self, accesses: Iterable[Access]) -> set[Place]:
        plain = (access for access in accesses if not access.is_free)
        return {place for access in plain for place in access.bytes() if not self._stack.holds(place)}

    def is_stored_again(self, place: Place, number: int) -> bool:
        """Whether a later store to the place may move up across this release."""
        later = [each for each, order in self.orders.items() if each >= number and order and order.acquires]
        return self.has_stored(place, range(number, min(later, default=len(self.orders) + 1)))

    def has_stored(self, place: Place, periods: range) -> bool:
        return any(each.is_store and each.period in periods and place in each.bytes() for each in self.accesses)

    def follows(self, other: Journal) -> bool:
        original = self._original
        assert original is not None
        places = [{number: set(each) for number, each in journal.released.items()} for journal in (original, other)]
        return places[0] == places[1] and original._taken == other._taken

    def strays(self, original: Journal) -> Iterator[Stray]:
        """The accesses that the original run does not allow."""
        known = {(place, each.size, each.is_store, each.period) for each in original.accesses for place in each.places}
        windows = None
        for access in self.accesses:
            for start in access.places:
                if (start, access.size, access.is_store, access.period) in known or self._stack.holds(start):
                    continue
                windows = windows or _Windows(original)
                if stray := windows.stray(access._replace(places=[start])):
                    yield stray
                    break

    def may_break_alias_promise(self) -> bool:
        """Whether accesses met that, by what their memory operands say, may be promised never to."""
        seen: defaultdict[Place, set[tuple[object, bool]]] = defaultdict(set)
        for access in self.accesses:
            tags = tuple(
                each for operand in access.inst.memory for each in operand.metadata if each[0] in _ALIAS_METADATA
            )
            for place in access.bytes() if tags else ():
                if any(other != tags and (stored or access.is_store) for other, stored in seen[place]):
                    return True
                seen[place].add((tags, access.is_store))
        return False


class _Windows:
    def __init__(self, original: Journal) -> None:
        orders = original.orders.items()
        self._acquires = [0, *(number for number, order in orders if order and order.acquires)]
        self._releases = [*(number for number, order in orders if order and order.releases), len(orders) + 1]
        self._by_place: defaultdict[Place, list[Access]] = defaultdict(list)
        for access in original.accesses:
            for place in access.bytes():
                self._by_place[place].append(access)

    def _window(self, period: int) -> range:
        first = self._acquires[bisect_right(self._acquires, period) - 1]
        return range(first, self._releases[bisect_right(self._releases, period)])

    def stray(self, access: Access) -> Stray | None:
        places = list(access.bytes())
        for place in places:
            twins = [each for each in self._by_place.get(place, ()) if each.is_store or not access.is_store]
            if not twins:
                if access.is_store or not self._is_safe(access, places):
                    return Stray(access, place, has_moved=False)
            elif not (access.is_free or any(access.period in self._window(each.period) for each in twins)):
                return Stray(access, place, has_moved=True)
        return None

    def _is_safe(self, load: Access, places: list[Place]) -> bool:
        """An aligned load lies in one page, so it is as safe as any of its bytes."""
        if places[0][0] != _FAULTING_SPACE or memory_operands.cannot_fault(load.inst):
            return True
        touched = [place in self._by_place for place in places]
        return (touched[0] and touched[-1]) or (any(touched) and memory_operands.alignment(load.inst) >= load.size)
