"""Checks each change of llc's machine passes, with the checker of `mirtool equiv`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from time import process_time
from typing import NamedTuple

from mirtool.checks.equivalence import Verdict, compare
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import read_function

from .snapshots import Change, History, Snapshot, Stopped


class Checked(NamedTuple):
    change: Change
    verdict: Verdict
    seconds: float  # of CPU
    exact: tuple[Stopped, Stopped] | None = None  # the files that a difference was confirmed on


def check_changes(history: History, seed: int, proof_seconds: float, jobs: int) -> Iterator[Checked]:
    """Function by function, so that one step's result is still in memory as the next one's input."""
    changes = sorted(history.changes, key=lambda change: change.run.function)
    checker = _Checker(seed, proof_seconds)
    answers = map_in_workers(checker.check, changes, jobs, lambda change: len(change.after.dump.text))
    for change, (verdict, seconds) in zip(changes, answers, strict=True):
        exact = history.exact(change) if verdict.kind == "differs" else None
        if exact:  # a pass is accused only on files that llc wrote itself
            start = process_time()
            verdict = checker.confirm(*exact)
            seconds += process_time() - start
        yield Checked(change, verdict, seconds, exact)


class _Checker(NamedTuple):
    seed: int
    proof_seconds: float

    def check(self, change: Change) -> tuple[Verdict, float]:
        if not (change.before.lender and change.after.lender):
            return Verdict("unchecked", "llc cannot stop where the function's frame last changed"), 0
        if _calls_outlined(change.after) and not _calls_outlined(change.before):
            return Verdict("unchecked", "the machine outliner ran just before, and llc does not show its result"), 0
        start = process_time()
        try:
            verdict = compare(_function(change.before), _function(change.after), self.seed, self.proof_seconds)
        except MirError as error:
            verdict = _unreadable(error)
        return verdict, process_time() - start

    def confirm(self, before: Stopped, after: Stopped) -> Verdict:
        try:
            return compare(read_function(*before.task), read_function(*after.task), self.seed, self.proof_seconds)
        except MirError as error:
            return _unreadable(error)


@lru_cache(maxsize=2)
def _function(snapshot: Snapshot) -> Function:
    return read_function(*snapshot.task())


def _unreadable(error: MirError) -> Verdict:
    return Verdict("unchecked", f"line {error.line}: {error.message}")


def _calls_outlined(snapshot: Snapshot) -> bool:
    return "@OUTLINED_FUNCTION_" in snapshot.dump.text
