"""Where the set of active lanes may change."""

import re
from functools import cached_property
from itertools import accumulate

from mirtool.ir import Block, Function, Instruction
from mirtool.machine import Opcode
from mirtool.targets.amdgpu.hooks import possible_writers, writes_exec

EXEC = frozenset({"$exec", "$exec_lo", "$exec_hi"})
STRUCTURED_CONTROL_FLOW = frozenset({"SI_IF", "SI_ELSE", "SI_LOOP", "SI_END_CF"})
# A later pass runs what feeds these in more lanes, though they name no change of exec.
WIDENS_EXEC = r"(ENTER_|EXIT_)?(STRICT_|SOFT_)?W[WQ]M|WWM_COPY|V_SET_INACTIVE.*|SI_WHOLE_WAVE.*"


class Lanes:
    """Looks at a block only when asked about it. An instruction added after that is in no stretch."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._stretches: dict[Block, dict[Instruction, int]] = {}

    def same(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether both are in one stretch of a block, in which nothing writes exec."""
        block = earlier.block
        if block is not later.block:
            return False
        stretches = self._stretches.get(block)
        if stretches is None:
            stretches = self._stretches[block] = _number_stretches(block)
        return earlier in stretches and stretches[earlier] == stretches.get(later)

    @cached_property
    def are_threads(self) -> bool:
        """Whether exec only follows structured control flow, so that each lane runs the function as a thread would."""
        code = list(self._function.instructions())
        if any(inst.opcode not in STRUCTURED_CONTROL_FLOW for inst in _exec_writers(code)):
            return False
        return not any(re.fullmatch(WIDENS_EXEC, opcode) for opcode in {inst.opcode for inst in code})


def reads_other_lanes(inst: Instruction) -> bool:
    return crosses_lanes(inst.info)


def crosses_lanes(info: Opcode) -> bool:
    return info.is_convergent or "DPP" in info.traits


def _number_stretches(block: Block) -> dict[Instruction, int]:
    code = list(block)
    writers = _exec_writers(code)
    if not writers:
        return dict.fromkeys(code, 0)
    return dict(zip(code, accumulate(map(writers.__contains__, code), initial=0), strict=False))


def _exec_writers(code: list[Instruction]) -> set[Instruction]:
    """The instructions that may write exec."""
    return {inst for inst in possible_writers(code, "$exec") if _may_write_exec(inst)}


def _may_write_exec(inst: Instruction) -> bool:
    return inst.info.is_opaque or writes_exec(inst) or not EXEC.isdisjoint(inst.info.implicit_defs)
