"""Checks each change of llc's machine passes, with the checker of `mirtool equiv`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from time import process_time
from typing import NamedTuple

from mirtool.checks.equivalence import Verdict, compare
from mirtool.checks.equivalence.surroundings import unmodelled_difference
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import read_function

from .dumps import PassRun
from .snapshots import Change, History, Snapshot, Stopped

_LONGEST_BATCH = 6  # steps; a worker answers for a whole batch at once, and progress must show


class Checked(NamedTuple):
    run: PassRun
    verdict: Verdict
    seconds: float = 0  # of CPU
    change: Change | None = None  # unless llc does not give the two sides
    exact: tuple[Stopped, Stopped] | None = None  # the files that a difference was confirmed on


def check_changes(history: History, seed: int, proof_seconds: float, jobs: int) -> Iterator[Checked | None]:
    """An answer for each gap and each change. None stands for one that was only bookkeeping in the header."""
    for run, reason in history.gaps:
        yield Checked(run, Verdict("unchecked", reason))
    checker = _Checker(seed, proof_seconds)
    answers = map_in_workers(checker.check, history.changes, jobs, _size, _LONGEST_BATCH)
    for change, (verdict, seconds) in zip(history.changes, answers, strict=True):
        exact = history.exact(change) if verdict and verdict.kind == "differs" else None
        if exact:  # a pass is accused on files that llc wrote itself, where it can
            start = process_time()
            verdict = checker.confirm(*exact)
            seconds += process_time() - start
        yield Checked(change.run, verdict, seconds, change, exact) if verdict else None


class _Checker(NamedTuple):
    seed: int
    proof_seconds: float

    def check(self, change: Change) -> tuple[Verdict | None, float]:
        start, verdict = process_time(), None
        try:
            before, after = _function(change.before), _function(change.after)
            if change.shows_in_dump or unmodelled_difference(before, after):
                verdict = compare(before, after, self.seed, self.proof_seconds)
        except MirError as error:
            verdict = _unreadable(error)
        return verdict, process_time() - start

    def confirm(self, before: Stopped, after: Stopped) -> Verdict:
        try:
            return compare(read_function(*before.task), read_function(*after.task), self.seed, self.proof_seconds)
        except MirError as error:
            return _unreadable(error)


def _size(change: Change) -> int:
    return len(change.after.dump.text)


@lru_cache(maxsize=2)  # one step's result is the next one's input
def _function(snapshot: Snapshot) -> Function:
    return read_function(*snapshot.task())


def _unreadable(error: MirError) -> Verdict:
    return Verdict("unchecked", error.message)
