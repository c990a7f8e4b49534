"""What other threads, and the memory's protection, can see of plain loads and stores.

The effects cut a run into periods. A plain access may move to a later period until it meets a release, and to an
earlier one until it meets an acquire. So each byte that the rewritten function touches must be one that the original
touches in such a window: a store anywhere else can race or fault, and so can a load.

That leaves two more things to see. At a release, the stores before it must have been done. And at an acquire after a
release, another thread may have changed the bytes that were handed over.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mirtool.checks import memory_operands
from mirtool.execution.memory import Memory, Place, noise
from mirtool.ir import Instruction
from mirtool.semantics.ordering import Order

from .regions import OwnStack

_FAULTING_SPACE = 0
_ALIAS_METADATA = ("tbaa", "tbaa.struct", "alias.scope", "noalias")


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
