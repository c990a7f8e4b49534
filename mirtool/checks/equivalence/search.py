"""Looks for a difference on many inputs, steers them to the changed code, and gives the verdict.

`differs` comes with the inputs that show it. `tested` needs evidence that each change was really tried.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from random import Random
from typing import Literal, NamedTuple

from mirtool.errors import MirError
from mirtool.execution.interpreter import NoSemanticsError, StepLimitError
from mirtool.execution.kernel import Launch
from mirtool.ir import Instruction

from .changes import edited_numbers
from .evidence import Evidence, Narrowings, NewEdges, NewEntries
from .inputs import DEFAULT_CHOICE, InputSource, Trial, jump_addresses, keeping_promises
from .judge import Finding, Judge
from .model import ModelledRun
from .recording import MADE_UP
from .refinement import describe
from .steering import (
    Approach,
    Compared,
    Decisions,
    Replay,
    compared,
    compares,
    deciding_comparison,
    has_same_branches,
    later_readers,
    planted,
)

_STEERING_FACTOR = 5  # so much more is spent while some changed code has not been reached
_MOST_DOUBTS = 3
_MOST_DISTANCES = 64
_SLOW_STARTS = 4  # if so many first trials are all cut off, runs may take longer
_BEFORE_DETOURS = 2  # in place of the steering factor, where they can take over
_DETOUR_STEPS = 200_000
_DETOURS_TO_BLOCK = 12
_CONFIRMATIONS = 3
_DIGGING_TRIALS = 3_000
_DIGGING_STEPS = 200_000
_SUSPICION_FACTOR = 4  # so much longer is dug once a forced path has differed
_CALL_COST = 20  # in steps
_BYTES_PER_STEP = 4


Kind = Literal["proved", "tested", "differs", "unchecked"]
KINDS: tuple[Kind, ...] = ("proved", "tested", "differs", "unchecked")


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    detail: str  # one line: the number of inputs, what differs, or the reason
    inputs: Mapping[str, int | list[int]] = field(default_factory=dict)  # of a difference, as `--set` takes them
    run_arguments: tuple[str, ...] = ()  # what follows `mirtool run FILE` to show it
    launch: Launch | None = None  # which `run` needs besides, for a difference between whole kernels


# Looks for a difference on many inputs, and steers them to the changed code.


class Effort(NamedTuple):
    """Counted in trials and steps, not in seconds, so that a verdict does not depend on the machine."""

    least_trials: int
    most_trials: int
    steps: int  # between those two bounds, trials go on until so many instructions have run
    most_steps: int  # long runs get fewer than the least trials


_SCALAR_EFFORT = Effort(24, 400, 15_000, 60_000)
_WAVE_EFFORT = Effort(10, 48, 2_000, 40_000)  # each trial is a wave of inputs
_WAVE_EFFORT_WITH_SCALARS = Effort(12, 100, 4_000, 40_000)


class Search:
    def __init__(self, judge: Judge, seed: int) -> None:
        self._judge = judge
        self._random = Random(seed)
        self._source = InputSource(judge.before, judge.constants, seed, jump_addresses(judge.before, judge.after))
        self.evidence = Evidence(judge.removed, judge.added)
        self._narrowings = Narrowings(judge.removed, judge.added)
        self._edges = NewEdges(judge.removed, judge.added)
        self._entries = NewEntries(judge.before, judge.after)
        self._compared: dict[Instruction, Compared] = {}  # by the current trial, each the first time
        self._distances: list[int] = []
        self._replay = Replay(Random(seed))
        self._has_detours = has_same_branches(judge.before, judge.after)
        self._proposals: list[Trial] = []
        self._decisions = Decisions([*judge.removed, *judge.added])
        self._pioneers: list[tuple[Trial, list[int]]] = []  # the trials that reached something new
        self._trials = self._steps = self._passed = self._inputs = self._endless = self._detours = 0
        self._doubts: list[str] = []
        self._forced_doubts = 0  # of those, the mismatches on a forced path
        self.arrivals: dict[Instruction, Trial] = {}  # real inputs on which the original ends well and these run
        self._failure: MirError | None = None

    def run(self) -> Verdict:
        while self._should_go_on():
            if verdict := self._try(self._next_trial()):
                return verdict
        if self.evidence.untried() and not self._doubts and self._has_detours:
            self._take_detours()
        if self._endless and not (self._doubts or self.evidence.untried()):
            suspects = self._narrowings.suspects()
            for trial in self._narrowings.long_trials():
                if verdict := self._try(trial._replace(is_long=True)):
                    return verdict
            if inst := self._narrowings.still_copying(suspects):
                self._doubts.append(f"no run was long enough for {inst.opcode} on line {inst.line} to change its count")
        return self._conclusion()

    def dig(self) -> Verdict | None:
        """Many more inputs for an edited number, whose effect may be rare. Only a difference counts."""
        judge, steps = self._judge, 0
        edited = edited_numbers(judge.removed, judge.added)
        has_other_doubts = len(self._doubts) > self._forced_doubts
        if judge.before.machine.wave_size or has_other_doubts or not (edited and self._source.registers):
            return None
        approach = Approach([inst.block for inst in edited], self._source, self._random)
        factor = _SUSPICION_FACTOR if self._forced_doubts else 1
        for _ in range(_DIGGING_TRIALS * factor if self._passed else 0):
            trial = keeping_promises(judge.before, approach.next_trial())
            old = judge.run_original(trial, approach.watch)
            if old.failure is None and approach.accept(trial):
                self.evidence.begin_trial()
                finding = judge.examine(trial, self.evidence.watch, old)
                self._note_arrivals(trial, finding)
                if finding.differences:
                    return difference(judge, trial, finding)
            if (steps := steps + _cost(old.run)) > _DIGGING_STEPS * factor:
                break
        return None

    def _take_detours(self) -> None:
        """To each block with untried code, and then to each changed condition that has gone only one way."""
        attempts: Counter[int] = Counter()
        budget = self._steps + _DETOUR_STEPS
        while self._steps < budget and not self._doubts:
            goals = dict.fromkeys(inst.block.number for inst in self.evidence.untried())
            phis = (inst for inst in self.evidence.untried() if inst.is_phi)
            goals |= dict.fromkeys(block.number for phi in phis for _, block in phi.incoming)
            readers = [reader for inst in self.evidence.untried() for reader in later_readers(inst)]
            goals |= dict.fromkeys(reader.block.number for reader in readers)
            one_sided = self._decisions.one_sided()
            goal = min([*reversed(goals), *one_sided], key=attempts.__getitem__, default=None)
            if goal is None or attempts[goal] >= _DETOURS_TO_BLOCK:
                break
            attempts[goal] += 1
            trial = self._source.fresh()._replace(goal=goal)
            self._try(trial)
            if goal in one_sided:
                self._turn(trial, goal)
            elif choosers := [reader for reader in readers if reader.block.number == goal]:
                self._choose_otherwise(trial, self._random.choice(choosers))
        # One run may agree by chance, as when its inputs are all equal.
        for goal in [*attempts] * _CONFIRMATIONS:
            if self._doubts or self.evidence.untried() or self._steps > budget + _DETOUR_STEPS // 2:
                break
            self._try(self._source.plain()._replace(goal=goal))

    def _choose_otherwise(self, trial: Trial, reader: Instruction) -> None:
        """Tries to make a select or a minimum take its other operand."""
        seen = deciding_comparison(reader, self._compared)
        for _ in range(2):
            other = seen and planted(trial, seen, self._judge.after, self._random)
            if other and all(map(self._judge.before.registers.definition, other.planted)):
                self._try(other)

    def _turn(self, trial: Trial, goal: int) -> None:
        """Tries to make the condition of that block go the other way."""
        seen = [each for inst, each in self._compared.items() if inst.block.function is self._judge.before]
        seen = [each for each in seen if each.inst.block.number == goal][-1:] or seen[-1:]
        branches = self._judge.before.block(goal).terminators
        seen = [each for inst in branches if (each := deciding_comparison(inst, self._compared))][:1] or seen
        for each in seen:
            replays = Replay(self._random).proposals(trial, [each])
            for other in chain(replays, (planted(trial, each, self._judge.after, self._random) for _ in range(3))):
                if other and goal in self._decisions.one_sided():
                    self._try(other)

    def _try(self, trial: Trial) -> Verdict | None:
        trial = keeping_promises(self._judge.before, trial)
        self._distances, self._compared = [], {}
        self.evidence.begin_trial()
        self._narrowings.begin_trial(trial)
        self._edges.begin_trial()
        self._entries.begin_trial(trial)
        finding = self._judge.examine(trial, self._watch)
        if finding.differences and trial.is_real:
            return difference(self._judge, trial, finding)
        if trial.planted and (finding.differences or finding.doubt):  # the new function may know better
            finding = Finding(finding.old)
        elif finding.differences:
            finding = finding._replace(doubt=f"no input reached bb.{trial.goal}, and a run that was led there differs")
        self._note_arrivals(trial, finding)
        self._record(trial, finding)
        return None

    def _note_arrivals(self, trial: Trial, finding: Finding) -> None:
        if trial.is_real and finding.new and not finding.old.run.control & MADE_UP:
            self.arrivals.update(dict.fromkeys(self.evidence.visited - self.arrivals.keys(), trial))

    def trial_reaching(self, inst: Instruction) -> Trial | None:
        """One on which both functions ended well, and an instruction of the new one ran."""
        for trial, _ in self._pioneers:
            self.evidence.begin_trial()
            self._judge.examine(trial, self.evidence.watch)
            if inst in self.evidence.visited:
                return trial
        return None

    def _effort(self) -> Effort:
        if not self._judge.before.machine.wave_size:
            return _SCALAR_EFFORT
        has_scalars = any(register.lanes == 1 for register in self._source.registers)
        return _WAVE_EFFORT_WITH_SCALARS if has_scalars else _WAVE_EFFORT

    def _should_go_on(self) -> bool:
        effort = self._effort()
        is_open = self.evidence.untried() or self._is_way_open()
        factor = _STEERING_FACTOR if is_open or self._passed < effort.least_trials else 1
        if self._has_detours and self._steps > effort.steps * _BEFORE_DETOURS and self._passed >= effort.least_trials:
            return self._is_way_open() and self._steps < effort.steps * factor
        is_stuck = isinstance(self._failure, NoSemanticsError) and not self._passed
        is_hopeless = len(self._doubts) >= max(_MOST_DOUBTS, self._passed)
        if (is_hopeless or is_stuck) and self._trials >= effort.least_trials:
            return False
        if self._trials < effort.least_trials * factor:
            return self._steps < effort.most_steps
        return self._trials < effort.most_trials * factor and self._steps < effort.steps * factor

    def has_untaken_entries(self) -> bool:
        return bool(self._entries.untaken)

    def _is_way_open(self) -> bool:
        return bool(self._edges.untaken() or self._entries.untaken)

    def _next_trial(self) -> Trial:
        self._trials += 1
        if self._entries.untaken and self._trials % 4 and (aimed := self._entries.aim(self._random)):
            return aimed
        if self._proposals and self._trials % 3:
            return self._proposals.pop()
        is_steering = self._trials > self._effort().least_trials and self._trials % 2
        if is_steering and self._pioneers:
            return self._source.near(*self._random.choice(self._pioneers + self._pioneers[-1:] * len(self._pioneers)))
        return self._source.fresh(small=self._random.randrange(self._endless + 1) > 0 or self._endless > self._passed)

    def _watch(self, run: ModelledRun, inst: Instruction) -> None:
        self.evidence.watch(run, inst)
        self._narrowings.watch(run, inst)
        self._edges.watch(inst)
        self._entries.watch(run, inst)
        is_wanted = len(self._distances) < _MOST_DISTANCES or not (run.wave_size or inst in self._compared)
        if is_wanted and compares(inst) and (seen := compared(run, inst)):
            self._distances.append(seen.distance)
            self._compared.setdefault(inst, seen)

    def _record(self, trial: Trial, finding: Finding) -> None:
        run = finding.old.run
        self._steps += _cost(run) + (_cost(finding.new.run) if finding.new else 0) + 1
        if finding.new is None:
            self._endless += isinstance(finding.old.failure, StepLimitError)
            if self._endless == self._trials == (_SLOW_STARTS if self._source.registers else 1) and not run.wave_size:
                self._judge.be_patient()
                self._steps = 0
            if not isinstance(self._failure, NoSemanticsError):
                self._failure = finding.old.failure or self._failure
        elif finding.doubt:
            self._doubts.append(finding.doubt)
            self._forced_doubts += not trial.is_real
        else:
            self._passed += 1
            self._edges.accept()
            self._entries.accept()
            self._decisions.accept(run)
            self._inputs += sum(run.entry_lanes.lanes) * trial.is_real
            self._detours += not trial.is_real
            if trial.is_real and not run.wave_size:
                self._proposals += self._replay.proposals(trial, list(self._compared.values()))
            assert finding.comparison is not None
            if self.evidence.accept(finding.comparison, [run, finding.new.run]) and trial.is_real:
                self._pioneers.append((trial, self._distances))

    def _conclusion(self) -> Verdict:
        untried = self.evidence.untried()
        tested = f"no difference on {self._inputs:,} inputs"
        tested += f" and {self._detours:,} forced paths" if self._detours else ""
        if self._doubts:
            reason = self._doubts[0]
        elif self._failure and (not self._passed or (isinstance(self._failure, NoSemanticsError) and untried)):
            reason = f"line {self._failure.line}: {self._failure.message}"
        elif untried:
            inst = untried[0]
            side = "new" if inst.block.function is self._judge.after else "original"
            place = f"the change at {inst.opcode} in bb.{inst.block.number} of the {side} function"
            what = f"on none did {place} reach a result" if self.evidence.has_reached(inst) else f"none reached {place}"
            reason = f"{tested}, but {what}"
        elif branch := self._edges.untaken():
            reason = f"{tested}, but none took {branch.opcode} in bb.{branch.block.number} to its new target"
        elif self._entries.untaken:
            table, index = min(self._entries.untaken)
            reason = f"{tested}, but %jump-table.{table} leads to other blocks, and none took its entry {index}"
        elif blocks := self._decisions.one_sided():
            reason = f"{tested}, but the changed condition of bb.{blocks[0]} always went the same way"
        elif not self.evidence.saw_something:
            reason = "no run of the original gave a result, stored or had an effect"
        elif self._judge.lost_volatility:
            reason = f"{tested}, but a library call has replaced a volatile block move"
        else:
            return Verdict("tested", tested)
        return Verdict("unchecked", reason)


def _cost(run: ModelledRun) -> int:
    """In steps. On a CPU, calls and block moves take much longer than other instructions."""
    if run.wave_size:
        return run.steps
    moved = sum(access.size for access in run.journal.accesses)
    return run.steps + _CALL_COST * len(run.published) + moved // _BYTES_PER_STEP


def difference(judge: Judge, trial: Trial, finding: Finding) -> Verdict:
    """The verdict for a trial that differs, with the plainest inputs that still do."""
    for simplify in () if trial.is_long else (_one_lane, _all_lanes, _default_seed):
        simpler = keeping_promises(judge.before, simplify(trial, finding))
        if simpler != trial and (again := judge.examine(simpler)).differences:
            trial, finding = simpler, again
    assert finding.differences and finding.new
    inputs = trial.spelt_inputs()
    words = ["--function", judge.before.name]
    for name, numbers in trial.inputs.items():
        words += ["--set", f"{name[1:]}={','.join(map(str, numbers))}"]
    words += ["--seed", str(trial.seed)] if trial.seed else []
    words += ["--choice", str(trial.choice)] if trial.choice != DEFAULT_CHOICE else []
    runs = finding.old.run, finding.new.run  # a plain `run` gives globals their initializers
    words += ["--model"] if any(run.used_model or run.constants.skips_initializer for run in runs) else []
    if isinstance(finding.new.failure, StepLimitError):
        words += ["--steps", str(finding.new.run.steps - 1)]
    detail = describe(*next(iter(finding.differences.items())))
    if trial.memory or trial.answers or (judge.offsets and finding.old.run.stack.escaped):
        return Verdict("differs", detail, inputs)  # `run` cannot be given those
    if finding.liberty:
        return Verdict("differs", f"{detail}, {finding.liberty}", inputs)
    return Verdict("differs", detail, inputs, tuple(words))


def _one_lane(trial: Trial, finding: Finding) -> Trial:
    lane = max(next(iter(finding.differences or {}))[1], 0)
    return trial._replace(inputs={name: [numbers[lane % len(numbers)]] for name, numbers in trial.inputs.items()})


def _all_lanes(trial: Trial, finding: Finding) -> Trial:
    mask = finding.old.run.semantics.lanes.whole_mask
    return trial._replace(inputs={name: numbers for name, numbers in trial.inputs.items() if name != mask})


def _default_seed(trial: Trial, finding: Finding) -> Trial:
    return Trial(trial.inputs)
