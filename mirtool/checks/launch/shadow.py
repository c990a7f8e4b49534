"""Shadow memory: for each byte, the earlier accesses that a later one must be ordered after.

An access is known by its stamp, which holds its number in the launch and the thread that made it. A thread's clock has,
for each thread, the latest stamp that happens before its own next step. So all the bytes of an access are tested with
one comparison of arrays, and the order in which the waves happened to run plays no part.

A store that changes a byte must follow all that came before, and so replaces it. A store of the value that the byte
already has is a repeat: it must only follow the accesses that saw the older value, and a load may follow any one of
the stores. Of accesses that need no order among themselves, a byte keeps an early one and the latest.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirtool.execution.launch import Access

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

THREAD_BITS = 26
THREAD_MASK = (1 << THREAD_BITS) - 1


def bytes_of(access: Access) -> Numbers:
    """Their offsets in the region, lane after lane. A widened scalar load may reach past the end, to no effect."""
    starts = np.array(access.addresses, np.int64) - access.region.start
    places: Numbers = (starts[:, None] + np.arange(access.size)).ravel()
    return np.minimum(places, len(access.region.content) - 1)


class Conflict(NamedTuple):
    position: int  # among the bytes of the later access
    stamp: int  # of the earlier one


class Step(NamedTuple):
    """An access, with the bytes that it reaches."""

    stamp: int
    clock: Numbers
    places: Numbers

    def is_concurrent(self, stamps: Numbers) -> Flags:
        known: Numbers = self.clock[stamps & THREAD_MASK]
        return stamps > known

    def conflict(self, stamps: Numbers, matters: Flags | bool = True) -> Conflict | None:
        racing = self.is_concurrent(stamps) & matters
        if not racing.any():
            return None
        position = int(racing.argmax())
        return Conflict(position, int(stamps[position]))


class _Peers:
    """Accesses of one kind, which may be concurrent with each other."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.layers: list[Numbers] = []  # made when they are first needed

    def add(self, step: Step) -> None:
        places = step.places
        if self.layers:
            is_kept = step.is_concurrent(self.layers[0][places])
            if is_kept.any():
                self._layer(1)[places[is_kept]] = step.stamp
                places = places[~is_kept]
        self._layer(0)[places] = step.stamp

    def _layer(self, index: int) -> Numbers:
        if index == len(self.layers):
            self.layers.append(np.zeros(self.size, np.int64))
        return self.layers[index]


class Shadow:
    """Of one buffer, or of one workgroup's LDS. Each kind of access gives its first conflict, if it has one."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._stores = np.zeros(size, np.int64)  # the one that gave the byte its value
        self._loads, self._repeats, self._atomic_loads, self._atomic_stores = (_Peers(size) for _ in range(4))
        self._is_stored_to = False

    @cached_property
    def _values(self) -> NDArray[np.uint8]:
        return np.zeros(self.size, np.uint8)

    @cached_property
    def _displaced(self) -> Numbers:
        """The latest access that saw the value before."""
        return np.zeros(self.size, np.int64)

    def load(self, step: Step) -> Conflict | None:
        found = self._with_stores(step) or _first_conflict(step, self._atomic_stores.layers)
        self._loads.add(step)
        return found

    def atomic(self, step: Step, stores: bool) -> Conflict | None:
        found = self._with_stores(step) or _first_conflict(step, self._loads.layers if stores else [])
        (self._atomic_stores if stores else self._atomic_loads).add(step)
        return found

    def _with_stores(self, step: Step) -> Conflict | None:
        if not self._is_stored_to:
            return None
        stamps = self._stores[step.places]
        if step.conflict(stamps) is None:
            return None
        follows_none = np.ones(len(stamps), np.bool_)
        for layer in self._repeats.layers:
            repeats = layer[step.places]
            follows_none &= (repeats == 0) | step.is_concurrent(repeats)
        return step.conflict(stamps, follows_none)

    def store(self, step: Step, values: NDArray[np.uint8]) -> Conflict | None:
        self._is_stored_to = True
        places = step.places
        is_repeat = (self._values[places] == values) & (self._stores[places] != 0)
        for layer in self._atomic_stores.layers:
            is_repeat &= layer[places] == 0
        found = None
        if is_repeat.any():
            found = step.conflict(self._displaced[places], is_repeat & step.is_concurrent(self._stores[places]))
            self._repeats.add(step._replace(places=places[is_repeat]))
        changing = np.flatnonzero(~is_repeat)
        if changing.size:
            conflict = self._change(step._replace(places=places[changing]))
            if conflict and not found:
                found = conflict._replace(position=int(changing[conflict.position]))
            self._values[places] = values
        return found

    def _change(self, step: Step) -> Conflict | None:
        places, found = step.places, None
        latest = np.zeros(len(places), np.int64)
        peers = (self._repeats, self._loads, self._atomic_loads, self._atomic_stores)
        for layer in (self._stores, *(layer for each in peers for layer in each.layers)):
            stamps = layer[places]
            if stamps.any():
                found = found or step.conflict(stamps)
                np.maximum(latest, stamps, out=latest)
                layer[places] = 0
        self._displaced[places] = latest
        self._stores[places] = step.stamp
        return found

    def restamp(self, places: Numbers, old: int, new: int) -> None:
        """For a store that ends later than it began."""
        for layer in (self._stores, self._displaced, *self._repeats.layers):
            layer[places[layer[places] == old]] = new


def _first_conflict(step: Step, layers: list[Numbers]) -> Conflict | None:
    return next((found for layer in layers if (found := step.conflict(layer[step.places]))), None)
