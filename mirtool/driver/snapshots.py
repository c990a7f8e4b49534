"""Gets each function as MIR before and after every machine pass of llc that changes it.

One run with `-print-changed` gives all the code. Headers come from a few runs that stop: where machine code begins, and
after the passes that change a frame or a constant pool. Every run starts from the user's input, so none reads MIR that
another wrote, and no pass is blamed for what a trip through text loses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.pipeline.files import require_matches, select_tasks
from mirtool.pipeline.runner import Task
from mirtool.syntax import Module, read_module

from .dumps import DUMP_FLAGS, Dump, Lender, PassRun, pass_runs, printed_functions
from .stops import Stop, Stops

# What these settle in the header shows in no dump.
_SETTLE_HEADER = ("finalize-isel", "prologepilog")
_INPUT = PassRun("input", 0, -1, "", None)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One function at one moment."""

    origin: Task
    dump: Dump
    lender: Lender | None  # none if llc cannot stop where the header last changed

    def task(self) -> Task:
        text = self.lender.mir(self.dump) if self.lender else self.origin.document.text
        return self.origin._replace(document=replace(self.origin.document, text=text))


class Change(NamedTuple):
    """What one pass did to one function."""

    run: PassRun
    before: Snapshot
    after: Snapshot


class Stopped(NamedTuple):
    """A whole file as llc wrote it."""

    arguments: list[str]
    module: Module
    task: Task


class _Moment(NamedTuple):
    run: PassRun
    dump: Dump
    stop: Stop | None  # where to get its header, unless the last one still holds


class History:
    """`changes` are in the order of the passes. `ir` is the text that comes before the functions in a file."""

    def __init__(self, stops: Stops, patterns: Sequence[str], jobs: int) -> None:
        self._stops = stops
        self._written: dict[Stop, tuple[Module, dict[str, Task]] | None] = {}
        self._runs: defaultdict[str, list[PassRun]] = defaultdict(list)
        for run in pass_runs(stops.log("-print-changed", *DUMP_FLAGS), stops.skipped):
            self._runs[run.function].append(run)
        inputs = self._read_input() if stops.reads_mir else {}
        moments = {name: self._moments(runs, inputs.get(name)) for name, runs in self._runs.items()}
        self._fetch((each[0].stop for each in moments.values() if each), jobs)
        if not any(self._written.values()):
            self._fetch((moment.stop for each in moments.values() for moment in each), jobs)
        modules = [written[0] for written in self._written.values() if written]
        if not any(moments.values()) or not modules:
            raise MirError("llc ran no machine pass on any function, so there is nothing to check")
        require_matches(modules, patterns)
        chosen = {
            task.document.name: task
            for module in reversed(modules)
            for task in select_tasks(module, stops.target, patterns)
            if moments.get(task.document.name)
        }
        self._fetch((moment.stop for name in chosen for moment in moments[name]), jobs)
        self.ir = modules[0].text.partition("\n---\nname:")[0] + "\n"
        self.tasks = list(chosen.values())
        changes = (change for name, task in chosen.items() for change in self._changes(task, moments[name]))
        self.changes = sorted(changes, key=lambda change: change.run.position)

    def exact(self, change: Change) -> tuple[Stopped, Stopped] | None:
        """Both sides in llc's own words, if it can stop there. This takes two more runs."""
        runs = self._runs[change.run.function][: change.run.position + 1]
        stops = self._stops.before(runs), self._stops.after(runs)
        self._fetch(stops, 2)
        sides = []
        for stop, snapshot in zip(stops, (change.before, change.after), strict=True):
            if not (found := self._function_at(stop, change.run.function, snapshot.dump)):
                return None
            sides.append(Stopped(self._stops.command(stop), *found))
        return sides[0], sides[1]

    def _read_input(self) -> dict[str, Dump]:
        return printed_functions(self._stops.log(*DUMP_FLAGS, stop=("-run-pass=machineinstr-printer",)))

    def _moments(self, runs: list[PassRun], given: Dump | None) -> list[_Moment]:
        moments = [_Moment(_INPUT, given, Stops.AT_INPUT)] if given and given.has_code else []
        for run in runs:
            if run.dump and not run.dump.has_code:  # GlobalISel gave up, and the other selector starts afresh
                moments.clear()
            elif run.dump or (moments and run.name in _SETTLE_HEADER):
                dump = run.dump or moments[-1].dump
                is_new = not moments or run.name in _SETTLE_HEADER or dump.borrowed != moments[-1].dump.borrowed
                moments.append(_Moment(run, dump, self._stops.after(runs[: run.position + 1]) if is_new else None))
        return moments

    def _fetch(self, stops: Iterable[Stop | None], jobs: int) -> None:
        wanted = [stop for stop in dict.fromkeys(stops) if stop and stop not in self._written]
        with ThreadPoolExecutor(jobs) as pool:
            for stop, text in zip(wanted, pool.map(self._stops.mir, wanted), strict=True):
                self._written[stop] = self._index(text) if text else None

    def _index(self, text: str) -> tuple[Module, dict[str, Task]]:
        module = read_module(text)
        return module, {task.document.name: task for task in select_tasks(module, self._stops.target)}

    def _function_at(self, stop: Stop, name: str, dump: Dump) -> tuple[Module, Task] | None:
        """llc runs past a pass that it added for another's sake, so the result is compared with the dump."""
        if (written := self._written[stop]) and (task := written[1].get(name)) and dump.is_of(task.document.text):
            return written[0], task
        return None

    def _changes(self, origin: Task, moments: list[_Moment]) -> Iterator[Change]:
        snapshots, lender = [], None
        for moment in moments:
            if moment.stop:
                found = self._function_at(moment.stop, origin.document.name, moment.dump)
                lender = found and Lender(found[1].document.text, moment.dump)
            snapshots.append(Snapshot(origin, moment.dump, lender))
        for moment, (before, after) in zip(moments[1:], pairwise(snapshots), strict=True):
            if _substance(before.dump) != _substance(after.dump):
                yield Change(moment.run, before, after)


def _substance(dump: Dump) -> tuple[str, str]:
    """A pass that only notes a property, or moves debug information, has changed nothing to check."""
    return dump.preamble.partition("\n")[2], dump.code
