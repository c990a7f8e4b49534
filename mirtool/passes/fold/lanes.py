"""Where the set of active lanes may change."""

import re
from functools import cached_property

from mirtool.ir import Block, Function, Instruction
from mirtool.targets.amdgpu.hooks import writes_exec

EXEC = frozenset({"$exec", "$exec_lo", "$exec_hi"})
STRUCTURED_CONTROL_FLOW = frozenset({"SI_IF", "SI_ELSE", "SI_LOOP", "SI_END_CF"})
# A later pass runs what feeds these in more lanes, though they name no change of exec.
WIDENS_EXEC = re.compile(r"(ENTER_|EXIT_)?(STRICT_|SOFT_)?W[WQ]M|WWM_COPY|V_SET_INACTIVE.*|SI_WHOLE_WAVE.*")


class Lanes:
    """Looks at a block only when asked about it. An instruction added after that is in no stretch."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._stretches: dict[Block, dict[Instruction, int]] = {}

    def same(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether both are in one stretch of a block, in which nothing writes exec."""
        if earlier.block is not later.block:
            return False
        if earlier.block not in self._stretches:
            self._stretches[earlier.block] = _number_stretches(earlier.block)
        stretches = self._stretches[earlier.block]
        return earlier in stretches and stretches[earlier] == stretches.get(later)

    @cached_property
    def are_threads(self) -> bool:
        """Whether exec only follows structured control flow, so that each lane runs the function as a thread would."""
        opcodes = set()
        for inst in self._function.instructions():
            opcodes.add(inst.opcode)
            if _may_write_exec(inst) and inst.opcode not in STRUCTURED_CONTROL_FLOW:
                return False
        return not any(map(WIDENS_EXEC.fullmatch, opcodes))


def reads_other_lanes(inst: Instruction) -> bool:
    return inst.info.is_convergent or "DPP" in inst.info.traits


def _number_stretches(block: Block) -> dict[Instruction, int]:
    stretches = {}
    number = 0
    for inst in block:
        stretches[inst] = number
        number += _may_write_exec(inst)
    return stretches


def _may_write_exec(inst: Instruction) -> bool:
    return inst.info.is_opaque or writes_exec(inst) or not EXEC.isdisjoint(inst.info.implicit_defs)
