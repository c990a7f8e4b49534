"""What llc adds to arithmetic on gfx11 and gfx12, as its output shows.

- The first reader of a result gets an `s_delay_alu` if the result is among the last four vector ones, the last three
  transcendental ones or the last scalar one, and its latency has not passed. Implicit operands do not count.
- An `s_delay_alu` has room for two such needs, of one instruction or of two that are at most five apart.
- Where a transcendental result may not be forwarded, an early reader waits for all vector results instead.
- On gfx11 in wave64, a wait follows the write of a scalar register that was last read as a lane mask.
- On gfx12, a scalar register that arithmetic wrote is read only after an `s_wait_alu`, which serves all of its kind.
- Two neighbours that fit become one dual-issue instruction, from the top down.

Cycles are those of one wave that issues in order, with the latencies that llvm-mca reports.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import pairwise

from mirtool.ir import Block, Function, Instruction, Operand, Reg
from mirtool.machine import Opcode
from mirtool.passes.schedule.model import State

from ..order.instructions import VECTOR_MEMORY, is_entry_point
from .dual_issue import DUAL_OPCODES, IssueOp, clashes, half_of, may_pair
from .ops import GpuModel
from .renaming import Renaming, note_lives

VECTOR, TRANSCENDENTAL, SCALAR, DRAINING, LEAVING, OTHER, UNISSUED = range(7)
_LATENCIES = (
    (re.compile(r"V_(RCP|RSQ|SQRT)_F64"), 40),
    (re.compile(r"V_(?!CMPX).*F64"), 38),
    (re.compile(r"V_(MUL_(LO|HI)_[IU]32|MAD_[IU]64)"), 8),
    (re.compile(r"V_.*[BIU]64|V_SWAP"), 6),
    (re.compile(r"S_.*_F(16|32)"), 4),
)
_MASK_READERS = ("V_CNDMASK", "V_ADDC", "V_SUBB", "V_DIV_FMAS")
_SHARED_WITHIN = 5  # instructions
_FORWARDED_AFTER = 5  # vector instructions between a transcendental one and its reader
_ROOM = 0.5  # what the free half of an `s_delay_alu` is worth


@cache
def _timing(info: Opcode) -> tuple[int, int]:
    """The unit and the latency."""
    traits = info.traits
    if info.is_meta or info.name in ("BUNDLE", "ATOMIC_FENCE") or info.name.endswith("_soft"):
        return UNISSUED, 0
    if traits & VECTOR_MEMORY or "DS" in traits or "EXP" in traits:
        return DRAINING, 0
    if info.is_call or info.is_return:
        return LEAVING, 0
    latency = next((cycles for pattern, cycles in _LATENCIES if pattern.match(info.name)), 0)
    if "TRANS" in traits:
        return TRANSCENDENTAL, latency or 10
    if "VALU" in traits:
        return VECTOR, latency or 5
    return (SCALAR, latency or 2) if "SALU" in traits else (OTHER, 0)


class Delays(GpuModel[IssueOp]):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        machine = self.machine
        self._has_pairs = machine.has("vopd") and machine.wave_size == 32
        self._lacks_forwarding = machine.has("valu-trans-use-hazard")
        self._guards_masks = machine.generation == 11 and machine.wave_size == 64
        self._vcc = self.masks["$vcc"]
        self._guarded = self._guarded_scalars() if machine.generation >= 12 else 0

    def _guarded_scalars(self) -> int:
        """Only those that a vector instruction has read need waits. A caller may have read any."""
        if not is_entry_point(self.function):
            return -1
        mask = 0
        for inst in self.function.instructions():
            if "VALU" in inst.info.traits:
                for reg in inst.uses:
                    if reg.name.startswith("$vcc"):
                        mask |= self._vcc
                    for number in re.findall(r"sgpr(\d+)", reg.name):
                        mask |= self.masks[f"$sgpr{number}"] | self.masks[f"$sgpr{int(number) ^ 1}"]
        return mask

    def describe(self, inst: Instruction) -> IssueOp:
        return self._described(inst, inst.operands)

    def _redescribed(self, old: IssueOp, operands: tuple[Operand, ...]) -> IssueOp:
        op = self._described(old.inst, operands)
        op.inst, op.may_move, op.awaited, op.in_flight = old.inst, old.may_move, old.awaited, old.in_flight
        return op

    def _described(self, inst: Instruction, operands: tuple[Operand, ...]) -> IssueOp:
        op, masks = IssueOp(), self.masks
        op.unit, op.latency = _timing(inst.info)
        reads = writes = all_reads = all_writes = scalar_reads = scalar_writes = 0
        for reg in operands:
            if type(reg) is Reg:
                name = reg.name
                mask = masks[name]
                is_scalar = name.startswith("$vcc" if reg.implicit else ("$sgpr", "$vcc"))
                if reg.is_def:
                    all_writes |= mask
                    if is_scalar:
                        scalar_writes |= mask
                    if not reg.implicit:
                        writes |= mask
                else:
                    all_reads |= mask
                    if is_scalar:
                        scalar_reads |= mask
                    if not reg.implicit:
                        reads |= mask
        op.reads, op.writes, op.all_reads, op.all_writes = reads, writes, all_reads, all_writes
        op.scalar_reads, op.scalar_writes, op.touched = scalar_reads, scalar_writes, all_reads | all_writes
        op.keeps_bits = "16" in inst.opcode
        op.operands, op.needs, op.half = operands, all_reads | writes if op.keeps_bits else all_reads, None
        if self._has_pairs and inst.opcode in DUAL_OPCODES and not (inst.bundled or inst.info.is_opaque):
            op.half, op.pairs = half_of(inst, operands), {}
        return op

    def ops(self, block: Block) -> list[IssueOp]:
        ops = super().ops(block)
        if self._has_pairs:
            note_lives(block, ops)
        return ops

    @cached_property
    def _renaming(self) -> Renaming:
        return Renaming(self.function, self._redescribed)

    def renamed(
        self, ops: list[IssueOp], old: Sequence[IssueOp], is_better: Callable[[list[IssueOp]], bool]
    ) -> list[IssueOp]:
        if not any(clashes(*pair) and may_pair(*pair) for pair in pairwise(ops)):
            return ops
        return self._renaming.improved(ops, old[-1].live_after, old[0].in_flight, is_better)

    def may_gain(self, ops: Sequence[IssueOp], added: int) -> bool:
        return added > 0 or sum(op.half is not None for op in ops) > 1

    def start(self, before: Sequence[State]) -> State:
        if not before:
            return (0, 0, 0.0, 0, -1, 0, (), (), None, 0, 0, None, None)
        last = before[-1]
        by_scalar = by_vector = 0
        for state in before:
            by_scalar, by_vector = by_scalar | state[9], by_vector | state[10]
        return (0, last[1], 0.0, last[3], -1, *last[5:9], by_scalar, by_vector, None, None)

    def _pair(self, first: IssueOp, second: IssueOp) -> IssueOp | None:
        if not may_pair(first, second) or clashes(first, second):
            return None
        both = IssueOp()
        both.unit, both.latency, both.half, both.scalar_writes = VECTOR, first.latency, None, 0
        both.reads, both.writes = first.reads | second.reads, first.writes | second.writes
        both.scalar_reads, both.awaited = first.scalar_reads | second.scalar_reads, first.awaited | second.awaited
        return both

    def step(self, state: State, op: IssueOp) -> State:
        """One function, on a plain tuple, because the search spends its time here.

        `tick` counts what llc counts: every instruction but the delays. `room` is the last tick that the free half of
        a delay reaches. `fresh` has the results that nothing has read. `vectors`, `slow` and `scalar` are their
        producers, the latest first: what each wrote, and the tick and the cycle at which it is ready.
        """
        single = state[11]
        if single is not None and op.half is not None:
            if single not in op.pairs:
                op.pairs[single] = self._pair(single, op)
            if both := op.pairs[single]:
                state, op = state[12], both
        count, cycle, _, tick, room, fresh, vectors, slow, scalar, by_scalar, by_vector, _, _ = state
        unit = op.unit
        if unit == UNISSUED:
            return (*state[:11], None, None)
        if op.awaited:
            count, tick = count + 1, tick + 1
        if unit == DRAINING:
            for producer in (*vectors, *slow):
                if producer[0] & op.reads and producer[2] > cycle:
                    cycle = producer[2]
            return (count + 1, cycle + 1, 0.0, tick + 1, room, 0, (), (), None, by_scalar, by_vector, None, None)

        if self._guarded:
            waits = False
            if op.scalar_reads & by_scalar or (unit == LEAVING and by_scalar):
                waits, by_scalar = True, 0
            if pending := op.scalar_reads & by_vector:
                if unit <= TRANSCENDENTAL:
                    waits = True
                    by_vector &= (0 if pending & self._vcc else self._vcc) | (0 if pending & ~self._vcc else ~self._vcc)
                elif pending & self._vcc:
                    by_vector &= ~self._vcc
            if waits:
                count, cycle, tick = count + 1, cycle + 1, tick + 1
            if written := op.scalar_writes & self._guarded:
                if unit == SCALAR:
                    by_scalar |= written
                    by_vector &= ~(written & self._vcc)
                elif unit <= TRANSCENDENTAL:
                    by_vector |= written
                    by_scalar &= ~(written & self._vcc)

        if slow and self._lacks_forwarding and unit <= TRANSCENDENTAL:
            for producer in slow[:2]:
                if producer[0] & op.reads and producer[3] <= _FORWARDED_AFTER:
                    cycle = max(cycle + 1, *[each[2] for each in (*vectors, *slow)])
                    count, tick, fresh, vectors, slow, scalar = count + 1, tick + 1, 0, (), (), None
                    break

        if unit == SCALAR and op.scalar_reads and vectors:
            for at, producer in enumerate(vectors):
                if producer[3]:  # the latest to write a scalar register, for which the hardware waits by itself
                    if producer[3] & op.scalar_reads:
                        cycle, vectors = max(cycle, producer[2]), vectors[:at]
                    break

        if hit := op.reads & fresh:
            fresh ^= hit
            needs = 0
            if scalar is not None and scalar[0] & hit:
                hit &= ~scalar[0]
                needs = scalar[1] > tick
                if scalar[2] > cycle:
                    cycle = scalar[2]
            for producers in (vectors, slow):
                is_near = False
                for producer in producers:
                    if producer[0] & hit:
                        hit &= ~producer[0]
                        is_near = is_near or producer[1] > tick
                        if producer[2] > cycle:
                            cycle = producer[2]
                needs += is_near
                if not (hit and slow):
                    break
            if needs == 1 and tick <= room:
                room = -1
            elif needs:
                count, room = count + 1, tick + _SHARED_WITHIN if needs == 1 else -1

        if unit <= TRANSCENDENTAL:
            if slow:
                slow = tuple([(*each[:3], each[3] + 1) for each in slow if each[3] < 8 or each[1] > tick])
            if unit == TRANSCENDENTAL:
                slow = ((op.writes, tick + op.latency, cycle + op.latency, 0), *slow[:2])
            else:
                if len(vectors) == 4 and vectors[3][2] > cycle:  # results come in order
                    cycle = vectors[3][2]
                vectors = ((op.writes, tick + op.latency, cycle + op.latency, op.scalar_writes), *vectors[:3])
            fresh |= op.writes
        elif unit == SCALAR:
            scalar = (op.writes, tick + op.latency, cycle + op.latency)
            fresh |= op.writes
        if self._guards_masks:  # here `by_vector` has the lane masks that are still being read
            if unit <= TRANSCENDENTAL and op.scalar_reads:
                by_vector = op.scalar_reads if op.inst.opcode.startswith(_MASK_READERS) else 0
            if op.scalar_writes & by_vector:
                count, cycle, tick, by_vector = count + 1, cycle + 1, tick + 1, 0
        tick += 1
        credit = _ROOM if tick <= room else 0.0
        single = op if op.half is not None else None
        return (
            count + 1,
            cycle + 1,
            credit,
            tick,
            room,
            fresh,
            vectors,
            slow,
            scalar,
            by_scalar,
            by_vector,
            single,
            state,
        )
