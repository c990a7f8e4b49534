"""Runs both functions on one trial, and decides whether a mismatch is a real difference."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cached_property, partial
from random import Random
from typing import NamedTuple

from mirtool.ir import Function, Instruction
from mirtool.semantics.interpreter import NoSemanticsError, StepLimitError, UndefinedBehaviourError
from mirtool.semantics.memory import Place

from . import float_liberties
from .changes import changed_instructions, lowered_address, moves_objects, volatile_blocks_now_calls
from .inputs import Trial, constants_of
from .model import ALWAYS_ZERO, ModelledRun, Variation
from .refinement import ENDING, TRACE, Mismatch, Outcome, Spot, mismatches, without_variation

Watch = Callable[[ModelledRun, Instruction], None]
Mismatches = dict[Spot, Mismatch]

_STEP_LIMIT = 8_000
_GPU_STEP_LIMIT = 4_000
_SLOWDOWN_LIMIT = 20  # a function that takes this many times the original's steps, and more, counts as endless
_OTHER_CHOICES = (0, 1, *range(3, 9))
_GUESSED_CHOICES = range(9, 33)
_FLOAT_VARIATIONS = 10
_SALTS = (*range(1, 21), ALWAYS_ZERO)


class Finding(NamedTuple):
    """`old` alone is set if the original did not end well, and so the trial says nothing."""

    old: Outcome
    new: Outcome | None = None
    differences: Mismatches | None = None
    doubt: str = ""  # why a mismatch may be no difference


def run_trial(
    function: Function,
    trial: Trial,
    limit: int,
    watch: Watch | None = None,
    variation: Variation | None = None,
    taken_as_plain: Collection[Instruction] = (),
) -> Outcome:
    run = ModelledRun(function, *trial)
    run.variation = variation or run.variation
    run.taken_as_plain = taken_as_plain
    try:
        run.run(limit, watch and partial(watch, run))
    except (NoSemanticsError, StepLimitError, UndefinedBehaviourError) as failure:
        return Outcome(run, failure)
    return Outcome(run)


class Judge:
    def __init__(self, before: Function, after: Function) -> None:
        self.before, self.after = before, after
        self.removed = changed_instructions(before, after)
        self.added = changed_instructions(after, before)
        self.lost_volatility = volatile_blocks_now_calls(self.removed, self.added)
        self._run = partial(run_trial, taken_as_plain=self.lost_volatility)
        size = sum(1 for _ in before.instructions())
        self._limit = (_GPU_STEP_LIMIT if before.machine.wave_size else _STEP_LIMIT) + 2 * size

    @cached_property
    def constants(self) -> list[int]:
        """Those of the changed code are listed twice, to be drawn more often."""
        everywhere = constants_of([*self.before.instructions(), *self.after.instructions()])
        return everywhere + constants_of(self.removed + self.added)

    def examine(self, trial: Trial, watch: Watch | None = None) -> Finding:
        old = self._run(self.before, trial, self._limit, watch)
        if old.failure is not None:
            return Finding(old)
        new = self._run(self.after, trial, self._limit + _SLOWDOWN_LIMIT * old.run.steps, watch)
        if isinstance(new.failure, NoSemanticsError):
            return Finding(new)
        found = self._beyond_arbitrary(trial, old.run, mismatches(old.run, new))
        excuses = (self._beyond_nan, self._beyond_fast_math, self._beyond_unknowns, self._beyond_layout)
        for excuse in excuses if found else ():
            found, doubt = excuse(trial, old.run, new, found)
            if not found:
                return Finding(old, new, doubt=doubt)
        return Finding(old, new, found)

    def _unvarying(self, old: ModelledRun, found: Mismatches, other: Outcome) -> Mismatches:
        return without_variation(found, mismatches(old, other))

    def _beyond_arbitrary(self, trial: Trial, old: ModelledRun, found: Mismatches) -> Mismatches:
        if not (found and old.used_arbitrary):
            return found
        for choice in (*_OTHER_CHOICES, *_GUESSED_CHOICES):
            # An arbitrary value may have been taken to equal whatever it is compared with.
            variation = Variation(self._guesses(trial, choice, found)) if choice in _GUESSED_CHOICES else None
            other = self._run(self.before, trial._replace(choice=choice), self._limit, variation=variation)
            if not (found := self._unvarying(old, found, other)):
                break
        return found

    def _guesses(self, trial: Trial, choice: int, found: Mismatches) -> list[int]:
        lane = max(next(iter(found))[1], 0)
        known = [numbers[lane % len(numbers)] for numbers in trial.inputs.values()] + [1, *self.constants]
        known = list(dict.fromkeys(known))
        turn = choice - _GUESSED_CHOICES.start
        return [known[turn]] if turn < len(known) <= len(_GUESSED_CHOICES) else known

    def _beyond_floats(
        self, trial: Trial, old: ModelledRun, found: Mismatches, vary: Callable[..., None]
    ) -> Mismatches:
        for seed in range(_FLOAT_VARIATIONS if float_liberties.computes_floats(self.before) else 0):
            other = self._run(self.before, trial, self._limit, partial(vary, random=Random(seed)))
            if not (found := self._unvarying(old, found, other)):
                break
        return found

    def _beyond_nan(self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches) -> tuple[Mismatches, str]:
        left = self._beyond_floats(trial, old, found, float_liberties.vary_nan)
        return left, "the results differ only where they depend on the sign or the payload of a NaN"

    def _beyond_fast_math(
        self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches
    ) -> tuple[Mismatches, str]:
        inexact = float_liberties.inexact_instructions(self.removed, self.added)
        left = self._beyond_floats(trial, old, found, partial(float_liberties.vary_fast_math, inexact=inexact))
        return left, "the results differ only where fast-math flags may allow it"

    def _beyond_unknowns(
        self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches
    ) -> tuple[Mismatches, str]:
        """A mismatch stands only if it stays just as it is, whatever the suspect functions compute."""
        suspects = self._suspects(old, new.run)
        opcodes = sorted({name.split()[0] for name in suspects})
        doubt = f"the difference depends on what {', '.join(opcodes[:3])} would compute, which is not known"
        effects = {effect.name for effect in old.effects + new.run.effects}
        if effects & suspects:
            return {}, doubt
        for salt in _SALTS if suspects else ():
            variation = Variation(salted=suspects, salt=salt)
            first, second = (
                self._run(function, trial, self._limit, variation=variation) for function in (self.before, self.after)
            )
            again = {} if first.failure else mismatches(first.run, second)
            if _addresses(first.run) != _addresses(old) or _addresses(second.run) != _addresses(new.run):
                return {}, doubt  # any store may have been meant for any place
            found = {spot: mismatch for spot, mismatch in found.items() if _is_same(spot, mismatch, again.get(spot))}
            if not found:
                break
        return found, doubt

    def _suspects(self, old: ModelledRun, new: ModelledRun) -> set[str]:
        """The unknown functions that one side lacks, and those that a rewrite may have used an identity of."""
        if self._swaps_known_operation(old, new):
            return set()
        suspects = old.unknown_names ^ new.unknown_names
        removed = [old.stood_in[inst] for inst in self.removed if inst in old.stood_in]
        added = [new.stood_in[inst] for inst in self.added if inst in new.stood_in]
        if removed != added or len(removed) > 1:
            suspects.update(removed, added)
        if len(self.removed) > 1:  # an access may have moved past one that it is known not to overlap
            suspects.update(name for inst, name in old.stood_in.items() if inst.info.may_load or inst.info.may_store)
        return suspects

    def _swaps_known_operation(self, old: ModelledRun, new: ModelledRun) -> bool:
        """Whether one operation of the target took another's place. An approximate one is still no other operation."""
        if len(self.removed) != 1 or len(self.added) != 1:
            return False
        first, second = self.removed[0], self.added[0]
        if first in old.stood_in or second in new.stood_in or first.info.is_generic or second.info.is_generic:
            return False
        return first.operands == second.operands and first.opcode.split("_")[:2] != second.opcode.split("_")[:2]

    def _beyond_layout(self, trial: Trial, old: ModelledRun, new: Outcome, found: Mismatches) -> tuple[Mismatches, str]:
        if old.stack.escaped and old.stack.escaped != new.run.stack.escaped and moves_objects(self.before, self.after):
            return {}, "a stack object whose address escapes has moved"
        doubt = lowered_address(self.before, self.after)
        return {} if doubt else found, f"the difference may come from the way in which {doubt} is addressed"


def _addresses(run: ModelledRun) -> list[set[Place]]:
    return [stores.places for stores in run.stores()]


def _is_same(spot: Spot, mismatch: Mismatch, other: Mismatch | None) -> bool:
    if other is None:
        return False
    return other.new == mismatch.new if spot in (ENDING, TRACE) else other[1:] == mismatch[1:]
