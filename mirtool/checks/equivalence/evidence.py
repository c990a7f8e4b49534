"""Keeps count of whether the runs so far have really tried each changed instruction.

That a changed instruction ran says little: its result may go nowhere. So each one puts a mark of its own on its
results, the marks flow with the values, and the instruction counts as tried once its mark has arrived at something
that was compared, or at a branch of a run that showed something. One whose results nothing can read need only run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random

from mirtool.analysis.control_flow import BlockOrder
from mirtool.checks.duties import left_defined
from mirtool.ir import Block, Function, Instruction, JumpTableRef, Reg, without_target_flags
from mirtool.semantics.value import signed

from .inputs import Trial
from .model import ModelledRun
from .recording import MADE_UP
from .refinement import Comparison

_BLOCK_MOVES = ("G_MEM", "G_BZERO")
_UNDEFINED = ("IMPLICIT_DEF", "G_IMPLICIT_DEF", "KILL", "BUNDLE")
_SMALL = range(9, 1 << 14)  # what a short run can count to, and more than a few bits hold
_LARGE = (1 << 15) + (1 << 7) + 3
_MOST_LONG_TRIALS = 2
_MOVES = ("COPY", "PHI", "G_PHI", "G_FREEZE", "G_BITCAST", "G_ANYEXT", "G_ZEXT", "G_INTTOPTR", "G_PTRTOINT")


class Evidence:
    def __init__(self, removed: Sequence[Instruction], added: Sequence[Instruction]) -> None:
        self._changed = [*added, *removed]
        self._removed = set(removed)
        needed = [inst for inst in self._changed if inst in inst.block.function.analysis(used_results)]
        self._marks = {inst: MADE_UP << number for number, inst in enumerate(needed, 1)}
        self._arrived = 0
        self._reached: set[Instruction] = set()
        self._idle: set[Instruction] = set()
        self._busy: set[Instruction] = set()
        self.visited: set[Instruction] = set()  # by the current trial
        self._consumed = 0
        self._was_active = True
        self.saw_something = False

    def begin_trial(self) -> None:
        self.visited, self._consumed = set(), 0

    def watch(self, run: ModelledRun, inst: Instruction) -> None:
        is_active = any(run.active().lanes)
        if is_active or self._was_active or inst.info.is_branch:  # the jump out of a loop never has lanes
            self.visited.add(inst)
        self._was_active = is_active
        mark = self._marks.get(inst, 0)
        # A rewrite may know that an operand of the original never counts, as with the arm of a select.
        if mark and inst in self._removed and not inst.is_phi:
            mark |= _marks_read(run, inst) & ~MADE_UP
        for reg in inst.defs if mark else ():
            run.mark(reg, mark)
        # The meaning of these need not read all of their operands from the registers.
        info = inst.info
        is_sink = not (info.def_count or info.may_store or info.is_return) and (info.has_side_effects or not inst.defs)
        if is_sink or info.is_call or inst.opcode.startswith(_BLOCK_MOVES) or (info.is_generic and inst in run.busy):
            self._consumed |= _marks_read(run, inst)

    def accept(self, comparison: Comparison, runs: Sequence[ModelledRun]) -> bool:
        """Counts a trial that showed no difference. Whether it tried something new."""
        before = self._arrived, len(self._reached), len(self._busy)
        self._reached |= self.visited
        self._arrived |= comparison.compared
        self.saw_something |= comparison.saw_something
        for run in runs:
            self._idle |= run.idle
            self._busy |= run.busy
            self._arrived |= run.sunk | (run.control | self._consumed if comparison.saw_something else 0)
        return before != (self._arrived, len(self._reached), len(self._busy))

    def has_reached(self, inst: Instruction) -> bool:
        return inst in self._reached

    def untried(self) -> list[Instruction]:
        has_left = cache(self._has_left)
        return [
            inst
            for inst in self._changed
            if inst not in self._reached
            or self._marks.get(inst, 0) & ~self._arrived
            or (inst in self._idle and inst not in self._busy)
            or (inst.is_phi and not all(has_left(block) for _, block in inst.incoming))
        ]

    def _has_left(self, block: Block) -> bool:
        return all(inst.is_debug for inst in block) or any(inst in self._reached for inst in block)


def _marks_read(run: ModelledRun, inst: Instruction) -> int:
    marks = 0
    for reg in inst.uses:
        if not reg.undef and (reg.is_virtual or reg.is_physical):
            marks |= run.marks_of(reg.name)
    return marks


def used_results(function: Function) -> set[Instruction]:
    """The instructions with a result that something with an effect may read, directly or through others."""
    units = function.machine.registers.units

    def parts(reg: Reg) -> frozenset[object]:
        return units(reg.name) or frozenset([reg.name])

    at_end = {part for reg in function.analysis(left_defined) for part in parts(reg)}
    virtual: set[str] = set()
    live_in: dict[Block, set[object]] = {}
    used: set[Instruction] = set()
    size = -1
    while size != (size := len(virtual) + sum(map(len, live_in.values()))):
        for block in function.analysis(BlockOrder).postorder:
            live = (
                set().union(*(live_in.get(after, ()) for after in block.successors)) if block.successors else {*at_end}
            )
            for inst in reversed([inst for inst in block if not inst.is_debug]):
                defs = [reg for reg in inst.defs if not reg.dead]
                is_used = any(reg.name in virtual if reg.is_virtual else live & parts(reg) for reg in defs)
                info = inst.info
                has_effect = (
                    info.may_store or info.has_side_effects or info.is_call or info.is_terminator or not inst.defs
                )
                if (
                    is_used
                    and inst.opcode not in _UNDEFINED
                    and not (info.is_call or info.is_terminator or info.is_meta)
                ):
                    used.add(inst)
                live.difference_update(
                    *(parts(reg) for reg in inst.defs if reg.is_physical and inst.opcode != "BUNDLE")
                )
                for reg in inst.uses if is_used or has_effect else ():
                    if reg.is_virtual and not reg.undef:
                        virtual.add(reg.name)
                    elif reg.is_physical and not reg.undef:
                        live |= parts(reg)
            live_in[block] = live
    return used


# Follows the branches whose target has changed. That such a branch ran says nothing unless it was taken.


class NewEdges:
    def __init__(self, removed: Sequence[Instruction], added: Sequence[Instruction]) -> None:
        old = {(inst.block.number, inst.opcode): inst for inst in removed if inst.targets}
        self._untaken: dict[tuple[Block, Block], Instruction] = {}
        for inst in added:
            twin = old.get((inst.block.number, inst.opcode))
            if twin and _numbers(twin.block.function.blocks) == _numbers(inst.block.function.blocks):
                known = _numbers(twin.targets)
                self._untaken |= {(inst.block, landing(to)): inst for to in inst.targets if to.number not in known}
        self._taken: set[tuple[Block, Block]] = set()
        self._last: Instruction | None = None

    def begin_trial(self) -> None:
        self._taken, self._last = set(), None

    def watch(self, inst: Instruction) -> None:
        last, self._last = self._last, inst
        if self._untaken and last is not None and last.next is not inst:
            self._taken.add((last.block, inst.block))

    def accept(self) -> None:
        """Counts a trial that showed no difference."""
        for edge in self._taken:
            self._untaken.pop(edge, None)

    def untaken(self) -> Instruction | None:
        return next(iter(self._untaken.values()), None)


class NewEntries:
    """The changed entries of the jump tables that only G_BRJT uses. The new function must take each of them."""

    def __init__(self, before: Function, after: Function) -> None:
        self._after = after
        self.untaken: set[tuple[int, int]] = set()  # the table and the index
        for table in followed_tables(before, after):
            pairs = zip(before.jump_tables()[table], after.jump_tables()[table], strict=True)
            self.untaken |= {(table, index) for index, (old, new) in enumerate(pairs) if old != new}
        self._trial = Trial({})
        self._taken: list[tuple[int, int]] = []
        self._examples: dict[int, tuple[Trial, int]] = {}  # for each table, a trial and the index that it took

    def begin_trial(self, trial: Trial) -> None:
        self._trial, self._taken = trial, []

    def watch(self, run: ModelledRun, inst: Instruction) -> None:
        if self.untaken and run.function is self._after and inst.opcode == "G_BRJT":
            table = inst.operands[1]
            assert isinstance(table, JumpTableRef)
            self._taken.append((table.index, run.whole(inst.reg(2)).lanes[0]))

    def accept(self) -> None:
        self.untaken.difference_update(self._taken)
        for table, index in self._taken[:1]:
            self._examples[table] = self._trial, index

    def aim(self, random: Random) -> Trial | None:
        """An index is mostly an input less a constant."""
        table, wanted = min(self.untaken)
        trial, index = self._examples.get(table, (Trial({}), 0))
        if not (trial.inputs and trial.is_real):
            return None
        name = random.choice(list(trial.inputs))
        moved = [number + wanted - index for number in trial.inputs[name]]
        return trial._replace(inputs={**trial.inputs, name: moved}) if min(moved) >= 0 else None


def followed_tables(before: Function, after: Function) -> set[int]:
    """The jump tables of which runs tell the entry that they took."""
    old, new = before.jump_tables(), after.jump_tables()
    tables = {table for table in old if table in new and len(old[table]) == len(new[table])}
    used = set()
    for inst in after.instructions() if tables and not after.machine.wave_size else ():
        named = {each.index for each in map(without_target_flags, inst.operands) if isinstance(each, JumpTableRef)}
        if inst.opcode == "G_BRJT":
            used |= named
        elif inst.opcode != "G_JUMP_TABLE":
            tables -= named
    return tables & used


def redirected_setup(before: Function, after: Function) -> Instruction | None:
    """One that names another block for a later jump, as a hardware loop's setup does. No run follows that."""
    old = {(inst.block.number, inst.opcode, *_numbers(inst.targets)) for inst in _setups(before)}
    starts = {(inst.opcode, *_numbers(inst.targets)) for inst in _setups(before)}
    places = {(number, opcode) for number, opcode, *_ in old}
    for inst in _setups(after):
        place, targets = (inst.block.number, inst.opcode), _numbers(inst.targets)
        if (*place, *targets) not in old and (place in places or (inst.opcode, *targets) not in starts):
            return inst
    return None


def _setups(function: Function) -> list[Instruction]:
    return [inst for inst in function.instructions() if not (inst.info.is_terminator or inst.is_phi) and inst.targets]


def stray_branches(function: Function) -> list[Instruction]:
    """Those to a block that is no successor. `verify` allows that of a pseudo, but llc goes by both."""
    terminators = (inst for block in function.blocks for inst in block.terminators)
    return [inst for inst in terminators if not set(inst.targets) <= set(inst.block.successors)]


def _numbers(blocks: Sequence[Block]) -> set[int]:
    return {block.number for block in blocks}


def landing(block: Block) -> Block:
    """The block of the first instruction that runs."""
    while block.last is None and (following := block.function.block_after(block)):
        block = following
    return block


# Guards against the blind spot of short runs: a count that never gets large.
#
# Where long runs are cut off, a counter stays small, and an instruction that narrows it looks like a copy. So a
# narrowing that came or went, and has only ever copied small numbers, is not tried until one long run has made its
# number large.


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
