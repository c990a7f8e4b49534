"""Looks for a difference on many inputs, and steers them to the changed code."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from random import Random
from typing import NamedTuple, cast

from mirtool.errors import MirError
from mirtool.ir import Block, Imm, Instruction, Reg
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.interpreter import NoSemanticsError, StepLimitError
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import signed

from .inputs import DEFAULT_CHOICE, InputSource, Trial
from .judge import Finding, Judge
from .model import ModelledRun
from .refinement import describe
from .verdict import Verdict


class Effort(NamedTuple):
    """Counted in trials and steps, not in seconds, so that a verdict does not depend on the machine."""

    least_trials: int
    most_trials: int
    steps: int  # between those two bounds, trials go on until so many instructions have run
    most_steps: int  # long runs get fewer than the least trials


_SCALAR_EFFORT = Effort(24, 400, 15_000, 60_000)
_WAVE_EFFORT = Effort(10, 48, 2_000, 40_000)  # each trial is a wave of inputs
_WAVE_EFFORT_WITH_SCALARS = Effort(12, 100, 4_000, 40_000)
_STEERING_FACTOR = 5  # so much more is spent while some changed code has not been reached
_MOST_DOUBTS = 3
_MOST_DISTANCES = 64


class Search:
    def __init__(self, judge: Judge, seed: int) -> None:
        self._judge = judge
        self._random = Random(seed)
        self._source = InputSource(judge.before, judge.constants, seed)
        self._reached: set[Instruction] = set()
        self._visited: set[Instruction] = set()  # by the current trial
        self._distances: list[int] = []
        self._was_active = True
        self._pioneers: list[tuple[Trial, list[int]]] = []  # the trials that reached something new
        self._trials = self._steps = self._passed = self._inputs = self._endless = 0
        self._doubts: list[str] = []
        self._failure: MirError | None = None
        self._observed = False

    def run(self) -> Verdict:
        while self._should_go_on():
            trial = self._next_trial()
            self._visited, self._distances = set(), []
            finding = self._judge.examine(trial, self._watch)
            if finding.differences:
                return difference(self._judge, trial, finding)
            self._record(trial, finding)
        return self._conclusion()

    def _effort(self) -> Effort:
        if not self._judge.before.machine.wave_size:
            return _SCALAR_EFFORT
        has_scalars = any(register.lanes == 1 for register in self._source.registers)
        return _WAVE_EFFORT_WITH_SCALARS if has_scalars else _WAVE_EFFORT

    def _should_go_on(self) -> bool:
        effort = self._effort()
        factor = _STEERING_FACTOR if self._missed() or self._passed < effort.least_trials else 1
        is_stuck = isinstance(self._failure, NoSemanticsError) and not self._passed
        if len(self._doubts) >= _MOST_DOUBTS or (is_stuck and self._trials >= effort.least_trials):
            return False
        if self._trials < effort.least_trials * factor:
            return self._steps < effort.most_steps
        return self._trials < effort.most_trials * factor and self._steps < effort.steps * factor

    def _next_trial(self) -> Trial:
        self._trials += 1
        is_steering = self._trials > self._effort().least_trials and self._trials % 2
        if is_steering and self._pioneers:
            return self._source.near(*self._random.choice(self._pioneers + self._pioneers[-1:] * len(self._pioneers)))
        return self._source.fresh(small=self._random.randrange(self._endless + 1) > 0 or self._endless > self._passed)

    def _watch(self, run: ModelledRun, inst: Instruction) -> None:
        is_active = any(run.active().lanes)
        if is_active or self._was_active or inst.info.is_branch:  # the jump out of a loop never has lanes
            self._visited.add(inst)
        self._was_active = is_active
        if (inst.info.is_compare or inst.opcode == "G_ICMP") and len(self._distances) < _MOST_DISTANCES:
            self._note_distance(run, inst)

    def _note_distance(self, run: ModelledRun, inst: Instruction) -> None:
        sides = [each for each in inst.explicit_operands[inst.info.def_count :] if isinstance(each, Reg | Imm)]
        registers = [side for side in sides if isinstance(side, Reg)]
        if len(sides) == 2 and registers and not any(reg.undef for reg in registers):
            with suppress(UnsupportedError):
                bits = min(map(run.width, registers))
                first, second = (cast(Concrete, run.read(side, bits)).lanes[0] for side in sides)
                self._distances.append(signed((first - second) % (1 << bits), bits))

    def _record(self, trial: Trial, finding: Finding) -> None:
        run = finding.old.run
        self._steps += run.steps + (finding.new.run.steps if finding.new else 0) + 1
        if finding.new is None:
            self._endless += isinstance(finding.old.failure, StepLimitError)
            if not isinstance(self._failure, NoSemanticsError):
                self._failure = finding.old.failure
        elif finding.doubt:
            self._doubts.append(finding.doubt)
        else:
            self._passed += 1
            self._inputs += sum(run.entry_lanes.lanes)
            self._observed |= _shows_something(run)
            if not self._visited <= self._reached:
                self._reached |= self._visited
                self._pioneers.append((trial, self._distances))

    def _missed(self) -> list[Instruction]:
        has_left = cache(self._has_left)
        return [
            inst
            for inst in self._judge.added + self._judge.removed
            if inst not in self._reached or (inst.is_phi and not all(has_left(block) for _, block in inst.incoming))
        ]

    def _has_left(self, block: Block) -> bool:
        return all(inst.is_debug for inst in block) or any(inst in self._reached for inst in block)

    def _conclusion(self) -> Verdict:
        missed = self._missed()
        if self._doubts:
            reason = self._doubts[0]
        elif self._failure and (not self._passed or (isinstance(self._failure, NoSemanticsError) and missed)):
            reason = f"line {self._failure.line}: {self._failure.message}"
        elif missed:
            side = "new" if missed[0].block.function is self._judge.after else "original"
            place = f"{missed[0].opcode} in bb.{missed[0].block.number} of the {side} function"
            reason = f"no difference on {self._inputs:,} inputs, but none reached the change at {place}"
        elif not self._observed:
            reason = "no run of the original returned, stored or had an effect"
        elif self._judge.lost_volatility:
            reason = f"no difference on {self._inputs:,} inputs, but a library call has replaced a volatile block move"
        else:
            return Verdict("tested", f"no difference on {self._inputs:,} inputs")
        return Verdict("unchecked", reason)


def _shows_something(run: ModelledRun) -> bool:
    if run.effects or run.stores()[-1].places:
        return True
    results = [value for _, value in run.returned or ()]
    return run.returned is not None and (not results or any(set(value.numbers()) != {None} for value in results))


def difference(judge: Judge, trial: Trial, finding: Finding) -> Verdict:
    """The verdict for a trial that differs, with the plainest inputs that still do."""
    for simplify in (_one_lane, _all_lanes, _default_seed):
        simpler = simplify(trial, finding)
        if simpler != trial and (again := judge.examine(simpler)).differences:
            trial, finding = simpler, again
    assert finding.differences and finding.new
    inputs = {name[1:]: list(numbers) if len(numbers) > 1 else numbers[0] for name, numbers in trial.inputs.items()}
    words = ["--function", judge.before.name]
    for name, numbers in trial.inputs.items():
        words += ["--set", f"{name[1:]}={','.join(map(str, numbers))}"]
    words += ["--seed", str(trial.seed)] if trial.seed else []
    words += ["--choice", str(trial.choice)] if trial.choice != DEFAULT_CHOICE else []
    words += ["--model"] if finding.old.run.used_model or finding.new.run.used_model else []
    if isinstance(finding.new.failure, StepLimitError):
        words += ["--steps", str(finding.new.run.steps - 1)]
    return Verdict("differs", describe(*next(iter(finding.differences.items()))), inputs, tuple(words))


def _one_lane(trial: Trial, finding: Finding) -> Trial:
    lane = max(next(iter(finding.differences or {}))[1], 0)
    return trial._replace(inputs={name: [numbers[lane % len(numbers)]] for name, numbers in trial.inputs.items()})


def _all_lanes(trial: Trial, finding: Finding) -> Trial:
    return trial._replace(inputs={name: numbers for name, numbers in trial.inputs.items() if name != "$exec"})


def _default_seed(trial: Trial, finding: Finding) -> Trial:
    return Trial(trial.inputs)
