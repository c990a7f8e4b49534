"""Where a result may be read, beyond what dominance says: lanes that were off, and edges out of a block's middle."""

import re
from functools import cached_property

from mirtool.analysis.control_flow import Loops
from mirtool.ir import Block, Function, Instruction
from mirtool.targets.amdgpu.instructions import writes_exec
from mirtool.targets.amdgpu.lanes import EXEC, Lanes, reads_other_lanes
from mirtool.targets.amdgpu.legality import LANE_MASK_CLASS, SCALAR, register_files

_WHOLE_WAVE_INTRINSIC = re.compile(r"amdgcn\.(.*w[wq]m|set\.inactive|init\.|.*whole\.wave)")

Stretch = tuple[Block, int]
"""A run of instructions within which the active lanes stay the same."""


class Reach:
    """Knows the instructions that the function has when it is made."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._has_lanes = function.machine.arch == "amdgpu"
        self._stretch: dict[Instruction, Stretch] = {}
        self._in_some_lanes: set[Instruction] = set()  # more lanes join later in the block
        self._skippable: set[Instruction] = set()  # control may leave the block before them
        self._lanes_vary = False
        for block in function.blocks:
            self._survey(block)

    def confinement(self, inst: Instruction) -> Stretch | None:
        """The stretch outside which the same operands may give another result, if there is one."""
        if reads_other_lanes(inst):
            return self._stretch[inst]
        if not self._lanes_vary or not self._involves_lanes(inst):
            return None
        return None if self._is_per_thread(inst) and self._lanes_are_threads else self._stretch[inst]

    def reaches(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether `later` sees all of the result of `earlier`, which dominates it and has the same confinement."""
        if earlier.block is not later.block and earlier in self._skippable:
            return False
        if self._stretch[earlier] == self._stretch[later] or not (self._lanes_vary and self._involves_lanes(earlier)):
            return True
        if earlier in self._in_some_lanes:
            return False
        # A lane that has left a loop keeps its result, while the scalars that it came from move on.
        loops = self._function.analysis(Loops)
        loop = loops.innermost(earlier.block)
        return loop is None or loops.contains(loop, later.block)

    def has_same_lanes(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether every lane that runs `later` has run `earlier`, which dominates it, in this turn of each loop."""
        if earlier not in self._stretch or later not in self._stretch:
            return False
        if not self._lanes_vary or self._stretch[earlier] == self._stretch[later]:
            return True
        return self._lanes_are_threads and self.reaches(earlier, later)

    def _survey(self, block: Block) -> None:
        has_side_exit = any(successor.is_landing_pad for successor in block.successors)
        may_have_left = False
        number = 0
        waiting: list[Instruction] = []
        for inst in block:
            self._stretch[inst] = block, number
            if may_have_left:
                self._skippable.add(inst)
            may_have_left |= inst.opcode == "INLINEASM_BR" or (has_side_exit and inst.info.is_call)
            if self._has_lanes:
                changes_lanes = _may_change_lanes(inst)
                number += changes_lanes
                self._lanes_vary |= changes_lanes or inst.info.is_generic  # a generic branch may be divergent
                if _adds_lanes(inst):
                    self._in_some_lanes.update(waiting)
                    waiting.clear()
                waiting.append(inst)

    def _involves_lanes(self, inst: Instruction) -> bool:
        names = [register.name for register in (*inst.defs, *inst.uses)]
        if not EXEC.isdisjoint([*names, *inst.info.implicit_uses]):
            return True
        return any(name[0] == "%" and register_files(self._function, name) != SCALAR for name in names)

    def _is_per_thread(self, inst: Instruction) -> bool:
        """Whether each lane gets a result of its own. A lane mask is not one: it also tells which lanes were off."""
        if any(use.name in EXEC and not use.implicit for use in inst.uses):
            return False
        registers = self._function.registers
        for name in (written.name for written in inst.defs if written.is_virtual):
            if registers.classes[name] in (LANE_MASK_CLASS, "vcc") or register_files(self._function, name) == SCALAR:
                return False
        return True

    @cached_property
    def _lanes_are_threads(self) -> bool:
        """Whether every lane that runs a block has run the blocks that dominate it."""
        for inst in self._function.instructions():
            if _WHOLE_WAVE_INTRINSIC.search(_intrinsic(inst)):
                return False
            if inst.opcode == "SI_END_CF" and not _is_join(inst.block):
                return False
        return Lanes(self._function).are_threads


def _intrinsic(inst: Instruction) -> str:
    """The text of a generic intrinsic's name operand; empty for other instructions."""
    position = len(inst.defs)
    return str(inst.operands[position]) if "G_INTRINSIC" in inst.opcode and position < len(inst.operands) else ""


def _may_change_lanes(inst: Instruction) -> bool:
    info = inst.info
    if info.is_opaque or writes_exec(inst) or not EXEC.isdisjoint(info.implicit_defs):
        return True
    return info.is_call or inst.opcode.startswith("INLINEASM") or (info.is_generic and info.has_side_effects)


def _adds_lanes(inst: Instruction) -> bool:
    if inst.opcode in ("SI_END_CF", "SI_ELSE"):
        return True
    return any(name in _intrinsic(inst) for name in ("amdgcn.end.cf", "amdgcn.else"))


def _is_join(block: Block) -> bool:
    """Whether lanes that were switched off wait at this very block."""
    branches = (inst for source in block.predecessors for inst in source.terminators)
    return any(inst.opcode == "SI_LOOP" or (writes_exec(inst) and block in inst.targets) for inst in branches)
