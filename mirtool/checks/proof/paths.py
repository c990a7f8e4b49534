"""All the ways through loop-free code at once. Each instruction runs once, and values merge where they are read."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Block, Function
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import join

from .terms import Symbolic, Term, Terms, guarded, symbolic


def forward_order(function: Function) -> list[Block]:
    """The reachable blocks, each after its predecessors and otherwise as laid out."""
    reached = function.analysis(BlockOrder).blocks
    waiting = Counter(successor for block in reached for successor in block.successors)
    position = {block: index for index, block in enumerate(function.blocks)}
    order, ready = [], [position[block] for block in reached if not waiting[block]]
    while ready:
        order.append(function.blocks[heapq.heappop(ready)])
        for successor in order[-1].successors:
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, position[successor])
    if len(order) < len(reached):
        raise UnsupportedError("it has a loop")
    return order


class Stretch(NamedTuple):
    """Straight code, which runs if the guard holds. Sets of stretches are bit masks, and hold the stretch itself."""

    guard: Term
    bit: int
    may_have_run: int
    has_run: int


class Paths:
    """Knows the current stretch, and what each stretch wrote to each place."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._count = 1
        self._writes: dict[Hashable, list[tuple[Stretch, Symbolic]]] = {}
        self.here = Stretch(terms.true, 1, 1, 1)

    def follow(self, sources: Sequence[Stretch], condition: Term) -> Stretch:
        """A stretch that runs after any one of the sources, if the condition holds."""
        guard = self._terms.both(reduce(self._terms.either, (source.guard for source in sources)), condition)
        bit = 1 << self._count
        self._count += 1
        may_have_run = reduce(or_, (source.may_have_run for source in sources))
        return Stretch(guard, bit, may_have_run | bit, reduce(and_, (source.has_run for source in sources)) | bit)

    def guard_of(self, earlier: Stretch) -> Term:
        """Whether an earlier stretch ran, given that this one does."""
        if earlier.bit & self.here.has_run:
            return self._terms.true
        return earlier.guard if earlier.bit & self.here.may_have_run else self._terms.false

    def write(self, place: Hashable, value: Symbolic) -> None:
        writes = self._writes.setdefault(place, [])
        if writes and writes[-1][0] is self.here:
            writes.pop()
        writes.append((self.here, value))

    def read(self, places: Sequence[Hashable], initial: Callable[[int], Symbolic]) -> Symbolic:
        """The places side by side. `initial` gives what the place at an index held on entry."""
        choices = [self._choices(place, initial, index) for index, place in enumerate(places)]
        guards = [[guard for guard, _ in each] for each in choices]
        if len(choices) > 1 and all(each == guards[0] for each in guards):  # written together, so merged as a whole
            rows = zip(*choices, strict=True)
            choices = [[(row[0][0], symbolic(join([value for _, value in row]))) for row in rows]]
        merged = symbolic(join([_merge(each) for each in choices]))
        if any(len(each) > 1 for each in choices):
            position = 0
            for place, bits in zip(places, self._widths(places, initial), strict=True):
                self.write(place, merged.extract(position, bits))
                position += bits
        return merged

    def _widths(self, places: Sequence[Hashable], initial: Callable[[int], Symbolic]) -> list[int]:
        return [
            (self._writes[place][-1][1] if place in self._writes else initial(index)).bits
            for index, place in enumerate(places)
        ]

    def _choices(self, place: Hashable, initial: Callable[[int], Symbolic], index: int) -> list[tuple[Term, Symbolic]]:
        """Latest first. The last is what remains if no other guard holds."""
        terms, choices, covered = self._terms, [], self._terms.false
        for stretch, value in reversed(self._writes.get(place, ())):
            guard = self.guard_of(stretch)
            if guard is not terms.false:
                choices.append((guard, value))
                covered = terms.either(covered, guard)
                if covered is terms.true or covered is self.here.guard:
                    return choices
        return [*choices, (terms.true, initial(index))]


def _merge(choices: Sequence[tuple[Term, Symbolic]]) -> Symbolic:
    merged = choices[-1][1]
    for guard, value in reversed(choices[:-1]):
        merged = guarded(guard, value, merged)
    return merged
