"""Checks the no-ops of finished code against the original's, by following the producers that are still near."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from mirtool.checks.rules import Objection
from mirtool.ir import Function, Instruction, Reg

from . import instructions as kinds
from .instructions import Units, number, touched, units_of
from .pairing import Pairing, at, at_instructions, spelling
from .waits import has_data_waits, is_counter_wait

_LANE_ACCESSES = ("V_READLANE", "V_WRITELANE")
_READS_M0_EARLY = re.compile(r"S_SENDMSG|S_TTRACEDATA|S_MOVREL|V_INTERP|DS_GWS|DS_\w*ADDTID|DS_APPEND|DS_CONSUME")
_WRITES_A_PART = re.compile(r"_sdwa|MIXHI|CVT_\w*(FP8|BF8|FP4)|CVT_SR|CVT_SCALE")
_DST_OP_SEL = 8
_FARTHEST_PLAIN = 5
_TRANSCENDENTAL_REACH = 6  # vector instructions, on gfx11
_WIDE_DATA = 64  # bits; a store of more reads its data late
_NEIGHBOURS = 4  # how far back the reason for a no-op is taken to lie
_VECTOR_FIELDS = (0xF000, 0x1C)  # of S_WAITCNT_DEPCTR: va_vdst and vm_vsrc
_SCALAR_FIELDS = (0xE00, 0x100, 0x80, 0x2, 0x1)  # va_sdst, va_ssrc, hold_cnt, va_vcc and sa_sdst

# The wait states that one instruction needs after another, from one instruction to the next.
#
# Some results pass between units with no interlock, so a number of other instructions or no-ops must lie between the
# producer and the consumer. The rules that are certain come from the manuals' tables of required wait states. The
# others only bound what a pair may need: matrix operations, and the errata of single GPUs.
#
# `Recent` holds the producers that are still near, each with the wait states since. `WaitStates.step` and
# `WaitStates.needs` serve a single run as well as all paths at once.


Recent = Mapping[Instruction, int]


class Need(NamedTuple):
    producer: Instruction
    register: str
    states: int
    found: int
    is_certain: bool
    roles: tuple[object, ...]  # pairs with the same roles need the same


class _Touch(NamedTuple):
    position: int
    reg: Reg
    units: Units


def merge(first: Recent, second: Recent) -> Recent:
    return {**first, **{inst: min(states, first.get(inst, states)) for inst, states in second.items()}}


def _is_vector_alu(inst: Instruction) -> bool:
    return "VALU" in inst.info.traits and not inst.info.traits & kinds.VECTOR_MEMORY


def _is_matrix(inst: Instruction) -> bool:
    traits = inst.info.traits
    return "IsWMMA" in traits or "IsSWMMAC" in traits or ("IsMAI" in traits and "ACCVGPR" not in inst.opcode)


class WaitStates:
    def __init__(self, function: Function) -> None:
        self.machine = machine = function.machine
        self._has_interlocks = machine.generation >= 10
        self._is_gfx940 = machine.has("gfx940-insts")
        self._touches: dict[Instruction, list[_Touch]] = {}
        self._units: dict[Instruction, Units] = {}
        self._reach: dict[Instruction, int] = {}
        for inst in function.instructions():
            if kinds.is_issued(inst):
                touches = [_Touch(place, reg, units_of(machine, reg.name)) for place, reg in touched(inst)]
                self._touches[inst] = touches
                self._units[inst] = frozenset().union(*(touch.units for touch in touches))
                self._reach[inst] = self._reach_of(inst)

    def states_of(self, inst: Instruction) -> int:
        """From gfx10 on, what is left of the hazards counts vector instructions only."""
        if not kinds.is_issued(inst) or kinds.is_unknown(inst):
            return 0
        if self._has_interlocks:
            return int(_is_vector_alu(inst))
        return ((number(inst.operands[0]) or 0) & 15) + 1 if inst.opcode == "S_NOP" and inst.operands else 1

    def _reach_of(self, inst: Instruction) -> int:
        """The most that any consumer needs after it."""
        traits = inst.info.traits
        if self._has_interlocks:
            if _is_matrix(inst):
                return 9 if self.machine.has("gfx1250-insts") else 1
            if "TRANS" in traits:
                return (
                    _TRANSCENDENTAL_REACH
                    if self.machine.has("valu-trans-use-hazard")
                    else int(self.machine.has("gfx1250-insts"))
                )
            return int(inst.opcode.startswith("V_CMPX"))
        if _is_matrix(inst):
            return 20 if "32X32" in inst.opcode or "F64" in inst.opcode or "X128" in inst.opcode else 12
        if _is_vector_alu(inst) or kinds.is_unknown(inst):
            return _FARTHEST_PLAIN
        return 2 if inst.info.may_store or any(reg.name in ("$m0", "$mode") for reg in inst.defs) else 0

    def step(self, recent: Recent, inst: Instruction) -> Recent:
        if inst.opcode == "S_WAITCNT_DEPCTR" and (code := number(inst.operands[0])) is not None and not code >> 12 & 15:
            return {each: states for each, states in recent.items() if "TRANS" not in each.info.traits}
        states, reach = self.states_of(inst), self._reach.get(inst, 0)
        if not (reach or (states and recent)):
            return recent
        left = {each: since + states for each, since in recent.items() if since + states < self._reach[each]}
        if reach:
            left[inst] = 0
        return left

    def needs(self, recent: Recent, inst: Instruction) -> Iterator[Need]:
        """What `inst` needs after each producer that is near, whether or not it has that."""
        if inst not in self._touches:
            return
        for producer, found in recent.items():
            if self._is_gfx940 and (unnamed := self._without_a_register(producer, inst)):
                yield Need(producer, *unnamed, found, False, (producer.opcode, inst.opcode))
            if self._units[producer].isdisjoint(self._units[inst]):
                continue
            for first in self._touches[producer]:
                for second in self._touches[inst]:
                    if (first.reg.is_def or second.reg.is_def) and not first.units.isdisjoint(second.units):
                        known = 0 if self._has_interlocks else self._by_the_manual(producer, first, inst, second)
                        roles = (
                            producer.opcode,
                            first.position,
                            inst.opcode,
                            second.position,
                            first.units == second.units,
                        )
                        if known:
                            yield Need(producer, second.reg.name, known, found, True, roles)
                        if (bound := self._at_most(producer, first, inst, second)) > known:
                            yield Need(producer, second.reg.name, bound, found, False, roles)

    def _without_a_register(self, producer: Instruction, consumer: Instruction) -> tuple[str, int] | None:
        """What a pair shares though no operand shows it, and the wait states."""
        if consumer.opcode.startswith(_LANE_ACCESSES) and producer.opcode.startswith("V_CMPX"):
            return "$exec", 4
        if consumer.opcode.startswith(("V_FMA_F64", "V_FMAC_F64")) and producer.opcode.startswith("V_MFMA_F64"):
            return "the f64 unit", 2
        return None

    def _by_the_manual(self, producer: Instruction, first: _Touch, consumer: Instruction, second: _Touch) -> int:
        name, traits, reg = consumer.opcode, consumer.info.traits, second.reg
        if producer.opcode.startswith("S_SETREG") and name.startswith(("S_SETREG", "S_GETREG")):
            ids = {(number(each.operands[1]) or 0) & 63 for each in (producer, consumer)}
            return (2 if self.machine.generation >= 8 or "GET" in name else 1) * (len(ids) == 1)
        if not first.reg.is_def:
            return (2 if self._is_gfx940 else 1) * (_is_vector_alu(consumer) and self._reads_late(producer, first.reg))
        if reg.is_def:
            return 0
        if "SALU" in producer.info.traits:
            reads_early = _READS_M0_EARLY.match(name) or kinds.loads_into_lds(consumer)
            return int(reg.name == "$m0" and self.machine.generation == 9 and bool(reads_early))
        if not _is_vector_alu(producer):
            return 0
        if kinds.is_vector_register(reg):
            if "DPP" in traits:
                return 2
            is_forwarded = "TRANS" in producer.info.traits and _is_vector_alu(consumer) and "TRANS" not in traits
            return int(self._is_gfx940 and (is_forwarded or name.startswith(("V_READLANE", "V_READFIRSTLANE"))))
        if reg.name.startswith("$exec") and reg.implicit:
            return 5 if "DPP" in traits else 4 * (self._is_gfx940 and name.startswith("V_READFIRSTLANE"))
        if traits & kinds.VECTOR_MEMORY:
            return 5 * (self.machine.generation >= 8)
        if name.startswith(_LANE_ACCESSES) and second.position == consumer.info.index.get("src1"):
            return 4
        if name.startswith("V_DIV_FMAS") and reg.implicit:
            return 4
        return 2 * (self._is_gfx940 and _is_vector_alu(consumer))

    def _reads_late(self, store: Instruction, reg: Reg) -> bool:
        if not (store.info.may_store and store.info.traits & {"FLAT", "MUBUF", "MTBUF"}) or reg != store.named("vdata"):
            return False
        is_wide = self.machine.registers.size(reg.name) > _WIDE_DATA
        return is_wide and self.machine.generation > 6 and not isinstance(store.named("soffset"), Reg)

    def _at_most(self, producer: Instruction, first: _Touch, consumer: Instruction, second: _Touch) -> int:
        traits, is_vector = producer.info.traits, kinds.is_vector_register(second.reg)
        is_result = first.reg.is_def and not second.reg.is_def
        if self._has_interlocks:
            if producer.opcode.startswith("V_CMPX"):
                return int(consumer.opcode.startswith("V_PERMLANE"))
            is_exposed = _is_matrix(consumer) if _is_matrix(producer) else _is_vector_alu(consumer)
            is_exposed = (is_exposed and is_result) or (self.machine.has("gfx1250-insts") and _is_vector_alu(consumer))
            return self._reach[producer] * (is_vector and is_exposed)
        if kinds.is_unknown(producer) or kinds.is_unknown(consumer):
            return _FARTHEST_PLAIN * (not second.reg.implicit)
        if _is_matrix(producer):
            reads_late = first.position == producer.info.index.get("src2")
            return self._reach[producer] * (is_vector and (first.reg.is_def or reads_late))
        if not (_is_vector_alu(producer) and first.reg.is_def):
            return 0
        if _is_matrix(consumer) or consumer.opcode.startswith("V_PERMLANE"):
            return (2 + ("IsMAI" in traits and not self.machine.has("gfx90a-insts")) if is_vector else 4) * is_result
        if not is_vector:
            return 4 * (is_result and self.machine.generation < 8 and not _is_vector_alu(consumer))
        if "IsDOT" in traits and self.machine.has("gfx90a-insts"):
            return 3
        if self.machine.has("mai-insts") and not self.machine.has("gfx90a-insts"):  # gfx908 moves AGPRs with delays
            return 3 * ("IsMAI" in traits or "IsMAI" in consumer.info.traits)
        high = "VOP3_OPSEL" in traits and (number(producer.named("src0_modifiers")) or 0) & _DST_OP_SEL
        return int(
            self._is_gfx940 and _is_vector_alu(consumer) and bool(high or _WRITES_A_PART.search(producer.opcode))
        )


# Finished code must keep its producers and consumers as far apart as the hardware needs.
#
# A pair that a rule knows may not be nearer than the rule says, unless the original has a pair of the same opcodes that
# is as near. A no-op that such a pair accounts for may give way to useful work. Any other has a reason that is not
# known here, so it must stay, as long as it was and among the same instructions.


def _is_interlock(inst: Instruction) -> bool:
    """A wait for something other than the counters of accesses."""
    if inst.opcode == "S_WAITCNT_VSCNT":
        return inst.block.function.machine.has("lds-branch-vmem-war-hazard")
    return kinds.is_wait(inst) and not is_counter_wait(inst)


def _needs(function: Function) -> list[tuple[Instruction, Need]]:
    states = WaitStates(function)
    start: Recent = {}
    walk = at_instructions(function, start, states.step, merge)
    return [(inst, need) for inst, recent in walk if recent for need in states.needs(recent, inst)]


def objections(pairing: Pairing) -> Iterator[Objection]:
    before = pairing.before
    no_ops = [inst for inst in before.instructions() if kinds.is_no_op(inst)]
    interlocks = [inst for inst in before.instructions() if _is_interlock(inst)]
    is_padded = bool(no_ops or interlocks)
    if not (is_padded or has_data_waits(before)):
        return
    old = _needs(before) if kinds.is_allocated(before) else []
    is_sound = not any(need.is_certain and need.found < need.states for _, need in old)
    if kinds.is_allocated(before) and (is_padded or is_sound):
        yield from _distances(old, _needs(pairing.after), is_sound and is_padded)
        yield from _clauses(pairing, is_padded)
    yield from _no_ops(pairing, no_ops)
    yield from _interlocks(pairing, interlocks)


def _distances(
    old: list[tuple[Instruction, Need]], new: list[tuple[Instruction, Need]], is_finished: bool
) -> Iterator[Objection]:
    nearest: dict[object, int] = {}
    for _, need in old:
        nearest[need.roles] = min(need.found, nearest.get(need.roles, need.found))
    for inst, need in new:
        if need.found < min(need.states, nearest.get(need.roles, need.states)):
            pair = f"after {at(need.producer)} to use {need.register}"
            if need.is_certain:
                yield Objection(
                    f"{at(inst)} needs {need.states} wait states {pair}, and has {need.found}", inst, is_finished
                )
            else:
                yield Objection(f"{at(inst)} may need more than its {need.found} wait states {pair}", inst, False)


def _unrepeatable(function: Function) -> Iterator[Instruction]:
    """After a page fault, XNACK repeats a whole run of adjacent accesses. So none may overwrite what one reads."""
    machine, kind = function.machine, None
    written: set[int | str] = set()
    read: set[int | str] = set()
    for inst in filter(kinds.is_issued, function.instructions()):
        traits = inst.info.traits
        previous, kind = kind, "scalar" if "SMRD" in traits else "vector" if traits & kinds.VECTOR_MEMORY else None
        if kind != previous:
            written, read = set(), set()
        if kind is not None:
            follows_load = bool(written)
            for _, reg in kinds.touched(inst):
                (written if reg.is_def else read).update(kinds.units_of(machine, reg.name))
            if follows_load and (inst.info.may_store or written & read):
                yield inst


def _clauses(pairing: Pairing, is_padded: bool) -> Iterator[Objection]:
    if pairing.before.machine.has("xnack-support") and pairing.before.machine.generation < 12:
        old = set(_unrepeatable(pairing.before))
        for inst in _unrepeatable(pairing.after) if is_padded or not old else ():
            if pairing.original.get(inst) not in old:
                yield Objection(f"{at(inst)} joins a run of accesses that XNACK could not repeat", inst, False)


def _accounted_for(function: Function, no_ops: list[Instruction]) -> set[Instruction]:
    """The no-ops that give the next instruction exactly what a rule asks, or less than a rule fears."""
    if not kinds.is_allocated(function):
        return set()
    states, found, wanted = WaitStates(function), set(), set(no_ops)
    start: Recent = {}
    for inst, recent in at_instructions(function, start, states.step, merge):
        if inst in wanted:
            padding, consumer = 0, inst
            while kinds.is_no_op(consumer) and consumer.next is not None:
                padding, consumer = padding + states.states_of(consumer), consumer.next
            for need in states.needs(recent, consumer):
                given = need.found + padding
                if padding and (given == need.states or (given < need.states and not need.is_certain)):
                    found.add(inst)
    return found


def _length(no_op: Instruction) -> int:
    return (kinds.number(no_op.operands[0]) or 0) + 1 if no_op.opcode == "S_NOP" and no_op.operands else 1


def _working(inst: Instruction, forwards: bool) -> Iterator[Instruction]:
    """The instructions of its block on one side of it that do more than delay."""
    other = inst.next if forwards else inst.prev
    while other is not None:
        if _works(other):
            yield other
        other = other.next if forwards else other.prev


def _works(inst: Instruction) -> bool:
    delays = kinds.is_no_op(inst) or kinds.is_wait(inst) or inst.opcode in kinds.ONLY_FOR_SPEED
    return kinds.is_issued(inst) and not delays and not kinds.is_cache_operation(inst)


def _surroundings(no_op: Instruction) -> tuple[object, ...]:
    above, below = islice(_working(no_op, forwards=False), _NEIGHBOURS), islice(_working(no_op, forwards=True), 1)
    return no_op.opcode, tuple(map(spelling, above)), tuple(map(spelling, below))


def _no_ops(pairing: Pairing, no_ops: list[Instruction]) -> Iterator[Objection]:
    if not no_ops:
        return
    if not kinds.is_allocated(pairing.before):  # llc has yet to order the code, so their neighbours mean nothing
        if sum(map(_length, filter(kinds.is_no_op, pairing.after.instructions()))) < sum(map(_length, no_ops)):
            yield Objection("a no-op of the original is gone or shorter, and may be needed", None, False)
        return
    spare: dict[object, int] = {}
    for inst in filter(kinds.is_no_op, pairing.after.instructions()):
        spare[_surroundings(inst)] = spare.get(_surroundings(inst), 0) + _length(inst)
    short = []
    for inst in no_ops:
        key = _surroundings(inst)
        spare[key] = spare.get(key, 0) - _length(inst)
        if spare[key] < 0:
            short.append(inst)
    accounted = _accounted_for(pairing.before, short) if short else set()
    for inst in short:
        if inst not in accounted:
            reason = f"the original's {at(inst)} is gone, shorter or among other instructions, and may be needed"
            yield Objection(reason, pairing.changed.get(inst), False)


def _code(inst: Instruction) -> int | None:
    return kinds.number(inst.operands[0]) if inst.opcode == "S_WAITCNT_DEPCTR" and inst.operands else None


def _covers(new: Instruction, old: Instruction) -> bool:
    now, was = _code(new), _code(old)
    if now is None or was is None:
        return spelling(new) == spelling(old)
    return all(now & field <= was & field for field in (*_VECTOR_FIELDS, *_SCALAR_FIELDS))


def _waits_for(inst: Instruction, fields: tuple[int, ...]) -> bool:
    code = _code(inst)
    return code is None or any(code & field != field for field in fields)


def _interlocks(pairing: Pairing, interlocks: list[Instruction]) -> Iterator[Objection]:
    for inst in interlocks:
        kept = pairing.changed.get(inst)
        if kept is None or not _covers(kept, inst):
            yield Objection(f"the original's {at(inst)} is gone or weaker, and may be needed", kept, False)
    for fields, matters in ((_VECTOR_FIELDS, _uses_vectors), (_SCALAR_FIELDS, _uses_scalars)):
        for crossing in pairing.crossings([inst for inst in interlocks if _waits_for(inst, fields)], matters):
            yield crossing.objection()


def _uses_vectors(inst: Instruction) -> bool:
    return _works(inst) and any(kinds.is_vector_register(reg) or reg.is_def for _, reg in kinds.touched(inst))


def _uses_scalars(inst: Instruction) -> bool:
    named = (reg for _, reg in kinds.touched(inst) if reg.is_def or not reg.name.startswith(("$exec", "$mode")))
    return _works(inst) and not all(map(kinds.is_vector_register, named))
