"""Keeps count of whether the runs so far have really tried each changed instruction.

That a changed instruction ran says little: its result may go nowhere. So each one puts a mark of its own on its
results, the marks flow with the values, and the instruction counts as tried once its mark has arrived at something
that was compared, or at a branch of a run that showed something. One whose results nothing can read need only run.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from mirtool.analysis.control_flow import BlockOrder
from mirtool.checks.duties import left_defined
from mirtool.ir import Block, Function, Instruction, Reg

from .model import ModelledRun
from .recording import MADE_UP
from .refinement import Comparison

_BLOCK_MOVES = ("G_MEM", "G_BZERO")
_UNDEFINED = ("IMPLICIT_DEF", "G_IMPLICIT_DEF", "KILL", "BUNDLE")


class Evidence:
    def __init__(self, removed: Sequence[Instruction], added: Sequence[Instruction]) -> None:
        self._changed = [*added, *removed]
        self._removed = set(removed)
        needed = [inst for inst in self._changed if inst in inst.block.function.analysis(_used_results)]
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


def _used_results(function: Function) -> set[Instruction]:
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
