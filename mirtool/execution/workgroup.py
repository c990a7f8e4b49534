"""Runs one workgroup. Its waves are interpreters that take turns: each runs until it must wait at the barrier.

The barrier counts signals. A wave that has signalled n times may pass its wait once every wave has signalled n times.
A wave also gives up its turn after an atomic or volatile access, so that one which polls a flag lets another set it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from random import Random
from typing import NamedTuple, cast

from mirtool import ir
from mirtool.ir import Function, Instruction, Operand
from mirtool.llvm_ir import unquoted
from mirtool.semantics import abi, data
from mirtool.semantics.concrete import Concrete, Scalar, concrete
from mirtool.semantics.ordering import Order
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value, ones

from . import layout
from .buffers import GlobalMemory, Region
from .interpreter import Frame, Interpreter
from .kernel import GLOBAL, LOCAL, Dispatch, LaunchFault, Launching, Triple
from .memory import Place
from .program import MAX_DEPTH, end_of_objects, registers_to_save

_FIRST_STACK = 1 << 16  # in bytes of a lane: the stack pointer of a kernel whose prologue is not there yet
_CALL_FRAME = 1 << 12  # likewise, how far a callee's prologue would move it


class Access(NamedTuple):
    """Of LDS or of one region of global memory, and within its bounds. A lane's own stack is not reported."""

    wave: Wave
    inst: Instruction
    space: int  # GLOBAL or LOCAL
    region: Region
    lanes: Sequence[int]  # those that take part; lane 0 stands for a scalar access
    addresses: Sequence[int]  # one for each of `lanes`
    size: int
    is_store: bool
    is_atomic: bool  # an update is reported as a load and then a store
    address: Concrete  # for the whole wave, with its marks
    value: Concrete | None  # what a store writes, likewise

    @property
    def line(self) -> int:
        return self.inst.line


class Observer:
    """Watches a launch, and may raise `wave.fault(...)`. Workgroups run one after another."""

    def begin_group(self, group: Workgroup) -> None: ...

    def end_group(self, group: Workgroup) -> None: ...

    def instruction(self, wave: Wave, inst: Instruction) -> None:
        """Before it runs. PHIs are not shown."""

    def executed(self, wave: Wave, inst: Instruction) -> None:
        """After it has run, PHIs too."""

    def access(self, access: Access) -> None:
        """Before it happens."""

    def loaded(self, access: Access, value: Concrete) -> Concrete:
        """What the load gives the wave; an observer may add marks."""
        return value

    def approximated(self, wave: Wave, name: str, result: Value, inputs: Sequence[Value]) -> Value:
        """What an operation gives that hardware only approximates."""
        return result

    def signal(self, wave: Wave) -> None:
        """The wave arrives at the barrier, for the `wave.signals`th time."""

    def barrier(self, wave: Wave) -> None:
        """The wave passes the barrier, for the `wave.passed`th time. Every wave has signalled that often."""


@dataclass
class Device:
    """What the workgroups of a launch share."""

    function: Function
    rules: Launching
    dispatch: Dispatch
    memory: GlobalMemory
    segments: dict[str, int]
    observers: Sequence[Observer]
    find: Callable[[str], Function | None]
    seed: int
    choice: int

    def hooks(self, name: str) -> list[Callable[..., None]]:
        """Those that do something."""
        idle = getattr(Observer, name)
        return [getattr(each, name) for each in self.observers if getattr(type(each), name) is not idle]


class Workgroup:
    def __init__(self, device: Device, id: Triple) -> None:
        self.device, self.id = device, id
        self.lds = Region("LDS", 0, bytearray(Random(f"{device.seed} {id}").randbytes(device.dispatch.lds)))
        count = -(-device.dispatch.items // device.function.machine.wave_size)
        self.waves = [Wave(self, index) for index in range(count)]

    def run(self, step_limit: int) -> None:
        observers = self.device.observers
        for observer in observers:
            observer.begin_group(self)
        while running := [wave for wave in self.waves if not wave.has_ended]:
            ready = [wave for wave in running if not (wave.is_waiting and self._missing(wave))]
            if not ready:
                raise self._deadlock(running[0])
            for wave in ready:
                wave.resume(step_limit)
        for observer in observers:
            observer.end_group(self)

    def _missing(self, waiting: Wave) -> list[Wave]:
        return [wave for wave in self.waves if wave.signals <= waiting.passed]

    def _deadlock(self, waiting: Wave) -> LaunchFault:
        absent = self._missing(waiting)[0]
        if absent is waiting:
            return waiting.fault("barrier", "the wave waits at a barrier that it has not signalled")
        fate = "ended" if absent.has_ended else "waits"
        return waiting.fault(
            "barrier", f"wave {absent.index} never reaches this barrier: it {fate} at line {absent.inst.line}"
        )


class _Caller(NamedTuple):
    frame: Frame
    restored: list[tuple[str, Value]]  # in place of an epilogue that is not there yet
    free_objects: int
    is_tail_call: bool


class Wave(Interpreter):
    def __init__(self, group: Workgroup, index: int) -> None:
        device = self._device = group.device
        super().__init__(device.function, {}, device.seed, device.choice)
        self.group, self.index = group, index
        self.signals = self.passed = 0
        self.is_waiting = False
        self._rules = rules = device.rules
        self._before, self._after = device.hooks("instruction"), device.hooks("executed")
        self._all_lanes = range(self.wave_size)
        self._callers: list[_Caller] = []
        self._free_objects = (layout.STACK.start + layout.STACK.stop) // 2
        self._pointer = abi.abi_of(self.function).stack_pointer(self.function)
        if self._pointer:
            self.put(self._pointer, Concrete.of(_FIRST_STACK * rules.stack_unit(self.function), 32))
        for name, numbers in rules.registers(self.function, device.dispatch, device.segments, group.id, index).items():
            self.physical.put(name, concrete(self.width(name), list(numbers)))
        self.at_entry.cells.update(self.physical.cells)

    @property
    def has_ended(self) -> bool:
        return self._stopped

    def fault(self, kind: str, message: str, lane: int | None = None, line: int = 0) -> LaunchFault:
        return LaunchFault(kind, message, line or self.inst.line, self.group.id, self.index, lane)

    def resume(self, step_limit: int) -> None:
        if self.is_waiting:
            self.is_waiting = False
            self.passed += 1
            for observer in self._device.observers:
                observer.barrier(self)
        self.run(step_limit, self._show_executed if self._after else None)

    def _show_executed(self, inst: Instruction) -> None:
        for hook in self._after:
            hook(self, inst)

    def step(self, inst: Instruction) -> None:
        for hook in self._before:
            hook(self, inst)
        if inst.info.is_call and inst.uses:
            self.call(self.read(inst.uses[0], 64))
        else:
            super().step(inst)

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        if active is not None and not any(cast(Concrete, active).lanes):
            return
        if self._rules.is_trap(name):
            raise self.fault("trap", "the kernel traps")
        barrier = self._rules.barrier(name, [cast(Concrete, value).lanes[0] for value in values])
        if barrier is None:
            if self.inst.info.may_load and self.inst.memory:
                self.suspend()
            return
        if barrier.signals:
            self.signals += 1
            for observer in self._device.observers:
                observer.signal(self)
        if barrier.waits:
            self.is_waiting = True
            self.suspend()

    def approximate(self, name: str, ideal: Value, inputs: Sequence[Value]) -> Value:
        for observer in self._device.observers:
            ideal = observer.approximated(self, name, ideal, inputs)
        return ideal

    # Memory

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        if space == self.private_space:
            return super().load(address, size, space, active)
        where = cast(Concrete, address)
        lanes, addresses, count = self._taking_part(where, active, 1)
        accesses, own = self._accesses(where, space, lanes, addresses, size, None)
        if len(accesses) == 1 and len(lanes) == count and not own:
            numbers = accesses[0].region.read(accesses[0].addresses, size)
        else:
            numbers = [0] * count
            for access in accesses:
                for lane, number in zip(access.lanes, access.region.read(access.addresses, size), strict=True):
                    numbers[lane] = number
            for lane, at in own:
                numbers[lane] = self.memory.read(self._on_stack(lane, at), size, 32)[0]
        value = concrete(8 * size, numbers, None, where.marks)
        for access in accesses:
            for observer in self._device.observers:
                value = observer.loaded(access, value)
        return value

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        if space == self.private_space:
            super().store(address, value, space, active)
            return
        where, stored, size = cast(Concrete, address), cast(Concrete, value), value.bits // 8
        lanes, addresses, count = self._taking_part(where, active, len(stored.lanes))
        accesses, own = self._accesses(where, space, lanes, addresses, size, stored)
        numbers = stored.lanes if len(stored.lanes) == count else [stored.lanes[0]] * count
        for access in accesses:
            chosen = numbers if len(access.lanes) == count else [numbers[lane] for lane in access.lanes]
            access.region.write(access.addresses, size, chosen)
        for lane, at in own:
            self.memory.write(self._on_stack(lane, at), size, numbers[lane], 0, 32)

    def _on_stack(self, lane: int, address: int) -> Place:
        assert self.private_space is not None
        return self.private_space, lane, address

    def _taking_part(
        self, where: Concrete, active: Value | None, count: int
    ) -> tuple[Sequence[int], Sequence[int], int]:
        """The lanes, their addresses, and how many lanes the value has: one only if the access is a scalar one."""
        flags = (1,) if active is None else cast(Concrete, active).lanes
        if where.poison:
            self.undefined_if(where.is_poison() & (Scalar(1, 1) if active is None else active), "an address is poison")
        addresses = where.lanes
        is_flat_stack = addresses[0] >> 32 == self._rules.private_aperture
        count = self.wave_size if is_flat_stack else max(count, len(addresses), len(flags))
        if len(addresses) < count:
            addresses = [addresses[0]] * count
        if all(flags):
            return range(count), addresses, count
        return list(compress(self._all_lanes, flags)), list(compress(addresses, flags)), count

    def _accesses(
        self,
        where: Concrete,
        space: int,
        lanes: Sequence[int],
        addresses: Sequence[int],
        size: int,
        value: Concrete | None,
    ) -> tuple[list[Access], list[tuple[int, int]]]:
        """One for each region that is reached, and the lanes whose flat addresses lead to their own stacks."""
        if not lanes:
            return [], []
        if space not in (GLOBAL, LOCAL):
            raise UnsupportedError(f"a launch has no address space {space}")
        lowest, own = min(addresses), list[tuple[int, int]]()
        region = self.group.lds if space == LOCAL else self._device.memory.near(lowest)
        if region is not None and region.holds(lowest, max(addresses), size):
            parts = [(region, lanes, addresses)]
        else:
            parts = list(self._sort_lanes(space, zip(lanes, addresses, strict=True), size, value is not None, own))
        accesses, inst, is_store = [], self.inst, value is not None
        is_atomic = self._rules.is_atomic(inst)
        for region, lanes, addresses in parts:
            if is_store and not region.is_writable:
                raise self.fault("read-only", f"a store to {region.name}, which is read-only", lanes[0])
            space = LOCAL if region is self.group.lds else GLOBAL
            accesses.append(
                Access(self, inst, space, region, lanes, addresses, size, is_store, is_atomic, where, value)
            )
            for observer in self._device.observers:
                observer.access(accesses[-1])
        return accesses, own

    def _sort_lanes(
        self, space: int, places: Iterable[tuple[int, int]], size: int, is_store: bool, own: list[tuple[int, int]]
    ) -> Iterable[tuple[Region, Sequence[int], Sequence[int]]]:
        found: dict[Region, tuple[list[int], list[int]]] = {}
        for lane, address in places:
            if address >> 32 == self._rules.private_aperture:
                own.append((lane, address & ones(32)))
                continue
            region: Region | None = self.group.lds
            if space == LOCAL or address >> 32 == self._rules.local_aperture:
                address &= ones(32)
            else:
                region = self._device.memory.near(address)
            if region is None or not region.holds(address, address, size if is_store else self._needed(address, size)):
                raise self._stray(region, lane, address, size, is_store)
            lanes, addresses = found.setdefault(region, ([], []))
            lanes.append(lane)
            addresses.append(address)
        return ((region, *lists) for region, lists in found.items())

    def _needed(self, address: int, size: int) -> int:
        """llc widens a scalar load as far as its alignment allows, since that cannot reach another page."""
        results = self.inst.defs
        is_scalar = bool(results) and not self.is_per_lane(results[0].name)
        is_promised = size == 4 or any((each.align or size) >= size for each in self.inst.memory)
        return 1 if is_scalar and is_promised and address % size == 0 else size

    def _stray(self, region: Region | None, lane: int, address: int, size: int, is_store: bool) -> LaunchFault:
        what = f"a {'store' if is_store else 'load'} of {size} byte{'s' * (size > 1)}"
        if region is None:
            reason = "through a null pointer" if address < 1 << 28 else "outside every buffer"
            return self.fault("out-of-bounds", f"{what} at {address:#x}, {reason}", lane)
        outside = f"outside {region.name}, which has {len(region.content):,} bytes"
        return self.fault("out-of-bounds", f"{what} at offset {address - region.start:,}, {outside}", lane)

    # Symbols

    def address_of(self, symbol: Operand, bits: int) -> Value:
        plain = ir.without_target_flags(symbol)
        if not isinstance(plain, ir.Global):
            return super().address_of(symbol, bits)
        address = self._place(unquoted(plain.name)) + plain.offset
        if self._rules.is_slot(symbol):
            slot = layout.slot_of(self.function, plain)
            entry = Region(f"the address of {plain}", slot, bytearray(address.to_bytes(8, "little")), False)
            address = self._device.memory.variables.setdefault(slot, entry).start
        elif isinstance(symbol, ir.TargetFlagged):
            if symbol.flags[0] not in self.semantics.address_parts:
                raise UnsupportedError(f"what {symbol} stands for is not known")
            address >>= self.semantics.address_parts[symbol.flags[0]]
        return self.constant(address, bits)

    def _place(self, name: str) -> int:
        """A variable of global memory comes to be when its address is first taken."""
        function, variables = self.function, self._device.memory.variables
        found = data.global_variable(function, name)
        if found is not None and found.address_space == LOCAL:
            fixed = function.ir.module.absolute_address(name)
            if fixed is None and found.size:
                raise UnsupportedError(f"where @{name} lies in LDS is not known")
            return self._rules.static_lds(self._device.function) if fixed is None else fixed
        start = layout.named_address(function, name)
        if found is not None and start not in variables:
            if not found.has_initializer:
                raise UnsupportedError(f"the file does not say what @{name} holds")
            region = variables[start] = Region(f"@{name}", start, bytearray(), not found.is_constant)
            region.content += data.global_image(function, name, self._place).content
        return start

    # Calls

    def call(self, address: Value) -> None:
        name = layout.name_at(self.function, cast(Concrete, address).lanes[0])
        callee = None if name is None else self._device.find(name)
        if callee is None or not callee.blocks:
            raise UnsupportedError(f"the file has no code for '{name}'" if name else "no function lies at that address")
        if len(self._callers) >= MAX_DEPTH:
            raise UnsupportedError(f"calls are nested more than {MAX_DEPTH:,} deep")
        self._transfer = partial(self._enter_function, callee)

    def _enter_function(self, callee: Function) -> None:
        """A tail call is run as a call after which the caller returns."""
        assert self._pointer
        if self.inst.info.is_return and self._callers and self._callers[-1].restored:
            self.put(*self._callers[-1].restored[-1])  # the stack pointer, where the stack arguments start
        unit, entry = self._rules.stack_unit(callee), cast(Concrete, self.read(self._pointer))
        caller = _Caller(self.frame, [], self._free_objects, self.inst.info.is_return)
        self._callers.append(caller)
        objects = layout.stack_addresses(callee, entry.lanes[0] // unit, self._free_objects, 16)
        if not callee.analysis(layout.is_laid_out):
            mask = next((each for each in self.inst.operands if type(each) is ir.RegisterMask), None)
            caller.restored.extend((name, self.get(name, bits)) for name, bits in registers_to_save(callee, mask))
            caller.restored.append((self._pointer, entry))
            self.put(self._pointer, entry + _CALL_FRAME * unit)
            self._free_objects = end_of_objects(callee, objects, self._free_objects)
        self._switch_to(Frame(callee, callee.blocks[0], objects))
        self._begin_block(None, callee.blocks[0])

    def _switch_to(self, frame: Frame) -> None:
        super()._switch_to(frame)
        self._per_lane = frame.function.analysis(_per_lane_registers)
        self.control_masks = self.semantics.lanes.control_masks(frame.function)

    def stop(self, condition: Value | None = None) -> None:
        if self._callers and abi.way_out(self.inst).startswith(abi.RETURNS):
            self._transfer = self._return
        else:
            self._stopped = self._holds(condition)

    def _return(self) -> None:
        while True:
            frame, restored, self._free_objects, is_tail_call = self._callers.pop()
            for name, value in restored:
                self.put(name, value)
            if not (is_tail_call and self._callers):
                break
        self._switch_to(frame)


def _per_lane_registers(function: Function) -> dict[str, bool]:
    """Filled as the waves ask."""
    return {}
