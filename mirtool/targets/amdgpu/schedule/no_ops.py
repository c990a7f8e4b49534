"""The `s_nop` that llc adds up to gfx9, where some results pass between units with no interlock.

The distances are those of `order/hazards.py`. Every instruction and every wait state takes one cycle.
"""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.passes.schedule.model import Op, State

from ..order.hazards import WaitStates
from ..order.instructions import is_issued, number
from .ops import GpuModel

_OP_SEL_HI = 8
_FARTHEST = 5  # wait states, outside matrix code


def may_need_no_ops(function: Function) -> bool:
    """Whether arithmetic has a hazard that is worth a search. From gfx940 on, every read of a comparison is one."""
    return function.machine.has("gfx940-insts") or any(
        inst.opcode.startswith("V_DIV_FMAS") or "DPP" in inst.info.traits for inst in function.instructions()
    )


class HazardOp(Op):
    __slots__ = ("distances", "is_issued")

    is_issued: bool
    distances: dict[HazardOp, int]  # the wait states that it needs after an earlier instruction


class NoOps(GpuModel[HazardOp]):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._states = WaitStates(function)

    def describe(self, inst: Instruction) -> HazardOp:
        op = HazardOp()
        op.reads = op.writes = 0
        for reg in inst.operands:
            if type(reg) is Reg:
                if reg.is_def:
                    op.writes |= self.masks[reg.name]
                else:
                    op.reads |= self.masks[reg.name]
        op.touched, op.latency, op.is_issued, op.distances = op.reads | op.writes, 1, is_issued(inst), {}
        op.all_reads, op.all_writes = op.reads, op.writes
        return op

    def ops(self, block: Block) -> list[HazardOp]:
        ops = super().ops(block)
        for at, op in enumerate(ops):  # the search hurries the producers that have a hazard nearby
            for earlier in ops[max(0, at - _FARTHEST) : at]:
                earlier.latency = max(earlier.latency, self._distance(earlier, op) + 1)
        return ops

    def _distance(self, earlier: HazardOp, op: HazardOp) -> int:
        if not (earlier.writes & op.touched or earlier.reads & op.writes):
            return 0
        if earlier not in op.distances:
            needs = self._states.needs({earlier.inst: 0}, op.inst) if earlier.is_issued else ()
            least = int(bool(earlier.writes & op.touched) and self._is_padded(earlier.inst, op.inst))
            op.distances[earlier] = max([least, *(need.states for need in needs)])
        return op.distances[earlier]

    def _is_padded(self, producer: Instruction, consumer: Instruction) -> bool:
        """llc also pads a packed result whose first source has `op_sel_hi`, as it does a write of a high half."""
        if not (
            "VOP3P" in producer.info.traits and "VALU" in consumer.info.traits and self.machine.has("gfx940-insts")
        ):
            return False
        return bool((number(producer.named("src0_modifiers")) or 0) & _OP_SEL_HI)

    def start(self, before: Sequence[State]) -> State:
        return (0, *before[-1][1:]) if before else (0, 0, 0.0, ())

    def step(self, state: State, op: HazardOp) -> State:
        """`recent` has the last instructions, each with the cycle after it."""
        if not op.is_issued:
            return state
        count, cycle, _, recent = state
        if op.awaited:
            count, cycle = count + 1, cycle + 1
        start = cycle
        for earlier, end in recent:
            if earlier.writes & op.touched or earlier.reads & op.writes:
                start = max(start, end + self._distance(earlier, op))
        return (count + 1 + (start > cycle), start + 1, 0.0, ((op, start + 1), *recent[: _FARTHEST - 1]))
