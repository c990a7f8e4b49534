"""The accesses that are in flight, from one instruction to the next.

An access joins one or two queues, and each queue adds to one of the hardware's counters. A wait holds the wave until a
counter is at most n. In a queue that completes in order, that ends every access with n or more behind it, whatever the
counter's other queues hold. In any other queue only a wait for zero ends anything.

A queue is a tuple of sets of instructions, newest first, each set a bit mask. Along one run each set has at most one
member; where paths meet, the sets are united. `Counters.step` and `Counters.too_early` serve both uses.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from mirtool.ir import Function, Instruction, Reg
from mirtool.ir.operands import Mnemonic

from . import instructions as kinds
from .instructions import number, touched, units_of


class Queue(NamedTuple):
    counter: str
    in_order: bool


InFlight = Mapping[Queue, tuple[int, ...]]

OUTSIDE = 1  # the bit of whatever a caller or a callee left in flight
LOADS, STORES, SAMPLES, RAYS, LDS, SCALARS, EXPORTS = "load", "store", "sample", "bvh", "ds", "km", "exp"
_COUNTERS = (LOADS, STORES, SAMPLES, RAYS, LDS, SCALARS, EXPORTS)
_MARKS = Queue("mark", True)  # loads into LDS, by the number of ASYNCMARKs since
_DEEPEST = 64  # no counter counts further
FIRST_WITH_STORE_COUNTER, FIRST_WITH_SPLIT_COUNTERS = 10, 12
_OLDER_NAMES = {"vm": (LOADS, SAMPLES, RAYS), "lgkm": (LDS, SCALARS), "vs": (STORES,)}
_SINGLE_WAIT = re.compile(r"S_WAIT(?:CNT)?_(VM|VS|LGKM|EXP|LOAD|STORE|SAMPLE|BVH|DS|KM)CNT(?:_soft)?")
_DOUBLE_WAIT = re.compile(r"S_WAIT_(LOAD|STORE)CNT_DSCNT")
_PACKED_WAITS = ("S_WAITCNT", "S_WAITCNT_soft")
_LDS_WAITS = ("WAIT_ASYNCMARK", "S_WAITCNT_lds_direct")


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
        self.write_backs = 0  # BUFFER_WBL2: llc drops a soft wait that would end nothing else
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
        self.write_backs |= bit * (inst.opcode == "BUFFER_WBL2")
        if kinds.loads_into_lds(inst):
            self.lds_loads |= bit
            self.async_loads |= bit * inst.info.is_opaque  # Triton's LLVM adds an operand that says so
        reads_late = any(queue.counter == EXPORTS for queue in queues) and not kinds.is_unknown(inst)
        for _, reg in touched(inst):
            is_data = kinds.is_vector_register(reg) and (not inst.named("vdata") or reg == inst.named("vdata"))
            if reg.is_def or (reads_late and is_data):
                table = self._writers if reg.is_def else self._readers
                for unit in units_of(self.machine, reg.name):
                    table[unit] = table.get(unit, 0) | bit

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
