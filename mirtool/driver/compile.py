"""One compilation: llc runs from stop to stop, and our passes rewrite its MIR at each.

llc resumes only from a stop at which something changed. Otherwise it runs through that stop from the one before, or
from its input, so that passes which change nothing give llc's own code.

A function that cannot make the trip is left to llc, and rejoins the others in one of two ways. If its loss no longer
matters later on, it is taken from llc's own run up to there. If it lasts, llc resumes before instruction selection,
selects that function from its IR, and passes over the others. If neither way is open, llc runs through the stop.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.pipeline.registry import parse_passes
from mirtool.pipeline.runner import Step
from mirtool.target import TARGET_NAMES, target_named
from mirtool.transform.base import Pass

from . import calls, trip
from .alone import StoppedFile
from .legs import Legs, Resumption, lists_passes
from .llc import LlcError
from .outputs import Run
from .places import AFTER_SELECTION, Point, Stop, bounds, locate, places_of, plan

_LAST_STOP = "before machine-sanmd"  # every back end has it, after the passes that shape the code
_SHARES_REGISTER_USE = calls.COLLECTOR  # with this pass, a caller relies on the very code of its callees
_RELATED = "calls tie its registers to a function that llc compiles alone"


class Rewritten(NamedTuple):
    text: str | None  # None if nothing changed
    changed: int = 0
    functions: int = 0
    steps: Sequence[Step] = ()
    refused: Mapping[str, str] = {}  # why, by function


Veto = Callable[[str, str], str | None]
"""Takes a function's name and new text, and says why it must keep the old one."""

Rewrite = Callable[[str, Sequence[Pass], str, Collection[str], Veto | None], Rewritten]
"""Takes MIR, passes, the name of their place, the functions to leave out, and a veto."""


class Visit(NamedTuple):
    """What happened at a stop."""

    passes: Sequence[Pass]
    place: str
    result: Rewritten | None  # None if llc alone compiled the whole file
    alone: dict[str, str]  # why, by function


@dataclass
class Compilation:
    legs: Legs
    rewrite: Rewrite
    runs: list[Run] = field(default_factory=list, init=False)  # those that the result comes from; the last holds it
    visits: list[Visit] = field(default_factory=list, init=False)
    trip_failure: LlcError | None = field(default=None, init=False)  # llc failed on its own text, and then ran alone

    _resumed: Resumption | None = field(default=None, init=False)
    # Each mends the output with that of a run from an earlier state.
    _mends: dict[Callable[[bytes, bytes], bytes], Resumption | None] = field(default_factory=dict, init=False)

    @property
    def messages(self) -> bytes:
        return self.legs.without_listing(b"".join(run.messages for run in self.runs))

    def run(self, passes: Sequence[Pass] | None) -> None:
        """With `passes` None, the target's default pipeline runs."""
        if self.legs.arguments.value("run-pass") is not None:
            self._after_run_pass(passes or ())
            return
        stops = self._stops(passes)
        try:
            self._compile(stops)
        except LlcError as error:
            if not any(visit.result and visit.result.text for visit in self.visits):
                raise
            self._recover(stops, error)

    def _stops(self, passes: Sequence[Pass] | None) -> list[Stop]:
        arguments, required = self.legs.arguments, passes is not None
        optimizes = not {"-O0", "-O=0", "--O0", "--O=0"} & set(arguments.flags)
        targets = [target_named(name) for name in TARGET_NAMES] if optimizes and not required else []
        targets = [target for target in targets if target.default_passes]
        if not (passes or targets):
            return []
        try:
            self.legs.learn_pipeline()
            bounds(self.legs.pipeline, arguments)
        except MirError:
            if not required:
                return []
            self._compile([])  # if llc objects to the flags too, its error comes first
            raise
        for target in targets:
            if self.legs.compiles_for(target):
                passes = parse_passes(target.default_passes)
        return plan(passes, self.legs.pipeline, arguments, required) if passes else []

    def _compile(self, stops: Sequence[Stop]) -> None:
        while stops:
            stops = stops[self._visit(stops) :]
        ends = [limit for limit in self.legs.arguments.limits if limit.startswith("-stop")]
        try:
            last = self.legs.advance(ends, self._resumed)
        except LlcError as error:
            if not ends and lists_passes(error.messages):
                self._require_every_pass(error.messages)
            raise
        if not ends:
            self._require_every_pass(last.messages)
        for mend, resumed in self._mends.items():
            last = last._replace(data=mend(last.data, self.legs.advance(ends, resumed).data))
        self.runs.append(last)

    def _recover(self, stops: Sequence[Stop], error: LlcError) -> None:
        """llc failed after it resumed. The fault is the input's, the trip's, or else that of our passes."""
        kept, self.runs, self._resumed, self._mends = self.runs, [], None, {}
        self._compile([])
        try:
            idle = replace(self, rewrite=lambda text, *_: Rewritten(text))
            idle._compile(stops)
        except LlcError:
            self.trip_failure = error
            self.visits = [Visit(stop.passes, str(stop.point), None, {}) for stop in stops]
            return
        self.runs = kept
        raise error

    def _visit(self, stops: Sequence[Stop]) -> int:
        """Deals with the first of the stops, and perhaps with more. Gives their number."""
        stop = stops[0]
        run = self._run_to(stop.point)
        prepared = self._prepare(run.text, stop.point)
        if self._take_whole(run, prepared, stop):
            return 1
        reasons, stopped = _reasons(prepared), StoppedFile.of(run.text)
        if len(stops) == 1 and self._take_with_calls(run, stopped, prepared, stop):
            return 1
        last = locate(_LAST_STOP, self.legs.pipeline)
        meetings = [later.point for later in stops[1:]]
        meetings += sorted(point for point in (bounds(self.legs.pipeline, self.legs.arguments)[1], last) if point)[:1]
        ways = [partial(self._rejoin_at, meeting, stops, stopped, reasons) for meeting in meetings]
        # Each try costs a run of llc, so a loss that looks lasting goes to the selector first.
        looks_lasting = last and self._around_selection(stop) and self._prepare(run.text, last).losses
        ways.insert(0 if looks_lasting else len(ways), partial(self._select_again, stop))
        for way in ways:
            if done := way():
                return done
        self.visits.append(Visit(stop.passes, str(stop.point), None, reasons))
        return 1

    def _take_whole(self, run: Run, prepared: trip.Trip, stop: Stop, veto: Veto | None = None) -> bool:
        """Runs the passes on every function, if the text loses nothing that cannot be mended."""
        mended = prepared.rules.mended if prepared.rules and self._has_frames(stop.point) else {}
        lost = {loss.reason for loss in prepared.losses}
        if not lost <= mended.keys():
            return False
        if text := self._rewrite(prepared.text, stop, {}, veto):
            for reason in lost:
                self._mends.setdefault(mended[reason], self._resumed)
            self._resume(run, stop.point, text)
        return True

    def _take_with_calls(self, run: Run, stopped: StoppedFile, prepared: trip.Trip, stop: Stop) -> bool:
        """As `_take_whole`, where callers rely on their callees' registers."""
        done, remaining = self.legs.pipeline[: stop.point.position], self.legs.pipeline[stop.point.position :]
        rules, watched = prepared.rules, calls.watched_passes(done, remaining)
        is_plain = not (self._resumed or self.legs.arguments.limits or calls.spoils_dumps(self.legs.arguments.flags))
        is_between = self._has_frames(stop.point) and _SHARES_REGISTER_USE in remaining
        if not (rules and rules.implied_registers and watched and is_plain and is_between) or "" in stopped.functions:
            return False
        remaining = [name for name in remaining if name != _SHARES_REGISTER_USE]
        unlinked = trip.prepare(stopped.text, remaining, self.legs.arguments.flags)
        if any(loss.reason not in rules.mended for loss in unlinked.losses):
            return False
        count = sum(map(len, calls.direct_calls(stopped).values()))
        if count > calls.MOST_CALLS:
            self.visits.append(Visit(stop.passes, str(stop.point), None, _reasons(prepared)))
            return True
        if not count:  # no caller relies on a callee
            return self._take_whole(run, unlinked, stop)
        linked = calls.link(stopped, watched, rules.implied_registers, partial(self.legs.advance, resumed=None))
        if linked is None:
            return False
        prepared = trip.prepare(linked.stopped.text, remaining, self.legs.arguments.flags)
        if not self._take_whole(linked.run, prepared, stop, linked.overreach):
            return False
        ends = [f"-stop-after={_SHARES_REGISTER_USE}", "-filetype=asm"]
        if self._resumed and (reasons := linked.overreaching(self.legs.advance(ends, self._resumed).text)):
            self.runs, self._resumed, self._mends = [], None, {}
            self.visits[-1] = Visit(stop.passes, str(stop.point), None, reasons)
        return True

    def _has_frames(self, point: Point) -> bool:
        return "prologepilog" not in self.legs.pipeline[point.position :]

    def _rejoin_at(self, meeting: Point, stops: Sequence[Stop], stopped: StoppedFile, reasons: dict[str, str]) -> int:
        """The functions left to llc come from its own run to `meeting`. Gives the number of stops dealt with."""
        stops = [stop for stop in stops if stop.point.position < meeting.position]
        if not (stops and reasons.keys() <= stopped.functions.keys()):
            return 0
        first, earlier = stops[0], len(self.visits)
        if _SHARES_REGISTER_USE in self.legs.pipeline:
            reasons = reasons | dict.fromkeys(sorted(stopped.relatives(reasons)), _RELATED)
        if len(reasons) == len(stopped.functions):
            self.visits.append(Visit(first.passes, str(first.point), Rewritten(None), reasons))
            return 1
        own = self._run_to(meeting)
        prepared = self._prepare(stopped.with_stubs(reasons).text, first.point)
        if self._prepare(own.text, meeting).losses or _reasons(prepared).keys() - reasons.keys():
            return 0
        changed = self._rewrite(prepared.text, first, reasons)
        if changed is None:
            return 1
        ours = StoppedFile.of(self._carry((first.point, changed), stops[1:], meeting, reasons))
        joined = ours.with_functions_of(StoppedFile.of(own.text), reasons)
        if joined is None or (prepared := self._prepare(joined.text, meeting)).losses:
            del self.visits[earlier:]
            return 0
        self._resume(own, meeting, prepared.text)
        return len(stops)

    def _carry(self, resumed: Resumption, stops: Sequence[Stop], end: Point, stubs: dict[str, str]) -> str:
        """Takes a file with stubs through further stops to `end`."""
        for stop in stops:
            prepared = self._prepare(self.legs.run_to(stop.point, resumed).text, stop.point)
            if lost := {name: reason for name, reason in _reasons(prepared).items() if name not in stubs}:
                self.visits.append(Visit(stop.passes, str(stop.point), None, lost))
            elif text := self._rewrite(prepared.text, stop, stubs):
                resumed = stop.point, text
        return self.legs.run_to(end, resumed).text

    def _select_again(self, stop: Stop) -> int:
        """The passes move to just after selection, so that none of llc's optimizations runs twice."""
        points = self._around_selection(stop)
        if points is None:
            return 0
        before, after = points
        run = self._run_to(after)
        stopped = StoppedFile.of(run.text)
        reasons, names = _reasons(self._prepare(run.text, after)), set(stopped.functions)
        # The selector brings the stack protector's pass with it, so it needs the IR from before that.
        if guarded := {name for name in names if "@llvm.stackprotector(" in (stopped.module.source("@", name) or "")}:
            reasons = dict.fromkeys(sorted(guarded), "its stack protector would be inserted twice") | reasons
            point = locate("before stack-protector", self.legs.pipeline)
            unguarded = point and StoppedFile.of(self._run_to(point).text).with_functions_of(stopped, names - guarded)
            if not unguarded:
                return 0
            stopped = unguarded
        prepared = self._prepare(stopped.with_stubs(reasons).text, after)
        if not _reasons(prepared).keys() <= reasons.keys() <= names:
            return 0
        if changed := self._rewrite(prepared.text, stop._replace(point=after), reasons):
            self._resume(run, before, StoppedFile.of(changed).for_selection(reasons).text)
        return 1

    def _around_selection(self, stop: Stop) -> tuple[Point, Point] | None:
        """None unless llc can go back there. GlobalISel would translate every function again."""
        pipeline, after = self.legs.pipeline, locate(AFTER_SELECTION, self.legs.pipeline)
        start, end = bounds(pipeline, self.legs.arguments)
        if after is None or start or self._resumed or {"irtranslator", _SHARES_REGISTER_USE} & set(pipeline):
            return None
        selectors = [name for name in pipeline[: after.position - 1] if name.endswith("-isel")]
        before = locate(f"before {selectors[0]}", pipeline) if selectors else None
        may_move = all(AFTER_SELECTION in places_of(type(each)) for each in stop.passes)
        return (before, after) if before and may_move and (end is None or after < end) else None

    def _prepare(self, text: str, point: Point) -> trip.Trip:
        return trip.prepare(text, self.legs.pipeline[point.position :], self.legs.arguments.flags)

    def _rewrite(self, text: str, stop: Stop, reasons: dict[str, str], veto: Veto | None = None) -> str | None:
        result = self.rewrite(text, stop.passes, str(stop.point), reasons, veto)
        self.visits.append(Visit(stop.passes, str(stop.point), result, reasons))
        return result.text

    def _resume(self, run: Run, point: Point, text: str) -> None:
        self.runs.append(run._replace(data=b""))
        self._resumed = point, text

    def _run_to(self, point: Point) -> Run:
        return self.legs.run_to(point, self._resumed)

    def _require_every_pass(self, messages: bytes) -> None:
        if self._resumed is not None:
            self.legs.require_every_pass(self._resumed[0], b"".join([*(run.messages for run in self.runs), messages]))

    def _after_run_pass(self, passes: Sequence[Pass]) -> None:
        """`-run-pass` leaves llc no pipeline, so our passes follow those that it names."""
        arguments, place = self.legs.arguments, "after -run-pass"
        run = self.legs.advance([limit for limit in arguments.limits if not limit.startswith("-start")], None)
        if passes:
            result = self.rewrite(run.text, passes, place, (), None)
            self.visits.append(Visit(passes, place, result, {}))
            run = run._replace(data=result.text.encode(errors="surrogateescape")) if result.text else run
        self.runs.append(run)


def _reasons(prepared: trip.Trip) -> dict[str, str]:
    return {loss.function: f"MIR text loses {loss.reason}" for loss in prepared.losses}
