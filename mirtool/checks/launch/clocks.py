"""Happens-before among the waves of a launch, as vector clocks.

Each wave is two threads: itself, and its stores that are still in flight, which nothing is ever ordered after. Such a
store gets a stamp of the wave itself when it ends.
"""

from __future__ import annotations

import numpy as np

from .shadow import THREAD_BITS, Numbers

ALWAYS = np.iinfo(np.int64).max


def joined(first: Numbers | None, second: Numbers | None) -> Numbers | None:
    """What either knows. None knows nothing."""
    if first is None or second is None:
        return second if first is None else first
    return np.maximum(first, second)


class Clock:
    """One wave's. Thread 0 stands for the host, whose stamp 0 precedes all."""

    def __init__(self, wave: int, waves: int) -> None:
        self.thread, self.background = 2 * wave + 1, 2 * wave + 2
        self.known: Numbers = np.zeros(2 * waves + 1, np.int64)
        self.at_fence: Numbers | None = None  # what a relaxed atomic store passes on
        self.until_fence: Numbers | None = None  # what relaxed atomic loads have fetched

    def stamp(self, number: int, in_background: bool = False) -> int:
        if in_background:
            return number << THREAD_BITS | self.background
        stamp = self.known[self.thread] = number << THREAD_BITS | self.thread
        return stamp

    def of_background(self) -> Numbers:
        """A wave's stores in flight end in the order of their issue."""
        known = self.known.copy()
        known[self.background] = ALWAYS
        return known

    def learn(self, other: Numbers | None) -> None:
        if other is not None:
            np.maximum(self.known, other, out=self.known)

    def fence(self, acquires: bool, releases: bool) -> None:
        if acquires:
            self.learn(self.until_fence)
            self.until_fence = None
        if releases:
            self.at_fence = self.known.copy()

    def fetch(self, passed: Numbers | None, acquires: bool) -> None:
        if acquires:
            self.learn(passed)
        else:
            self.until_fence = joined(self.until_fence, passed)

    def passed_on(self, releases: bool) -> Numbers | None:
        return self.known.copy() if releases else self.at_fence


class Meeting:
    """What the waves bring to a barrier. Often all of them fence, and one makes the atomic access for the workgroup."""

    def __init__(self) -> None:
        self._known: Numbers | None = None
        self._at_fence: Numbers | None = None
        self._until_fence: Numbers | None = None

    def add(self, clock: Clock) -> None:
        self._known = joined(self._known, clock.known.copy())
        self._at_fence = joined(self._at_fence, clock.at_fence)
        self._until_fence = joined(self._until_fence, clock.until_fence)

    def tell(self, clock: Clock) -> None:
        clock.learn(self._known)
        clock.at_fence = joined(clock.at_fence, self._at_fence)
        clock.until_fence = joined(clock.until_fence, self._until_fence)
