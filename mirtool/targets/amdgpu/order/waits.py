"""Checks a function's waits against the original's, by following the accesses that are in flight.

Where paths meet, all that is in flight on any of them counts as in flight, so a missing wait is not overlooked.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from mirtool.checks.rules import Objection
from mirtool.ir import Function, Instruction, Reg
from mirtool.ir.operands import Mnemonic

from . import instructions as kinds
from .instructions import number, touched, units_of
from .pairing import Pairing, at, at_instructions

OUTSIDE = 1  # the bit of whatever a caller or a callee left in flight
LOADS, STORES, SAMPLES, RAYS, LDS, SCALARS, EXPORTS = "load", "store", "sample", "bvh", "ds", "km", "exp"
_COUNTERS = (LOADS, STORES, SAMPLES, RAYS, LDS, SCALARS, EXPORTS)
_DEEPEST = 64  # no counter counts further
FIRST_WITH_STORE_COUNTER, FIRST_WITH_SPLIT_COUNTERS = 10, 12
_OLDER_NAMES = {"vm": (LOADS, SAMPLES, RAYS), "lgkm": (LDS, SCALARS), "vs": (STORES,)}
_SINGLE_WAIT = re.compile(r"S_WAIT(?:CNT)?_(VM|VS|LGKM|EXP|LOAD|STORE|SAMPLE|BVH|DS|KM)CNT(?:_soft)?")
_DOUBLE_WAIT = re.compile(r"S_WAIT_(LOAD|STORE)CNT_DSCNT")
_PACKED_WAITS = ("S_WAITCNT", "S_WAITCNT_soft")
_LDS_WAITS = ("WAIT_ASYNCMARK", "S_WAITCNT_lds_direct")

# The accesses that are in flight, from one instruction to the next.
#
# An access joins one or two queues, and each queue adds to one of the hardware's counters. A wait holds the wave until
# a counter is at most n. In a queue that completes in order, that ends every access with n or more behind it, whatever
# the counter's other queues hold. In any other queue only a wait for zero ends anything.
#
# A queue is a tuple of sets of instructions, newest first, each set a bit mask. Along one run each set has at most one
# member; where paths meet, the sets are united. `Counters.step` and `Counters.too_early` serve both uses.


class Queue(NamedTuple):
    counter: str
    in_order: bool


InFlight = Mapping[Queue, tuple[int, ...]]

_MARKS = Queue("mark", True)  # loads into LDS, by the number of ASYNCMARKs since


def is_counter_wait(inst: Instruction) -> bool:
    """Whether this module knows what it waits for."""
    name = inst.opcode
    if name in (*_PACKED_WAITS, *_LDS_WAITS, "S_WAIT_IDLE"):
        return True
    return name.startswith("S_WAIT") and bool(_SINGLE_WAIT.fullmatch(name) or _DOUBLE_WAIT.fullmatch(name))


def _limits(inst: Instruction, generation: int) -> dict[str, int]:
    """By the names that the instruction uses."""
    name, last = inst.opcode, next(reversed(inst.explicit_operands), None)
    if name == "S_WAIT_IDLE":
        return dict.fromkeys(_COUNTERS, 0)
    if isinstance(last, Mnemonic):
        return {counter.lower(): int(count) for counter, count in re.findall(r"([A-Za-z]+)cnt_(\d+)", last.name)}
    code = number(last)
    if code is None:
        return {}
    if name in _PACKED_WAITS:
        if generation >= 11:
            fields = {"vm": (code >> 10 & 63, 63), "lgkm": (code >> 4 & 63, 63), EXPORTS: (code & 7, 7)}
        else:
            vm = (code & 15 | code >> 10 & 48, 63) if generation >= 9 else (code & 15, 15)
            most = 63 if generation == 10 else 15
            fields = {"vm": vm, "lgkm": (code >> 8 & most, most), EXPORTS: (code >> 4 & 7, 7)}
        return {counter: count for counter, (count, most) in fields.items() if count < most}
    if double := _DOUBLE_WAIT.fullmatch(name):
        return {double[1].lower(): code >> 8 & 63, LDS: code & 63}
    single = _SINGLE_WAIT.fullmatch(name)
    adds_register = any(not reg.implicit and "null" not in reg.name for reg in inst.uses)
    return {single[1].lower(): code} if single and not adds_register and code >= 0 else {}


def merge(first: InFlight, second: InFlight) -> InFlight:
    return {
        queue: tuple(a | b for a, b in zip_longest(first.get(queue, ()), second.get(queue, ()), fillvalue=0))
        for queue in {*first, *second}
    }


def members(in_flight: InFlight, counters: tuple[str, ...] = _COUNTERS) -> int:
    return reduce(or_, (each for queue, sets in in_flight.items() if queue.counter in counters for each in sets), 0)


class Early(NamedTuple):
    """A register that is touched while an access still has to write or to read it."""

    access: Instruction | None  # None for what the caller left in flight
    register: Reg
    counter: str


class Counters:
    def __init__(self, function: Function) -> None:
        self.function, self.machine = function, function.machine
        self.generation = self.machine.generation
        self.accesses: list[Instruction | None] = [None]  # by their bits
        self.bit: dict[Instruction, int] = {}
        self._queues: dict[Instruction, tuple[Queue, ...]] = {}
        self._limits: dict[Instruction, dict[str, int]] = {}
        self._writers: dict[int | str, int] = {}  # by register unit
        self._readers: dict[int | str, int] = {}
        self.lds_loads = self.async_loads = 0
        for inst in function.instructions():
            if is_counter_wait(inst):
                self._limits[inst] = self._in_our_names(_limits(inst, self.generation))
            elif (count := number(inst.named("waitexp"))) is not None:
                self._limits[inst] = {EXPORTS: count}
            elif queues := self._queues_of(inst):
                self._add(inst, queues)

    def _in_our_names(self, limits: dict[str, int]) -> dict[str, int]:
        return {ours: count for name, count in limits.items() for ours in _OLDER_NAMES.get(name, (name,))}

    @property
    def store_counter(self) -> str:
        return STORES if self.generation >= FIRST_WITH_STORE_COUNTER else LOADS

    def _all_counters(self) -> tuple[str, ...]:
        if self.generation >= FIRST_WITH_SPLIT_COUNTERS:
            return _COUNTERS
        return tuple({LOADS: 0, self.store_counter: 0, LDS: 0, EXPORTS: 0})

    def _queues_of(self, inst: Instruction) -> tuple[Queue, ...]:
        traits, name = inst.info.traits, inst.opcode
        if kinds.is_unknown(inst):
            return tuple(Queue(counter, False) for counter in self._all_counters())
        if "SMRD" in traits or name.startswith(("S_SENDMSG", "S_GET_BARRIER_STATE", "S_BARRIER_SIGNAL_ISFIRST")):
            return () if "PREFETCH" in name else (Queue(SCALARS, False),)
        if "EXP" in traits or "LDSDIR" in traits:
            return (Queue(EXPORTS, True),)
        if "DS" in traits and "LGKM_CNT" in traits:
            is_global = "GWS" in traits or number(inst.named("gds"))
            return (Queue(LDS, False), Queue(EXPORTS, False)) if is_global else (Queue(LDS, True),)
        if not traits & kinds.VECTOR_MEMORY or "PREFETCH" in name or "ASYNC" in name:
            return ()
        if kinds.is_cache_operation(inst) and "INV" in name and name != "GLOBAL_WBINV":
            return (Queue(LOADS, False),) if name == "GLOBAL_INV" else ()
        counter = LOADS if inst.info.def_count or kinds.loads_into_lds(inst) else self.store_counter
        if counter == LOADS and self.generation >= FIRST_WITH_SPLIT_COUNTERS:
            counter = RAYS if "BVH" in name else SAMPLES if "VSAMPLE" in traits else LOADS
        spaces = {access.address_space for access in inst.memory} or {kinds.FLAT_SPACE}
        if (
            name.startswith("FLAT_")
            and spaces & {kinds.FLAT_SPACE, kinds.LOCAL_SPACE}
            and not self.machine.has("tgsplit")
        ):
            in_order = self.generation >= FIRST_WITH_STORE_COUNTER
            return Queue(counter, in_order), Queue(LDS, in_order)
        if self.generation == 6 and inst.info.may_store:  # its data is read late
            return Queue(counter, True), Queue(EXPORTS, True)
        return (Queue(counter, True),)

    def _add(self, inst: Instruction, queues: tuple[Queue, ...]) -> None:
        bit = self.bit[inst] = 1 << len(self.accesses)
        self.accesses.append(inst)
        self._queues[inst] = queues
        if kinds.loads_into_lds(inst):
            self.lds_loads |= bit
            self.async_loads |= bit * kinds.is_async(inst)
        reads_late = any(queue.counter == EXPORTS for queue in queues) and not kinds.is_unknown(inst)
        for _, reg in touched(inst):
            is_data = kinds.is_vector_register(reg) and (not inst.named("vdata") or reg == inst.named("vdata"))
            if reg.is_def or (reads_late and is_data):
                table = self._writers if reg.is_def else self._readers
                for unit in units_of(self.machine, reg.name):
                    table[unit] = table.get(unit, 0) | bit

    def queues(self, inst: Instruction) -> tuple[Queue, ...]:
        return self._queues.get(inst, ())

    def limits(self, inst: Instruction) -> Mapping[str, int]:
        """The count that it waits for, by counter."""
        return self._limits.get(inst, {})

    def start(self) -> InFlight:
        if kinds.is_entry_point(self.function):
            return {}
        return {Queue(counter, False): (OUTSIDE,) for counter in self._all_counters()}

    def step(self, in_flight: InFlight, inst: Instruction) -> InFlight:
        if inst in self._limits:
            return self._wait(in_flight, inst)
        if inst in self._queues:
            changed, bit = dict(in_flight), self.bit[inst]
            for queue in self._queues[inst]:
                changed[queue] = (
                    _pushed(changed.get(queue, ()), bit) if queue.in_order else _joined(changed, queue, bit)
                )
            if bit & self.lds_loads:
                changed[_MARKS] = _joined(changed, _MARKS, bit)
            return changed
        if inst.opcode == "ASYNCMARK":
            return {**in_flight, _MARKS: _pushed(in_flight.get(_MARKS, ()), 0)}
        if inst.info.is_call:  # a callee waits for all but the stores that have a counter of their own
            if self.store_counter == LOADS:
                return {}
            return {Queue(STORES, False): (members(in_flight, (STORES,)) | OUTSIDE,)}
        return in_flight

    def _wait(self, in_flight: InFlight, inst: Instruction) -> InFlight:
        if inst.opcode in _LDS_WAITS:
            ended = self.lds_loads & ~self.async_loads
            if inst.opcode == "WAIT_ASYNCMARK":
                count = number(inst.operands[0]) if inst.operands else None
                if count is None or count < 0:
                    return in_flight
                in_flight = {**in_flight, _MARKS: in_flight.get(_MARKS, ())[: count + 1]}
                ended = self.lds_loads & ~members(in_flight, (_MARKS.counter,))
            return {queue: tuple(each & ~ended for each in sets) for queue, sets in in_flight.items()}
        limits, left = self._limits[inst], {}
        for queue, sets in in_flight.items():
            count = limits.get(queue.counter)
            if count != 0:
                left[queue] = sets[:count] if count and queue.in_order and count < _DEEPEST - 1 else sets
        return left

    def too_early(self, in_flight: InFlight, inst: Instruction) -> Iterator[Early]:
        if not in_flight or not kinds.is_issued(inst) or kinds.is_wait(inst):
            return
        if inst in self._limits:
            in_flight = self._wait(in_flight, inst)
        own = self._queues.get(inst, ())
        for position, reg in touched(inst):
            only_writes = reg.is_def or ("D16" in inst.opcode and inst.tied_def(position) is not None)
            writers = readers = 0
            for unit in units_of(self.machine, reg.name):
                writers |= self._writers.get(unit, 0)
                readers |= self._readers.get(unit, 0) if reg.is_def else 0
            for queue, sets in in_flight.items():
                wanted = writers | readers * (queue.counter == EXPORTS) | OUTSIDE * (queue.counter != STORES)
                found = reduce(or_, sets, 0) & wanted
                for access in self.named(found):
                    if not (only_writes and queue in own and access and self._writes_in_turn(queue, access, inst)):
                        yield Early(access, reg, queue.counter)

    def _writes_in_turn(self, queue: Queue, first: Instruction, second: Instruction) -> bool:
        """Whether two accesses of a queue write a register in the order of their issue."""
        if not queue.in_order or self._queues[first] != self._queues[second] or len(self._queues[first]) > 1:
            return False
        if queue.counter in (LDS, EXPORTS):
            return not first.info.may_store or queue.counter == LDS
        samples = ["ssamp" in each.info.index or "MSAA" in each.opcode for each in (first, second)]
        is_alike = self.generation < FIRST_WITH_STORE_COUNTER or samples[0] == samples[1]
        return self.generation < FIRST_WITH_SPLIT_COUNTERS and is_alike

    def named(self, bits: int) -> Iterator[Instruction | None]:
        while bits:
            place = bits.bit_length() - 1
            yield self.accesses[place]
            bits ^= 1 << place


def _pushed(sets: tuple[int, ...], newest: int) -> tuple[int, ...]:
    if len(sets) < _DEEPEST:
        return newest, *sets
    return newest, *sets[:-2], sets[-2] | sets[-1]


def _joined(in_flight: InFlight, queue: Queue, bit: int) -> tuple[int, ...]:
    newest, *older = in_flight.get(queue) or (0,)
    return newest | bit, *older


# Waits do two jobs, and the changed function must do both as well as the original.
#
# They keep registers from being used before their loads have arrived. That is asked only of code that has had those
# waits inserted. And they end an access before something that others may take as a sign that it has ended: a barrier,
# an atomic, a cache operation, a call or the return. That is asked wherever the original does it, with soft waits too.


def in_flight_at(counters: Counters) -> dict[Instruction, InFlight]:
    return dict(at_instructions(counters.function, counters.start(), counters.step, merge))


def has_data_waits(function: Function) -> bool:
    """Whether it looks as si-insert-waitcnts leaves it."""
    names = {inst.opcode for inst in function.instructions() if is_counter_wait(inst)}
    return any(map(_is_final, names)) and kinds.is_allocated(function)


def _is_final(wait: str) -> bool:
    return wait.startswith("S_") and not wait.endswith(("_soft", "_lds_direct"))


class _Side:
    def __init__(self, function: Function) -> None:
        self.counters = Counters(function)
        self.in_flight = in_flight_at(self.counters)

    def too_early(self, only_unknown: bool) -> Iterator[tuple[Instruction, Early]]:
        if only_unknown and not any(map(kinds.is_unknown, self.counters.bit)):
            return
        for inst, in_flight in self.in_flight.items():
            for early in self.counters.too_early(in_flight, inst):
                if not only_unknown or (early.access and kinds.is_unknown(early.access)):
                    yield inst, early


def objections(pairing: Pairing) -> Iterator[Objection]:
    if any(map(is_counter_wait, pairing.before.instructions())):
        before, after = _Side(pairing.before), _Side(pairing.after)
        yield from _registers(pairing, before, after)
        yield from _order(pairing, before, after)


def _registers(pairing: Pairing, before: _Side, after: _Side) -> Iterator[Objection]:
    """What the original does too early is no objection. Nobody inserts the waits of inline assembly later."""
    only_unknown = not has_data_waits(pairing.before)
    faults = {(inst, early.access, early.counter) for inst, early in before.too_early(only_unknown)}
    is_sound = all(access is None or kinds.is_unknown(access) for _, access, _ in faults)
    if not is_sound and awaits_llc(pairing.before):
        only_unknown = True
    trusts_caller = {counter for _, access, counter in faults if access is None}
    for inst, (access, reg, counter) in after.too_early(only_unknown):
        use = f"{at(inst)} {'overwrites' if reg.is_def else 'reads'} {reg.name}"
        if access is None:
            if counter not in trusts_caller:
                yield Objection(f"{use} with no wait for what the caller left in flight", inst, False)
        elif (pairing.original.get(inst), pairing.original.get(access, access), counter) not in faults:
            yield Objection(f"{use} with no wait for {at(access)}", inst, is_sound and not kinds.is_unknown(access))


def awaits_llc(function: Function) -> bool:
    """Whether it has fences or soft waits, which llc has yet to replace."""
    return any(
        inst.opcode == "ATOMIC_FENCE" or (is_counter_wait(inst) and not _is_final(inst.opcode))
        for inst in function.instructions()
    )


def _leaves(inst: Instruction) -> bool:
    """The hardware itself waits at the end of a program."""
    return inst.info.is_call or (inst.info.is_return and not inst.opcode.startswith("S_ENDPGM"))


def _is_sign(inst: Instruction) -> bool:
    if inst.opcode.startswith(("S_SENDMSG", "S_TRAP", "S_MEMTIME", "S_MEMREALTIME", "S_ICACHE_INV", "DS_GWS")):
        return True
    return kinds.is_barrier(inst) or kinds.is_cache_operation(inst) or kinds.is_ordered(inst) or kinds.is_unknown(inst)


def _is_awaited_by_all(access: Instruction) -> bool:
    """Whether plain accesses may depend on its having ended."""
    return _is_sign(access) or kinds.loads_into_lds(access) or ("SMRD" in access.info.traits and access.info.may_store)


def _order(pairing: Pairing, before: _Side, after: _Side) -> Iterator[Objection]:
    old_bits, new_bits = before.counters.bit, after.counters.bit
    begun = dict(at_instructions(pairing.before, OUTSIDE, lambda bits, inst: bits | old_bits.get(inst, 0), or_))
    shared = OUTSIDE + sum(bit for inst, bit in new_bits.items() if _is_shared(inst))
    # Later accesses stay behind an invalidation without a wait.
    awaited = sum(bit for inst, bit in new_bits.items() if _is_awaited_by_all(inst) and inst.opcode != "GLOBAL_INV")
    for inst, in_flight in after.in_flight.items():
        if _leaves(inst):
            relevant = -1
        elif _is_sign(inst):
            relevant = shared
        elif kinds.is_access(inst) and not kinds.is_unshared(inst):
            relevant = awaited | shared & members(in_flight, (STORES,))  # no register needs a wait for stores
        else:
            continue
        original = pairing.original.get(inst)
        if not relevant or (original is None and kinds.is_cache_operation(inst)):
            continue
        for counter in sorted({queue.counter for queue in in_flight} - {"mark"}):
            if counter == EXPORTS and not _leaves(inst):
                continue
            ended = -1 if original not in begun else begun[original] & ~members(before.in_flight[original], (counter,))
            for access in after.counters.named(members(in_flight, (counter,)) & relevant):
                partner = None if access is None else pairing.original.get(access)
                if not _is_sign(inst) and _precedes(original, partner) and _precedes(access, inst):
                    continue  # the two changed places, and the values show whether they may
                if ended & (OUTSIDE if access is None else old_bits.get(partner, ~OUTSIDE) if partner else ~OUTSIDE):
                    is_known = original is not None and partner is not None
                    if is_known or access is None or not kinds.is_cache_operation(access):
                        yield _unfinished(access, inst, is_known)


def _precedes(first: Instruction | None, second: Instruction | None) -> bool:
    """Within one block, with no wait between them."""
    if first is None or second is None or first.block is not second.block:
        return False
    later = first.next
    while later is not None and later is not second and not is_counter_wait(later):
        later = later.next
    return later is second


def _is_shared(access: Instruction) -> bool:
    """Permutes go through the LDS queue too, but reach no memory."""
    return _is_sign(access) or (kinds.is_access(access) and not kinds.is_unshared(access))


def _unfinished(access: Instruction | None, inst: Instruction, is_known: bool) -> Objection:
    if access is None:
        return Objection(f"no wait ends the accesses of a caller or a callee before {at(inst)}", inst, False)
    if not is_known:
        return Objection(f"{at(access)} may be unfinished at {at(inst)}, and one of them is new", inst, False)
    releases = any(order in ("release", "acq_rel", "seq_cst") for each in inst.memory for order in each.orderings)
    is_certain = kinds.is_access(access) and access.info.may_store and (kinds.is_barrier(inst) or releases)
    return Objection(f"{at(access)} is no longer waited for before {at(inst)}", inst, is_certain)
