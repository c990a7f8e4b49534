"""What the models of all GPUs share: which instructions may move, and which will wait for a load."""

from __future__ import annotations

import re
from functools import cache
from typing import Generic, TypeVar

from mirtool.ir import Block, Function, Instruction
from mirtool.machine import Opcode
from mirtool.passes.schedule.model import Model, Op, register_masks
from mirtool.transform.base import is_labelled

from ..order.instructions import VECTOR_MEMORY

Kind = TypeVar("Kind", bound=Op)

# These have hazards or modes that the models do not follow, or are spill code.
_STAYS = re.compile(r"(PERM|READ|WRITE)LANE|MOVREL|INTERP|FPTRUNC_ROUND|GETPC|NOP|ACCVGPR|^SI_")
_ARRANGED = ("SCHED_GROUP_BARRIER", "IGLP_OPT")


@cache
def is_arithmetic(info: Opcode) -> bool:
    if info.has_side_effects or info.may_load or info.may_store or info.is_terminator or info.is_call:
        return False
    if any(name.startswith(("$exec", "$mode")) for name in info.implicit_defs):
        return False
    if info.name in ("KILL", "IMPLICIT_DEF"):
        return True
    return not info.traits.isdisjoint(("VALU", "SALU")) and "SOPP" not in info.traits and not _STAYS.search(info.name)


@cache
def _fixes_block(info: Opcode) -> bool:
    """Matrix code, and code that its author has arranged, keep their order."""
    is_matrix = not info.traits.isdisjoint(("IsWMMA", "IsSWMMAC", "IsMAI")) and "ACCVGPR" not in info.name
    return is_matrix or info.name in _ARRANGED


class GpuModel(Model, Generic[Kind]):
    def __init__(self, function: Function) -> None:
        self.function, self.machine = function, function.machine
        self.masks = masks = register_masks(function.machine)
        self._special = (
            masks["$exec"] | masks["$mode"] | masks["$m0"] | masks[self.machine.registers.stack_pointer or "$noreg"]
        )
        self._in_flight: dict[Block, int] = {}  # at the end of a block
        self._fixed = {block for block in function.blocks if any(_fixes_block(inst.info) for inst in block)}

    def describe(self, inst: Instruction) -> Kind:
        """With its registers and its latency."""
        raise NotImplementedError

    def ops(self, block: Block) -> list[Kind]:
        is_free = block not in self._fixed and self._fixed.isdisjoint(block.predecessors)
        unplaced = 0  # loads of other blocks, whose order is not known
        for before in block.predecessors:
            unplaced |= self._in_flight[before] if before in self._in_flight else self._loaded(before)
        loads: list[tuple[str, int]] = []
        in_flight, ops = unplaced, []
        for inst in block:
            if inst.is_debug:
                continue
            info = inst.info
            op = self.describe(inst)
            written = op.all_writes
            op.inst, op.awaited, op.in_flight = inst, 0, in_flight
            op.may_move = (
                is_free
                and is_arithmetic(info)
                and not (written & self._special or inst.bundled or (inst.attributes and is_labelled(inst)))
                and not (inst.next is not None and inst.next.bundled)
            )
            if op.touched & in_flight and not info.is_meta and inst.opcode != "BUNDLE":
                op.awaited = _end_loads(loads, op.touched) | unplaced & op.touched
                unplaced &= ~op.awaited
                in_flight &= ~op.awaited
            if info.may_load and written:
                loads.append((_queue(info), written))
                in_flight |= written
            ops.append(op)
        self._in_flight[block] = in_flight
        return ops

    def _loaded(self, block: Block) -> int:
        mask = 0
        for inst in block:
            if inst.info.may_load:
                for reg in inst.defs:
                    mask |= self.masks[reg.name]
        return mask


def _queue(info: Opcode) -> str:
    return "vector" if info.traits & VECTOR_MEMORY else "shared" if "DS" in info.traits else "scalar"


def _end_loads(loads: list[tuple[str, int]], touched: int) -> int:
    """Takes out those that a wait for these registers ends. Scalar loads return in any order, and so end together."""
    queues = {"scalar"} if any(queue == "scalar" and mask & touched for queue, mask in loads) else set()
    ended = 0
    for at in reversed(range(len(loads))):
        queue, mask = loads[at]
        if mask & touched or queue in queues:
            queues.add(queue)
            ended |= mask
            del loads[at]
    return ended
