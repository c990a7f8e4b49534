"""Runs both functions on one trial, and decides whether a mismatch is a real difference."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from random import Random
from typing import NamedTuple

from mirtool.checks.duties import Duties
from mirtool.checks.rules import check_rules
from mirtool.execution.interpreter import NoSemanticsError, StepLimitError, UndefinedBehaviourError
from mirtool.ir import Block, Function, Instruction

from .changes import changed_instructions, invented_fast_math, lowered_address, moves_objects, volatile_blocks_now_calls
from .frames import borrowed_offsets, raised_alignments
from .inputs import Trial, constants_of
from .liberties import (
    Draw,
    beyond_undefined,
    computes_floats,
    inexact_instructions,
    may_flush,
    vary_fast_math,
    vary_nan,
    without_varying_bits,
)
from .model import ModelledRun
from .recording import Variation
from .refinement import LOOSE_POINTER, WHOLE_RUN, Comparison, Mismatches, Outcome
from .steering import Route

Watch = Callable[[ModelledRun, Instruction], None]

_STEP_LIMIT = 8_000
_GPU_STEP_LIMIT = 4_000
_SLOWDOWN_LIMIT = 20  # a function that takes this many times the original's steps, and more, counts as endless
_LONG_RUN = 30  # times the usual limit
_PATIENCE = 4
_FLOAT_VARIATIONS = 10


class Finding(NamedTuple):
    """`old` alone is set if the trial says nothing, as when the original did not end well."""

    old: Outcome
    new: Outcome | None = None
    comparison: Comparison | None = None
    differences: Mismatches | None = None
    doubt: str = ""  # why a mismatch may be no difference
    liberty: str = ""  # what a difference needs that `run` does not do


class Judge:
    def __init__(self, before: Function, after: Function) -> None:
        self.before, self.after = before, after
        self.removed = changed_instructions(before, after)
        self.added = changed_instructions(after, before)
        self.lost_volatility = volatile_blocks_now_calls(self.removed, self.added)
        self.offsets = borrowed_offsets(before, after)
        self._alignments = raised_alignments(before, after)
        self.duties = Duties(before, after)
        self._fences = _implied_fences(before, after)
        self._invented = invented_fast_math(before, after) & {"nsz"}
        size = sum(1 for _ in before.instructions())
        self._limit = (_GPU_STEP_LIMIT if before.machine.wave_size else _STEP_LIMIT) + 2 * size

    @cached_property
    def constants(self) -> list[int]:
        """Those of the changed code are listed twice, to be drawn more often."""
        everywhere = constants_of([*self.before.instructions(), *self.after.instructions()])
        return everywhere + constants_of(self.removed + self.added)

    def be_patient(self) -> None:
        """For a function that is slow whatever its inputs, such as a `main` with a loop of its own."""
        self._limit *= _PATIENCE

    def _run(
        self,
        trial: Trial,
        watch: Watch | None = None,
        variation: Variation | None = None,
        old: ModelledRun | None = None,
    ) -> Outcome:
        """The original; or, given its run, the rewritten function."""
        function, offsets = (self.after, None) if old else (self.before, self.offsets)
        run = ModelledRun(
            function, trial.inputs, trial.seed, trial.choice, original=old, offsets=offsets, alignments=self._alignments
        )
        run.give_memory(trial.memory)
        run.answers, run.planted, run.follows_path = trial.answers, trial.planted, trial.goal is not None
        if trial.goal is not None and old is None:
            run.route = Route(function, trial.goal, trial.seed)
        if trial.planted:
            watch = partial(_watch_and_plant, watch)
        run.variation = variation or run.variation
        run.taken_as_plain = self.lost_volatility
        run.implied_fences = self._fences if old else {}
        limit = self._limit * (_LONG_RUN if trial.is_long else 1) + (_SLOWDOWN_LIMIT * old.steps if old else 0)
        try:
            run.run(limit, watch and partial(watch, run))
        except (NoSemanticsError, StepLimitError, UndefinedBehaviourError) as failure:
            return Outcome(run, failure)
        return Outcome(run)

    def run_original(self, trial: Trial, watch: Watch | None = None) -> Outcome:
        return self._run(trial, watch)

    def examine(self, trial: Trial, watch: Watch | None = None, old: Outcome | None = None) -> Finding:
        """`old` is the original's outcome, if it has been run already."""
        old = old or self._run(trial, watch)
        if old.failure is not None:
            return Finding(old)
        new = self._run(trial, watch, old=old.run)
        if isinstance(new.failure, NoSemanticsError):
            return Finding(new)
        comparison = Comparison(old.run, new, self.duties)
        finding = self._weigh(trial, Finding(old, new, comparison))
        if self._invented and not (finding.differences or finding.doubt or finding.new is None):
            return self._with_new_liberties(trial, finding)
        return finding

    def _weigh(self, trial: Trial, finding: Finding) -> Finding:
        assert finding.new is not None and finding.comparison is not None
        old, new, found = finding.old.run, finding.new, finding.comparison.found
        if not found:
            return finding
        if all(mismatch.doubt == LOOSE_POINTER for mismatch in found.values()):
            return finding._replace(doubt=LOOSE_POINTER)
        if old.journal.may_break_alias_promise():
            return Finding(finding.old)
        found = self._beyond_kept_subnormals(trial, new, self._beyond_undefined(trial, old, new, found))
        real = {spot: mismatch for spot, mismatch in found.items() if not (mismatch.is_made_up or mismatch.doubt)}
        if not real:
            doubts = (_unknown_opcodes(old, new.run) if each.is_made_up else each.doubt for each in found.values())
            return finding._replace(doubt=next(doubts, ""))
        for excuse in (self._beyond_nan, self._beyond_fast_math, self._beyond_layout):
            real, doubt = excuse(trial, old, new, real)
            if not real:
                return finding._replace(doubt=doubt)
        return finding._replace(differences=real)

    def _with_new_liberties(self, trial: Trial, finding: Finding) -> Finding:
        """A later pass may do all that the new flags allow."""
        vary = partial(vary_fast_math, random=Random(trial.seed), inexact=())
        new = self._run(trial, vary, old=finding.old.run)
        freed = self._weigh(trial, Finding(finding.old, new, Comparison(finding.old.run, new, self.duties)))
        return (
            freed._replace(liberty=f"as the new flag {', '.join(self._invented)} allows")
            if freed.differences
            else finding
        )

    # What the original leaves open

    def _beyond_undefined(self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches) -> Mismatches:
        if not old.used_arbitrary:
            return found
        if any(mismatch.is_made_up for mismatch in found.values()) and self._agree_on_undefined(trial):
            found = {spot: mismatch for spot, mismatch in found.items() if not mismatch.is_made_up}
            if not found:
                return found

        def rerun(draw: Draw) -> tuple[Mismatches, Mismatches] | None:
            other = self._run(trial, variation=Variation(draw))
            if other.failure is not None:
                return None
            still = Comparison(other.run, new, self.duties if new.run.follows(other.run) else None).found
            if not new.run.follows(other.run):
                still.update({spot: found[spot] for spot in WHOLE_RUN if spot in found})
            return Comparison(old, other, None).found, still

        lane = max(next(iter(found))[1], 0)
        guesses = [numbers[lane % len(numbers)] for numbers in trial.inputs.values()] + [1, *self.constants]
        return beyond_undefined(found, rerun, list(dict.fromkeys(guesses)))

    def _agree_on_undefined(self, trial: Trial) -> bool:
        """Whether the stand-ins get undefined bits in the same places on both sides, and the same bits elsewhere."""
        for choice in (0, 1):
            uniform = trial._replace(choice=choice)
            old = self._run(uniform)
            if old.failure or Comparison(old.run, self._run(uniform, old=old.run), self.duties).found:
                return False
        return True

    def _beyond_kept_subnormals(self, trial: Trial, new: Outcome, found: Mismatches) -> Mismatches:
        if not (found and may_flush(self.before)):
            return found
        other = self._run(trial, variation=Variation(keeps_subnormals=True))
        still = Comparison(other.run, new, None).found if other.failure is None else found
        return {spot: mismatch for spot, mismatch in found.items() if spot in still or spot in WHOLE_RUN}

    def _beyond_floats(
        self, trial: Trial, old: ModelledRun, found: Mismatches, vary: Callable[..., None]
    ) -> Mismatches:
        """The mismatches in bits that no such variation of the original touches."""
        for seed in range(_FLOAT_VARIATIONS if computes_floats(self.before) else 0):
            varying = Comparison(old, self._run(trial, partial(vary, random=Random(seed))), None).found
            if any(spot in varying for spot in WHOLE_RUN):
                return {}
            if not (found := without_varying_bits(found, varying)):
                break
        return found

    def _beyond_nan(self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches) -> tuple[Mismatches, str]:
        left = self._beyond_floats(trial, old, found, vary_nan)
        return left, "the results differ only where they depend on the sign or the payload of a NaN"

    def _beyond_fast_math(
        self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches
    ) -> tuple[Mismatches, str]:
        inexact = inexact_instructions(self.removed, self.added)
        left = self._beyond_floats(trial, old, found, partial(vary_fast_math, inexact=inexact))
        return left, "the results differ only where fast-math flags may allow it"

    def _beyond_layout(self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches) -> tuple[Mismatches, str]:
        starts = [{span.start for span in run.stack.escaped} for run in (old, new.run)]
        if old.stack.has_loose_pointer or (new.run.stack.has_loose_pointer and self.offsets is None):
            return {}, LOOSE_POINTER
        if self.offsets is None and old.stack.escaped and moves_objects(self.before, self.after):
            if starts[0] != starts[1]:
                return {}, "a stack object whose address escapes has moved"
            if old.stack.escaped & old.stack.mortal:
                return {}, "a stack object whose address escapes may share its place with another, outside its lifetime"
        doubt = lowered_address(self.before, self.after)
        return {} if doubt else found, f"the difference may come from the way in which {doubt} is addressed"


def _watch_and_plant(watch: Watch | None, run: ModelledRun, inst: Instruction) -> None:
    if watch:
        watch(run, inst)
    run.plant(inst)


def _implied_fences(before: Function, after: Function) -> dict[Instruction | Block, list[Instruction]]:
    """The fences that have become waits and cache operations, by what they stand ahead of: or by the block they end."""
    found: dict[Instruction | Block, list[Instruction]] = {}
    for fence, place in check_rules(before).legalized_fences(before, after).items():
        found.setdefault(place or after.block(fence.block.number), []).append(fence)
    return found


def _unknown_opcodes(old: ModelledRun, new: ModelledRun) -> str:
    names = (old.unknown_names ^ new.unknown_names) or old.unknown_names
    opcodes = sorted({name.split()[0] for name in names})
    return f"the runs differ, but that depends on what {', '.join(opcodes[:3])} would compute, which is not known"
