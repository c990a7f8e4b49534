"""Delta debugging: try to cut all the parts of one kind, then halves, quarters and so on, until no kind yields.

Chunks are tried from the end, so that readers go before what they read, and the parts not yet tried keep their places.
With several jobs, the next candidates are tested on the guess that those before them fail. The first in order that
passes wins and the later ones are thrown away, so the result is the same for any number of jobs.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import NamedTuple

from mirtool.errors import MirError

from .draft import Cut, Draft
from .steps import Step, last_steps, steps
from .tester import Tester, Trial


class _Attempt(NamedTuple):
    chunk: slice
    draft: Draft
    trial: Trial


class Search:
    """`keep` is given each better draft, and `show` the name of the step at work before each candidate."""

    def __init__(
        self, draft: Draft, tester: Tester, jobs: int, keep: Callable[[Draft], None], show: Callable[[str], None]
    ) -> None:
        self.best = draft
        self._tester = tester
        self._jobs = jobs
        self._keep = keep
        self._show = show
        self._refused: set[bytes] = set()

    def run(self) -> None:
        exhausted: dict[tuple[str, str], Draft] = {}  # the draft on which each step last found nothing
        before = None
        while self.best is not before:
            before = self.best
            for step in steps(lambda: self.best):
                if exhausted.get((step.name, step.function)) is not (start := self.best):
                    self._take(step)
                    exhausted[step.name, step.function] = start
        for step in last_steps(self.best):
            self._take(step)

    def _take(self, step: Step) -> None:
        cut = self._cut(step)
        size = end = cut.parts
        while cut.parts and (found := self._first_success(step, cut, _chunks(cut.parts, size, end))):
            self.best = found.draft
            self._keep(self.best)
            cut = self._cut(step)
            size, end = found.chunk.step, min(found.chunk.start, cut.parts)

    def _cut(self, step: Step) -> Cut:
        try:
            return step.cut(self.best)
        except MirError:  # what cannot be read stays as it is
            return Cut(0, lambda _: None)

    def _first_success(self, step: Step, cut: Cut, chunks: Iterator[slice]) -> _Attempt | None:
        pending: deque[_Attempt] = deque()
        try:
            while True:
                while len(pending) < self._jobs and not (pending and pending[0].trial.process.poll() is not None):
                    if (chunk := next(chunks, None)) is None:
                        break
                    self._tester.check_stop()
                    self._show(step.name)
                    if draft := self._candidate(cut, slice(chunk.start, chunk.stop)):
                        pending.append(_Attempt(chunk, draft, self._tester.start(draft.text)))
                if not pending:
                    return None
                attempt = pending.popleft()
                if self._tester.passes(attempt.trial):
                    return attempt
                self._refused.add(_digest(attempt.draft))
        finally:
            self._tester.cancel()

    def _candidate(self, cut: Cut, chunk: slice) -> Draft | None:
        try:
            draft = cut.without(chunk)
            if draft is None or draft.text == self.best.text or _digest(draft) in self._refused:
                return None
            return draft if draft.is_as_valid_as(self.best) else None
        except MirError:
            return None


def _chunks(count: int, size: int, end: int) -> Iterator[slice]:
    """Those of `size` below `end`, then all of each smaller size. A slice's step is its nominal size."""
    while True:
        for stop in range(end, 0, -size):
            yield slice(max(0, stop - size), stop, size)
        if size == 1:
            return
        size, end = (min(size, count) + 1) // 2, count


def _digest(draft: Draft) -> bytes:
    return sha256(draft.text.encode(errors="surrogateescape")).digest()
