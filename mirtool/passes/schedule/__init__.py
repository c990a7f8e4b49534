"""Reorders allocated code, so that llc's last passes add fewer instructions to it and pair more.

A block is cut into regions of arithmetic at everything else: accesses, bundles, barriers and writes of the lane mask
keep their places. The target's model prices a region's order together with the few instructions that follow it. A
new order is taken only if it has fewer instructions and no more cycles.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import accumulate, groupby, pairwise
from operator import or_

from mirtool.analysis.dependences import Reach, is_timed, reach_of
from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.machine import Machine, Opcode
from mirtool.target import target_of, targets_with
from mirtool.transform.base import Log, Pass

from .model import COUNT, CYCLES, Model, Op, State, register_masks
from .search import orders

_REGION = 80  # instructions
_SEQUEL = 8  # the instructions after a region on which its order still tells


@dataclass(frozen=True)
class Schedule(Pass):
    """Reorder allocated code, so that it needs fewer delays, no-ops and waits, and issues more in pairs."""

    name = "schedule"
    targets = targets_with(lambda target: target.has("schedule"))
    rules = ("reorder", "rename")
    llc_places = ("after postmisched",)

    width: int = 3  # the orders that the search follows at once

    def run(self, function: Function, log: Log) -> None:
        scheduling = target_of(function.machine).schedule
        if scheduling is None or function.registers.names() or function.analysis(is_timed):
            return
        model = scheduling.model(function)
        if model is None:
            return
        ends: dict[Block, State] = {}
        ops = {block: list(model.ops(block)) for block in function.blocks}
        for block in function.blocks:
            state = model.start([ends[before] for before in block.predecessors if before in ends])
            following = function.block_after(block)
            beyond = ops[following][:_SEQUEL] if following in block.successors else []
            own, done = ops[block], 0
            for begin, end in _regions(own):
                state = reduce(model.step, own[done:begin], state)
                sequel = (own[end : end + _SEQUEL] + beyond)[:_SEQUEL]
                region = _Region(model, state, own[begin:end], sequel, log)
                self._improve(region)
                own[begin:end], state, done = region.ops, region.end, end
            ends[block] = reduce(model.step, own[done:], state)

    def _improve(self, region: _Region) -> None:
        if not region.may_gain():
            return
        may_rename = "rename" not in self.disabled
        if may_rename:
            region.rename()
        if "reorder" not in self.disabled and region.reorder(max(self.width, 1)):
            if may_rename:
                region.rename()
            _drop_early_kills([op.inst for op in region.ops])


class _Region:
    """`ops` is the best order so far, `end` the state after it, and `cost` that after the sequel too."""

    def __init__(self, model: Model, start: State, ops: list[Op], sequel: list[Op], log: Log) -> None:
        self._model, self._start, self._old, self._sequel, self._log = model, start, ops, sequel, log
        self.ops, self.end = ops, reduce(model.step, ops, start)
        self._cost = reduce(model.step, sequel, self.end)
        self._most_cycles = self._cost[CYCLES]

    def may_gain(self) -> bool:
        added = self._cost[COUNT] - self._start[COUNT] - len(self.ops) - len(self._sequel)
        return self._model.may_gain(self.ops, added)

    def _takes(self, end: State, moved: Iterable[Instruction] = ()) -> bool:
        cost = reduce(self._model.step, self._sequel, end)
        if cost[COUNT] >= self._cost[COUNT] or cost[CYCLES] > self._most_cycles:
            return False
        if any(reach_of(inst) is not Reach.NOTHING for inst in moved):  # asked last, as it is slow and seldom objects
            return False
        self.end, self._cost = end, cost
        return True

    def rename(self) -> None:
        def is_better(draft: list[Op]) -> bool:
            is_taken = self._takes(reduce(self._model.step, draft, self._start))
            if is_taken:
                self._log.count("rename")
            return is_taken

        self.ops = self._model.renamed(self.ops, self._old, is_better)

    def reorder(self, width: int) -> bool:
        ops, earlier = self.ops, _constraints(self.ops)
        if all(mask >> at & 1 for at, mask in enumerate(earlier[1:])):
            return False
        for end, order in orders(self._model, self._start, ops, earlier, self._sequel, width):
            latest = enumerate(zip(order, accumulate(order, max), strict=True))
            moved = (ops[at].inst for place, (at, most) in latest if not place == at == most)  # or passed
            if self._takes(end, moved):
                self.ops = [ops[at] for at in order]
        if self.ops is not ops:
            _reorder([op.inst for op in ops], [op.inst for op in self.ops])
            self._log.count("reorder")
        return self.ops is not ops


def _regions(ops: Sequence[Op]) -> Iterator[tuple[int, int]]:
    begin = 0
    for may_move, run in groupby([op.may_move for op in ops]):
        length = len(list(run))
        if may_move and length > 1:
            pieces = -(-length // _REGION)
            yield from pairwise(begin + length * piece // pieces for piece in range(pieces + 1))
        begin += length


@cache
def _implied(machine: Machine, info: Opcode) -> tuple[int, int]:
    """What an opcode reads and writes, whether or not the text says so."""
    masks = register_masks(machine)
    reads, writes = (
        reduce(or_, (masks[name] for name in names), 0) for names in (info.implicit_uses, info.implicit_defs)
    )
    return reads, writes


def _constraints(ops: Sequence[Op]) -> list[int]:
    """For each instruction, a bit for each that must come before it. In a region, only registers order them."""
    machine = ops[0].inst.block.function.machine
    earlier: list[int] = []
    above: list[tuple[int, int, int]] = []
    for at, op in enumerate(ops):
        reads, writes = _implied(machine, op.inst.info)
        reads, writes, mask = reads | op.all_reads, writes | op.all_writes, 0
        for bit, touched, written in above:
            if written & reads or touched & writes:
                mask |= bit
        earlier.append(mask)
        above.append((1 << at, reads | writes, writes))
    for at, op in enumerate(ops):
        if op.awaited:  # all that hid the load's time still does, and no other use comes first
            earlier[at] = (1 << at) - 1
            for other in range(at + 1, len(ops)):
                if ops[other].touched & op.awaited:
                    earlier[other] |= 1 << at
    return earlier


def _reorder(old: Sequence[Instruction], new: Sequence[Instruction]) -> None:
    """A debug instruction goes with the instruction above it."""
    block = old[0].block
    groups = {inst: [inst] for inst in old}
    for group in groups.values():
        while (end := group[-1].next) is not None and end.is_debug:
            group.append(end)
    for inst in new:
        for member in groups[inst]:
            comments = member.above, member.comment
            member.above, member.comment = (), ""
            block.remove(member)
            block.insert(member, end, reads_live=True)
            member.above, member.comment = comments


def _drop_early_kills(insts: Sequence[Instruction]) -> None:
    masks, read_later = register_masks(insts[0].block.function.machine), 0
    for inst in reversed(insts):
        for written in inst.defs:
            read_later &= ~masks[written.name]
        reads = 0
        for position, reg in enumerate(inst.operands):
            if type(reg) is Reg and not reg.is_def:
                reads |= masks[reg.name]
                if reg.kill and masks[reg.name] & read_later:
                    inst.set_operand(position, reg._replace(kill=False))
        read_later |= reads
