"""Where `cse` may reuse a result on AMDGPU. Dominance is not enough: a lane that was off has not computed it."""

import re
from functools import cached_property

from mirtool.analysis.control_flow import Loops
from mirtool.ir import Block, Function, Instruction
from mirtool.passes.cse import Reach, Sharing

from .instructions import EXEC_REGISTERS, INSTRUCTIONS, writes_exec
from .lanes import Lanes, reads_other_lanes
from .legality import LANE_MASK_CLASS, SCALAR, commuted, register_files

_WHOLE_WAVE_INTRINSIC = re.compile(r"amdgcn\.(.*w[wq]m|set\.inactive|init\.|.*whole\.wave)")

Stretch = tuple[Block, int]
"""A run of instructions within which the active lanes stay the same."""


class LaneReach(Reach):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._function = function
        self._stretch: dict[Instruction, Stretch] = {}
        self._in_some_lanes: set[Instruction] = set()  # more lanes join later in the block
        self._lanes_vary = False
        for block in function.blocks:
            self._survey(block)

    def confinement(self, inst: Instruction) -> Stretch | None:
        if reads_other_lanes(inst):
            return self._stretch[inst]
        if not self._lanes_vary or not self._involves_lanes(inst):
            return None
        return None if self._is_per_thread(inst) and self._lanes_are_threads else self._stretch[inst]

    def reaches(self, earlier: Instruction, later: Instruction) -> bool:
        if not super().reaches(earlier, later):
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
        number = 0
        waiting: list[Instruction] = []
        for inst in block:
            self._stretch[inst] = block, number
            changes_lanes = INSTRUCTIONS.may_change_lanes(inst)
            number += changes_lanes
            self._lanes_vary |= changes_lanes or inst.info.is_generic  # a generic branch may be divergent
            if _adds_lanes(inst):
                self._in_some_lanes.update(waiting)
                waiting.clear()
            waiting.append(inst)

    def _involves_lanes(self, inst: Instruction) -> bool:
        names = [register.name for register in (*inst.defs, *inst.uses)]
        if any(name in EXEC_REGISTERS for name in (*names, *inst.info.implicit_uses)):
            return True
        return any(name[0] == "%" and register_files(self._function, name) != SCALAR for name in names)

    def _is_per_thread(self, inst: Instruction) -> bool:
        """Whether each lane gets a result of its own. A lane mask is not one: it also tells which lanes were off."""
        if any(use.name in EXEC_REGISTERS and not use.implicit for use in inst.uses):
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
            if _WHOLE_WAVE_INTRINSIC.search(inst.intrinsic):
                return False
            if inst.opcode == "SI_END_CF" and not _is_join(inst.block):
                return False
        return Lanes(self._function).are_threads


def _adds_lanes(inst: Instruction) -> bool:
    if inst.opcode in ("SI_END_CF", "SI_ELSE"):
        return True
    return any(name in inst.intrinsic for name in ("amdgcn.end.cf", "amdgcn.else"))


def _is_join(block: Block) -> bool:
    """Whether lanes that were switched off wait at this very block."""
    branches = (inst for source in block.predecessors for inst in source.terminators)
    return any(inst.opcode == "SI_LOOP" or (writes_exec(inst) and block in inst.targets) for inst in branches)


CSE = Sharing(
    symmetric=r"[SV]_(ADD|AND|X?OR|MIN|MAX|MUL|MUL_LO)_[BIU]\d+(_.*)?",
    commuted=commuted,
    reach=LaneReach,
    names_its_writes=True,
    mode_intrinsic="setreg",
)
