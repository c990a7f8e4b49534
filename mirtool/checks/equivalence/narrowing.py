"""Guards against the blind spot of short runs: a count that never gets large.

Where long runs are cut off, a counter stays small, and an instruction that narrows it looks like a copy. So a narrowing
that came or went, and has only ever copied small numbers, is not tried until one long run has made its number large.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from mirtool.ir import Instruction
from mirtool.semantics.value import signed

from .inputs import Trial
from .model import ModelledRun

_SMALL = range(9, 1 << 14)  # what a short run can count to, and more than a few bits hold
_LARGE = (1 << 15) + (1 << 7) + 3
_MOST_LONG_TRIALS = 2
_MOVES = ("COPY", "PHI", "G_PHI", "G_FREEZE", "G_BITCAST", "G_ANYEXT", "G_ZEXT", "G_INTTOPTR", "G_PTRTOINT")


class Narrowings:
    def __init__(self, removed: Sequence[Instruction], added: Sequence[Instruction]) -> None:
        counts = [Counter(inst.opcode for inst in side) for side in (removed, added)]
        self._largest = {
            inst: 0
            for inst in (*removed, *added)
            if counts[0][inst.opcode] != counts[1][inst.opcode]
            and inst.info.def_count == 1
            and not (inst.opcode in _MOVES or inst.info.is_move_register or inst.info.is_select or inst.info.may_load)
        }
        self._trial = Trial({})
        self._trials: dict[Instruction, Trial] = {}  # on which each saw its largest number

    def begin_trial(self, trial: Trial) -> None:
        self._trial = trial

    def watch(self, run: ModelledRun, inst: Instruction) -> None:
        if inst not in self._largest:
            return
        result = run.whole(inst.reg(0).as_use())
        sources = [
            run.whole(reg) for reg in inst.uses if not (reg.implicit or reg.undef or reg.name == inst.reg(0).name)
        ]
        lanes = [lane for lane, is_on in enumerate(run.active().lanes) if is_on]
        numbers = [signed(result.lane(lane), result.bits) for lane in lanes]
        if len(sources) > 2 or not any(
            numbers == [signed(each.lane(lane), each.bits) for lane in lanes] for each in sources
        ):
            del self._largest[inst]
        elif (size := max(map(abs, numbers), default=0)) > self._largest[inst]:
            self._largest[inst], self._trials[inst] = size, self._trial

    def suspects(self) -> dict[Instruction, int]:
        return {inst: size for inst, size in self._largest.items() if size in _SMALL}

    def long_trials(self) -> Iterator[Trial]:
        """Each makes large the input that is nearest to the number that a suspect saw."""
        for inst, size in list(self.suspects().items())[:_MOST_LONG_TRIALS]:
            trial = self._trials[inst]
            if trial.inputs:
                name = min(trial.inputs, key=lambda name: min(abs(number - size) for number in trial.inputs[name]))
                yield trial._replace(inputs={**trial.inputs, name: [_LARGE]})

    def still_copying(self, earlier: dict[Instruction, int]) -> Instruction | None:
        """One whose number the long runs showed to be a count, and that has still changed nothing."""
        return next((inst for inst, size in earlier.items() if self._largest.get(inst, 0) > size), None)
