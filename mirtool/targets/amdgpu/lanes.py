"""Where the set of active lanes may change."""

import re
from functools import cache, cached_property
from itertools import accumulate

from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.machine import Opcode

from .instructions import may_write_exec

STRUCTURED_CONTROL_FLOW = frozenset({"SI_IF", "SI_ELSE", "SI_LOOP", "SI_END_CF"})
# A later pass runs what feeds these in more lanes, though they name no change of exec.
WIDENS_EXEC = r"(ENTER_|EXIT_)?(STRICT_|SOFT_)?W[WQ]M|WWM_COPY|V_SET_INACTIVE.*|SI_WHOLE_WAVE.*"
WAVE_STATE = frozenset({"$exec", "$exec_lo", "$exec_hi", "$mode"})


class Lanes:
    """Looks at a block only when asked about it. What is added after that is in no stretch, and must be usual."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._stretches: dict[Block, dict[Instruction, int]] = {}
        self._unusual: dict[Block, list[Instruction]] = {}

    def same(self, earlier: Instruction, later: Instruction) -> bool:
        """Whether both are in one stretch of a block, in which nothing writes exec."""
        block = earlier.block
        if block is not later.block:
            return False
        stretches = self._stretches.get(block)
        if stretches is None:
            stretches = self._stretches[block] = _number_stretches(block, self._unusual_in(block))
        return earlier in stretches and stretches[earlier] == stretches.get(later)

    @cached_property
    def are_threads(self) -> bool:
        """Whether exec only follows structured control flow, so that each lane runs the function as a thread would."""
        for inst in self.unusual:
            if _widens_exec(inst.opcode) or (inst.opcode not in STRUCTURED_CONTROL_FLOW and may_write_exec(inst)):
                return False
        return True

    @cached_property
    def unusual(self) -> list[Instruction]:
        """The few instructions that may change exec or the mode, so that one walk serves every question about them."""
        return [inst for block in self._function.blocks for inst in self._unusual_in(block)]

    def _unusual_in(self, block: Block) -> list[Instruction]:
        if block not in self._unusual:
            self._unusual[block] = _find_unusual(block)
        return self._unusual[block]


def reads_other_lanes(inst: Instruction) -> bool:
    return inst.info.is_convergent or "DPP" in inst.info.traits


def _number_stretches(block: Block, unusual: list[Instruction]) -> dict[Instruction, int]:
    code = list(block)
    writers = set(filter(may_write_exec, unusual))
    if not writers:
        return dict.fromkeys(code, 0)
    return dict(zip(code, accumulate(map(writers.__contains__, code), initial=0), strict=False))


def _find_unusual(block: Block) -> list[Instruction]:
    found = []
    inst = block.first
    while inst is not None:
        if _is_unusual(inst.info):
            found.append(inst)
        else:
            for operand in inst.operands:
                if type(operand) is Reg and operand.is_def and operand.name in WAVE_STATE:
                    found.append(inst)
                    break
        inst = inst.next
    return found


@cache
def _is_unusual(info: Opcode) -> bool:
    writes_state = not WAVE_STATE.isdisjoint(info.implicit_defs)
    return info.is_opaque or writes_state or info.name.startswith("INLINEASM") or _widens_exec(info.name)


@cache
def _widens_exec(opcode: str) -> bool:
    return re.fullmatch(WIDENS_EXEC, opcode) is not None
