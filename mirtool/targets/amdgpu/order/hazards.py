"""Finished code must keep its producers and consumers as far apart as the hardware needs.

A pair that a rule knows may not be nearer than the rule says, unless the original has a pair of the same opcodes that
is as near. A no-op that such a pair accounts for may give way to useful work. Any other has a reason that is not known
here, so it must stay, as long as it was and among the same instructions.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from mirtool.checks.rules import Objection
from mirtool.ir import Function, Instruction

from .flow import at_instructions
from . import instructions as kinds
from .counters import is_counter_wait
from .pairing import Pairing, at, spelling
from .wait_states import Need, Recent, WaitStates, merge
from .waits import has_data_waits

_NEIGHBOURS = 4  # how far back the reason for a no-op is taken to lie
_VECTOR_FIELDS = (0xF000, 0x1C)  # of S_WAITCNT_DEPCTR: va_vdst and vm_vsrc
_SCALAR_FIELDS = (0xE00, 0x100, 0x80, 0x2, 0x1)  # va_sdst, va_ssrc, hold_cnt, va_vcc and sa_sdst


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
