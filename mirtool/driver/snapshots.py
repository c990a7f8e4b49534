"""Gets each function as MIR before and after every machine pass of llc that changes it.

One run with `-print-changed` gives all the code. Headers come from a few runs that stop: where machine code begins,
after the passes that change a frame, a constant pool or the target's state, and after the last change. A header that
changed unseen in between thus differs at the next of these, where the checker judges it. Every run starts from the
user's input, so none reads MIR that another wrote, and no pass is blamed for what a trip through text loses.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.pipeline.files import matching_names, select_tasks
from mirtool.pipeline.runner import Task
from mirtool.syntax import Module, read_module

from .dumps import DUMP_FLAGS, Dump, Lender, PassRun, pass_runs, printed_functions
from .stops import Stop, Stops

# What these write in the header shows in no dump. The first may do so without a change of code.
_ALWAYS_SETTLE = ("finalize-isel", "si-lower-sgpr-spills", "prologepilog")
_SETTLE = (
    *_ALWAYS_SETTLE,
    *("legalizer", "instruction-select", "localstackalloc", "si-pre-allocate-wwm-regs", "amdgpu-reserve-wwm-regs"),
)
_INPUT = PassRun("input", 0, -1, "", None)
_OUTLINED = "OUTLINED_FUNCTION_"
_NAMELESS = re.compile(r"(?ms)^---\nname: +''\n.*?^\.\.\.\n")


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One function at one moment."""

    origin: Task
    dump: Dump
    lender: Lender

    def task(self) -> Task:
        return self.origin._replace(document=replace(self.origin.document, text=self.lender.mir(self.dump)))


class Change(NamedTuple):
    """What one pass did to one function."""

    run: PassRun
    before: Snapshot
    after: Snapshot

    @property
    def shows_in_dump(self) -> bool:
        return self.before.dump.substance != self.after.dump.substance


class Gap(NamedTuple):
    """A change whose two sides llc does not give."""

    run: PassRun
    reason: str


class Stopped(NamedTuple):
    """A whole file as llc wrote it."""

    arguments: list[str]
    module: Module
    task: Task


class _Moment(NamedTuple):
    run: PassRun
    dump: Dump
    stops: tuple[Stop, ...]  # where to get its header; empty if the last one still holds


class History:
    """`changes` are by function, in the order of the passes. `ir` is the text before the functions in a file."""

    def __init__(self, stops: Stops, patterns: Sequence[str], jobs: int) -> None:
        self._stops, self._jobs = stops, jobs
        self._written: dict[Stop, tuple[Module, dict[str, Task]] | None] = {}
        self._found: dict[tuple[Stop, str, Dump], Stopped | None] = {}
        self.changes: list[Change] = []
        self.gaps: list[Gap] = []
        self.tasks: list[Task] = []
        self.ir = ""
        self._runs = self._read_runs(patterns)
        inputs = self._read_input() if stops.reads_mir else {}
        last = max((run.position for runs in self._runs.values() for run in runs if run.dump), default=-1)
        moments = {name: self._moments(runs, inputs.get(name), last) for name, runs in self._runs.items()}
        if not any(moments.values()):
            raise MirError("llc ran no machine pass on any function, so there is nothing to check")
        wanted = [(name, moment) for name, each in moments.items() if name for moment in each if moment.stops]
        self._fetch_any([(name, moment.dump, moment.stops) for name, moment in wanted])
        for name, each in moments.items():
            self._add_changes(name, each)

    def exact(self, change: Change) -> tuple[Stopped, Stopped] | None:
        """Both sides in llc's own words, if it can stop there. This takes two more runs, or a few."""
        name = change.run.function
        runs = self._runs[name]
        at = runs.index(change.run)
        first = self._stops.between(runs[:at], [change.run])[::-1]  # `-stop-before` is sure not to run the pass
        sides = [(name, change.before.dump, first), (name, change.after.dump, self._after(runs, at))]
        self._fetch_any(sides)
        before, after = (self._function_at(*side) for side in sides)
        if before and after and before.task.document.text != after.task.document.text:
            return before, after
        return None

    def _read_runs(self, patterns: Sequence[str]) -> dict[str, list[PassRun]]:
        """Printing takes llc far longer than compiling, so only the chosen functions are printed."""
        if not patterns:
            runs = listed = self._log()
        else:
            listed = self._log("-filter-passes=none")
            names = matching_names(list(listed), patterns)
            can_filter = all(name and "," not in name for name in names)
            runs = self._log(*(f"-filter-print-funcs={name}" for name in names if can_filter))
            runs = {name: runs[name] for name in names}
        longest = max((each for name, each in listed.items() if name), key=len, default=[])
        for name, own in listed.items():
            late = longest[-len(own) :]
            if len(own) < len(longest) and [run.name for run in own] == [run.name for run in late]:
                # A pass made this function, so only the rest of the pipeline ran on it.
                if name in runs:
                    pairs = zip(late, runs[name], strict=True)
                    runs[name] = [place._replace(function=name, dump=run.dump) for place, run in pairs]
                if name.startswith(_OUTLINED):
                    run = PassRun("machine-outliner", 0, late[0].position - 1, name, None)
                    self.gaps.append(Gap(run, "llc does not show what this pass does"))
        return runs

    def _log(self, *flags: str) -> dict[str, list[PassRun]]:
        runs: defaultdict[str, list[PassRun]] = defaultdict(list)
        for run in pass_runs(self._stops.log("-print-changed", *DUMP_FLAGS, *flags), self._stops.skipped):
            runs[run.function].append(run)
        return dict(runs)

    def _read_input(self) -> dict[str, Dump]:
        return printed_functions(self._stops.log(*DUMP_FLAGS, stop=("-run-pass=machineinstr-printer",)))

    def _moments(self, runs: list[PassRun], given: Dump | None, last: int) -> list[_Moment]:
        moments = [_Moment(_INPUT, given, (Stops.AT_INPUT,))] if given and given.has_code else []
        for at, run in enumerate(runs):
            is_settled = run.name in _ALWAYS_SETTLE or run.position == last
            if run.dump and not run.dump.has_code:  # GlobalISel gave up, and the other selector starts afresh
                moments.clear()
            elif run.dump or (moments and is_settled):
                dump = run.dump or moments[-1].dump
                is_new = not moments or is_settled or run.name in _SETTLE or dump.borrowed != moments[-1].dump.borrowed
                moments.append(_Moment(run, dump, self._after(runs, at) if is_new else ()))
        return moments

    def _after(self, runs: list[PassRun], at: int) -> tuple[Stop, ...]:
        return self._stops.between(runs[: at + 1], runs[at + 1 :])

    def _fetch_any(self, wanted: list[tuple[str, Dump, tuple[Stop, ...]]]) -> None:
        """Tries each one's stops in turn, until llc has written that function as in that dump."""
        for turn in count():
            if not (wanted := [each for each in wanted if turn < len(each[2]) and not self._function_at(*each)]):
                return
            self._fetch(stops[turn] for _, _, stops in wanted)

    def _fetch(self, stops: Iterable[Stop]) -> None:
        wanted = [stop for stop in dict.fromkeys(stops) if stop not in self._written]
        with ThreadPoolExecutor(self._jobs) as pool:
            for stop, text in zip(wanted, pool.map(self._stops.mir, wanted), strict=True):
                self._written[stop] = self._index(text) if text else None

    def _index(self, text: str) -> tuple[Module, dict[str, Task]]:
        module = read_module(_NAMELESS.sub("", text))
        return module, {task.document.name: task for task in select_tasks(module, self._stops.target)}

    def _function_at(self, name: str, dump: Dump, stops: Iterable[Stop]) -> Stopped | None:
        """From the first stop at which llc wrote what the dump shows."""
        for stop in stops:
            if (written := self._written.get(stop)) and (task := written[1].get(name)):
                if (stop, name, dump) not in self._found:
                    stopped = Stopped(self._stops.command(stop), written[0], task)
                    self._found[stop, name, dump] = stopped if dump.is_of(task.document.text) else None
                if found := self._found[stop, name, dump]:
                    return found
        return None

    def _add_changes(self, name: str, moments: list[_Moment]) -> None:
        snapshots: list[Snapshot | str] = []  # or why there is none
        origin, lender, doubt = None, None, ""
        for moment in moments:
            if found := self._function_at(name, moment.dump, moment.stops):
                if not origin:
                    origin = found.task
                    self.tasks.append(origin)
                    self.ir = self.ir or found.module.text.partition("\n---\nname:")[0] + "\n"
                lender = Lender(found.task.document.text, moment.dump, self._stops.masks)
            elif moment.stops:
                lender = None
                doubt = f"llc does not write the function's header after {moment.run.label}"
            snapshots.append(Snapshot(origin, moment.dump, lender) if origin and lender else doubt)
        if moments and not name:
            self.gaps.append(Gap(moments[0].run, "MIR cannot hold a function that has no name"))
            return
        for (earlier, moment), (before, after) in zip(pairwise(moments), pairwise(snapshots), strict=True):
            is_changed = earlier.dump.substance != moment.dump.substance
            if isinstance(before, str) or isinstance(after, str):
                if is_changed:
                    self.gaps.append(Gap(moment.run, after if isinstance(after, str) else str(before)))
            elif _OUTLINED in moment.dump.text and _OUTLINED not in earlier.dump.text:
                self.gaps.append(Gap(moment.run, "the machine outliner ran before, and llc does not show its result"))
            elif is_changed or not before.lender.agrees_with(after.lender):
                self.changes.append(Change(moment.run, before, after))
