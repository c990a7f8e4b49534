"""Runs a function on integers: SSA, PHI-free or register-allocated, and on a GPU a whole wave at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from itertools import repeat
from operator import or_
from random import Random
from typing import NamedTuple, cast

from mirtool.errors import MirError
from mirtool.ir import Block, Function, Imm, Instruction, Operand, Reg, StackRef
from mirtool.ir.instruction import DEBUG_OPCODES, PHI_OPCODES
from mirtool.semantics import abi, phis
from mirtool.semantics.concrete import Concrete, Scalar, concrete
from mirtool.semantics.ordering import Order
from mirtool.semantics.physical import Cell, PhysicalRegisters, WholeRegisters, is_zero
from mirtool.semantics.registry import Meaning, meaning_of
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, ones

from . import layout
from .layout import Constants
from .memory import SHARED, Memory, Place, noise

DEFAULT_STEP_LIMIT = 1_000_000

_BEFORE_CODE = PHI_OPCODES | DEBUG_OPCODES
_FIRST_FRAME = 1 << 12  # the unit of its room, so that two versions of a function have one stack pointer

Inputs = Mapping[str, Sequence[int]]
"""Physical registers, each with one number or with one for each lane, repeated to fill the wave."""


class NoSemanticsError(MirError):
    """The run met an instruction whose result it would have to guess."""


class UndefinedBehaviourError(MirError):
    pass


class StepLimitError(MirError):
    pass


class Effect(NamedTuple):
    name: str
    values: tuple[Concrete, ...]
    active: Concrete
    line: int
    order: Order | None = None

    def __str__(self) -> str:
        return f"{self.order} {self.name}" if self.order else self.name


class _Decoded:
    """What runs have found out about a function's code."""

    def __init__(self, function: Function) -> None:
        self.code: dict[Block, list[Instruction]] = {}
        self.meanings: dict[Instruction, Meaning | None] = {}
        self.widths: dict[str, int] = {}  # of the registers that the tables or the function describe
        self.addresses: dict[Operand, int] = {}


@dataclass(slots=True)
class Frame:
    """One call of a function, and how far it has come."""

    function: Function
    block: Block
    objects: layout.ObjectAddresses | None = None  # the first frame's are placed when they are needed
    virtual: dict[str, Value] = field(default_factory=dict)
    rest: Iterator[Instruction] = field(default_factory=lambda: iter(()))  # of the block
    before_arguments: Value | None = None  # the stack pointer, while a call's arguments have moved it


class Interpreter(State):
    """`seed` decides the registers and the memory that nothing set; `choice`, the values that are arbitrary.

    With choice 0 they are all zeros, with 1 all ones, and otherwise pseudo-random.
    """

    def __init__(self, function: Function, inputs: Inputs, seed: int = 0, choice: int = 2) -> None:
        super().__init__(function)
        if not function.blocks:
            raise function.error(f"'{function.name}' has no body")
        self._first = Frame(function, function.blocks[0])
        self._switch_to(self._first)
        self.control_masks = self.semantics.lanes.control_masks(function)
        self.seed = seed
        self.constants = function.analysis(Constants)
        self._taken: dict[tuple[Function, Operand], int] = {}  # the addresses of symbols
        self.memory = Memory(seed, self.constants.byte)
        self.effects: list[Effect] = []
        self.results: dict[str, Concrete] = {}
        self.inst: Instruction  # the one that is running; in the end, the one that returned
        self.steps = 0
        self.ran_off_the_end = False  # of the last block
        self.is_suspended = False
        self.physical = WholeRegisters(self.machine, self.untouched)
        self._whole = self.physical.whole
        self._is_constant = cache(self.machine.registers.is_constant)
        self._parts: dict[str, tuple[int, int]] = {}
        self._has_started = False
        self._room = 0  # how far the stack pointer was moved in place of the first function's prologue
        self._transfer: Callable[[], None] | None = None  # what to do once the running instruction is done
        self._choice = choice
        self._random = Random(choice)
        self._target: Block | None = None
        self._stopped = False
        self._active: tuple[Value | None, Concrete] = None, Concrete.of(1, 1)  # with the mask that it is for
        if self.wave_size:
            mask = self.semantics.lanes.whole_mask
            self.put(mask, Concrete.of(ones(self.wave_size), self.width(mask)))
        self.stack_pointer = None if self.wave_size else abi.abi_of(function).stack_pointer(function)
        self.frame_base = layout.caller_frame(function, seed)  # where the stack arguments start
        self._start_stack(inputs)
        for name, numbers in inputs.items():
            self._set_input(name, numbers)
        self.at_entry = PhysicalRegisters(self.machine, self._initial)
        self.at_entry.cells.update(self.physical.cells)

    def _start_stack(self, inputs: Inputs) -> None:
        if not self.stack_pointer:
            return
        pushed, bits = abi.abi_of(self.function).pushed_bytes, self.width(self.stack_pointer, 64)
        if self.stack_pointer in inputs:
            self.frame_base = (inputs[self.stack_pointer][0] & ones(bits)) + pushed
        self.put(self.stack_pointer, Concrete.of(self.frame_base - pushed, bits))

    def _move_stack_pointer(self, distance: int) -> None:
        if distance and self.stack_pointer:
            self.put(self.stack_pointer, self.get(self.stack_pointer, self.width(self.stack_pointer, 64)) + distance)

    def place_objects(self) -> layout.ObjectAddresses:
        """Where the first function's stack objects lie. A subclass may put them elsewhere; it is asked once."""
        return layout.scattered_objects(self.function, self.frame_base, self.seed, {})

    @property
    def objects(self) -> layout.ObjectAddresses:
        if self.frame.objects is None:
            self.frame.objects = self.place_objects()
        return self.frame.objects

    def _set_input(self, name: str, numbers: Sequence[int]) -> None:
        bits = self.input_width(name)
        count = self.wave_size if self.is_per_lane(name) else 1
        self.put(name, concrete(bits, [numbers[lane % len(numbers)] & ones(bits) for lane in range(count)]))

    def input_width(self, name: str) -> int:
        return self.width(name, self._width_by_use(name))

    def _width_by_use(self, name: str) -> int:
        """For a back end without tables, a register is as wide as what it is first copied to."""
        if not self.machine.has_tables:
            for inst in self.function.instructions():
                if inst.opcode == "COPY" and inst.reg(1).name == name and inst.reg(0).sub is None:
                    return self.width(inst.reg(0), 64)
        return 64

    # Walking the blocks

    def run(self, step_limit: int = DEFAULT_STEP_LIMIT, watch: Callable[[Instruction], None] | None = None) -> None:
        """`watch` sees each instruction, PHIs too, once it has run. A suspended run goes on where it was."""
        self.is_suspended = False
        try:
            if not self._has_started:
                self.start()
            while not (self._stopped or self.is_suspended):
                frame = self.frame
                for inst in frame.rest:
                    self.inst = inst
                    self.steps += 1
                    if self.steps > step_limit:
                        raise self._failure(StepLimitError, f"still running after {step_limit:,} steps")
                    if inst.opcode not in PHI_OPCODES:
                        self.step(inst)
                    if watch is not None:
                        watch(inst)
                    if self._target is not None or self._stopped or self._transfer is not None:
                        break
                if self._transfer is not None:
                    transfer, self._transfer = self._transfer, None
                    transfer()
                elif not (self._stopped and frame is not self._first):
                    following = self._next_block(frame.block)
                    if not self._stopped:
                        self._begin_block(frame.block, following)
        except UnsupportedError as reason:
            raise self._failure(NoSemanticsError, f"cannot run {self.inst.opcode}: {reason}") from None
        if self._stopped and self.frame is self._first:
            self._move_stack_pointer(self._room)
            self._room = 0

    def start(self) -> None:
        function = self.function
        self._has_started = True
        if room := function.analysis(layout.room_below):
            self._room = layout.round_up(room, _FIRST_FRAME) - abi.abi_of(function).pushed_bytes
            self._move_stack_pointer(-self._room)
        self._begin_block(None, function.blocks[0])

    def suspend(self) -> None:
        """Makes `run` return once this instruction, which must not branch, is done."""
        self._transfer = partial(setattr, self, "is_suspended", True)

    def step(self, inst: Instruction) -> None:
        meaning = self._meanings.get(inst)
        if meaning is None:
            meaning = self._meanings[inst] = meaning_of(inst.info, self.machine.arch)
            self.perform(inst, meaning)
            return
        self._executing = inst
        if self._undefined_reads:
            self._undefined_reads.clear()
        meaning(self, inst)
        self._executing = None

    def _switch_to(self, frame: Frame) -> None:
        self.frame, self.function, self.machine = frame, frame.function, frame.function.machine
        self._virtual = frame.virtual
        self._decoded = frame.function.analysis(_Decoded)
        self._widths, self._meanings = self._decoded.widths, self._decoded.meanings

    def _begin_block(self, previous: Block | None, block: Block) -> None:
        self._enter(previous, block)
        self.frame.block = block
        if self.wave_size:
            self.frame.rest = self._in_order(block)
        else:
            code = self._decoded.code
            if block not in code:
                code[block] = [inst for inst in block if not inst.is_debug]
            self.frame.rest = iter(code[block])

    def _enter(self, previous: Block | None, block: Block) -> None:
        if block.first is not None:
            self.inst = block.first
        if previous is not None and block.first is not None and block.first.opcode in _BEFORE_CODE:
            phis.cross_edge(self, previous, block)
        phis.enter_block(self, block)

    def _in_order(self, block: Block) -> Iterator[Instruction]:
        first_terminator = block.first_terminator
        for inst in block:
            if inst is first_terminator:
                phis.before_terminators(self, block)
            if not inst.is_debug:
                yield inst
        if first_terminator is None:
            phis.before_terminators(self, block)

    def _next_block(self, block: Block) -> Block:
        target, self._target = self._target, None
        if target is not None or self._stopped:
            return target or block
        following = self.function.block_after(block)
        if following is None or following not in block.successors:
            self._stopped = True  # a test function often just ends
            self.ran_off_the_end = following is None
        return following or block

    def _failure(self, kind: type[MirError], message: str) -> MirError:
        place = self.inst.error(message)
        return kind(message, place.line, place.column)

    def branch(self, target: Block, condition: Value | None = None) -> None:
        if self._target is None and self._holds(condition):
            self._target = target

    def jump(self, address: Value) -> None:
        self.undefined_if(address.is_poison(), "a branch depends on poison")
        target = self.function.analysis(layout.Code).blocks.get(cast(Concrete, address).lanes[0])
        if target is None:
            raise UnsupportedError("it jumps to an address that no block of the function has")
        self.branch(target, address.eq(address))  # the condition carries the address's marks

    def mark_call_frame(self, inst: Instruction) -> None:
        """There is room for arguments above the stack pointer, unless they are pushed or an `alloca` lies there."""
        size, _, pushed = [*(each.value for each in inst.operands if isinstance(each, Imm)), 0, 0, 0][:3]
        if not (size and self.stack_pointer):
            return
        if "DOWN" not in inst.opcode:
            if self.frame.before_arguments is not None:
                self.put(self.stack_pointer, self.frame.before_arguments)
            self.frame.before_arguments = None
        elif pushed or self.function.analysis(layout.has_allocas):
            self.frame.before_arguments = self.read(self.stack_pointer)
            self.put(self.stack_pointer, self.frame.before_arguments - (layout.round_up(size, 16) - pushed))

    def stop(self, condition: Value | None = None) -> None:
        if self._holds(condition):
            self._stopped = True
            for reg in self.inst.uses:
                if not reg.undef and (reg.is_virtual or reg.is_physical):
                    self.results[reg.name] = cast(Concrete, self.read(reg, self.width(reg, self._last_width(reg.name))))

    def end_wave(self, condition: Value) -> None:
        self._stopped = self._holds(condition)

    def _last_width(self, name: str) -> int:
        return next((cell.bits for cell in reversed(self.physical.cells) if cell.owner == name), 64)

    def _holds(self, condition: Value | None) -> bool:
        if condition is None:
            return True
        if type(condition) is Scalar:
            return condition.number != 0
        self.undefined_if(condition.is_poison(), "a branch depends on poison")
        return bool(cast(Concrete, condition).lanes[0])

    def undefined_if(self, condition: Value, reason: str) -> None:
        flag = cast(Concrete, condition)
        if flag.poison or any(flag.lanes):
            raise self._failure(UndefinedBehaviourError, f"undefined behaviour: {reason}")

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        lanes = cast(Concrete, Concrete.of(1, 1) if active is None else active)
        if any(lanes.lanes):
            self.effects.append(Effect(name, cast(tuple[Concrete, ...], tuple(values)), lanes, self.inst.line, order))

    # Registers

    def constant(self, value: int, bits: int) -> Concrete:
        return Scalar(bits, value & (1 << bits) - 1)

    def arbitrary(self, bits: int) -> Concrete:
        return Scalar(bits, self._random.getrandbits(bits) if self._choice > 1 else -self._choice & ones(bits))

    # `width`, `read` and `write` take a short way for whole registers, and leave the rest to the base.

    def width(self, reg: Reg | str, default: int = 0) -> int:
        if isinstance(reg, str):
            name = reg
        elif reg.sub:
            return self.part(reg.sub)[1]
        else:
            name = reg.name
        if name in self._widths:
            return self._widths[name]
        bits = super().width(reg, default)
        if super().width(name, -1) == bits > 0:
            self._widths[name] = bits
        return bits

    def part(self, sub: str) -> tuple[int, int]:
        if sub not in self._parts:
            self._parts[sub] = super().part(sub)
        return self._parts[sub]

    def read(self, operand: Operand | str, bits: int = 0) -> Value:
        if type(operand) is Reg:
            name = "" if operand.undef else operand.name
            if operand.sub:
                whole = self._virtual.get(name)
                if whole is None or self.wave_size:
                    return super().read(operand, bits)
                part = whole.extract(*self.part_within(operand.sub, whole.bits))
                return part if part.bits == bits or not bits else self.fit(part, bits)
        elif type(operand) is str:
            name = operand
        elif type(operand) is Imm and bits:
            return Scalar(bits, operand.value & (1 << bits) - 1)
        else:
            name = ""
        value = self._virtual.get(name)
        if value is None:
            value = self._whole.get(name)
            if value is None:
                if name not in self._widths:
                    return super().read(operand, bits)
                value = self.get(name, self._widths[name])
        if value.bits == bits or not bits:
            return value
        return value.extract(0, bits) if bits < value.bits else super().read(operand, bits)

    def write(self, reg: Operand | str, value: Value, all_lanes: bool = False) -> None:
        name = reg.name if type(reg) is Reg and reg.sub is None else reg if type(reg) is str else ""
        if self._widths.get(name) == value.bits and not self.wave_size:
            self.put(name, value)
        else:
            super().write(reg, value, all_lanes)

    def get(self, name: str, bits: int) -> Value:
        if name[0] == "$":
            return self.physical.get(name, bits)
        if name not in self._virtual:
            self._virtual[name] = self.arbitrary(bits)
        return self._virtual[name]

    def put(self, name: str, value: Value) -> None:
        if name[0] == "%":
            self._virtual[name] = value
        elif self._is_constant(name):
            return
        elif name in self._whole and self._whole[name].bits == value.bits:
            self._whole[name] = value
        else:
            self.physical.put(name, value)

    def untouched(self, cell: Cell) -> Value:
        """What a register holds that the run has not yet read or written."""
        return self._initial(cell)

    def _initial(self, cell: Cell) -> Value:
        if is_zero(self.machine, cell):
            return Concrete.of(0, cell.bits)
        count = self.wave_size if self.is_per_lane(cell.owner) else 1
        everything = noise(cell.bits * count, self.seed, cell)
        return concrete(cell.bits, [everything >> cell.bits * lane & ones(cell.bits) for lane in range(count)])

    def initial(self, name: str, bits: int) -> Value:
        return self.at_entry.get(name, bits)

    def approximate(self, name: str, ideal: Value, inputs: Sequence[Value]) -> Value:
        return ideal

    def address_of(self, symbol: Operand, bits: int) -> Value:
        if isinstance(symbol, StackRef):
            return Concrete.of(layout.object_address(self.objects, symbol), bits)
        address = self._taken.get((self.function, symbol))
        if address is None:
            known = self._decoded.addresses
            if symbol not in known:
                known[symbol] = layout.address_of(self.function, symbol)
            self.constants.add(symbol, self.function)
            address = self._taken[self.function, symbol] = known[symbol]
        return self.constant(address, bits)

    def slot_of(self, symbol: Operand, bits: int) -> Value:
        self.constants.add_slot(symbol, self.function)
        return Concrete.of(layout.slot_of(self.function, symbol), bits)

    # Memory

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        read = [
            (0, 0, 0) if place is None else self.memory.read(place, size, address.bits)
            for place in self._places(address, space, active)
        ]
        values, poison, marks = zip(*read, strict=True)
        return concrete(8 * size, values, poison, reduce(or_, marks, cast(Concrete, address).marks))

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        stored = cast(Concrete, value)
        for lane, place in enumerate(self._places(address, space, active, len(stored.numbers()))):
            if place is not None:
                poison = stored.poison_bits(lane)
                self.memory.write(place, stored.bits // 8, stored.lane(lane), poison, address.bits, stored.marks)

    def _places(self, address: Value, space: int, active: Value | None, count: int = 1) -> list[Place | None]:
        """One for each lane, or a single one if the lanes do not differ. None where the lane takes no part."""
        where, taking_part = cast(Concrete, address), cast(Concrete, Concrete.of(1, 1) if active is None else active)
        self.undefined_if(where.is_poison() & taking_part, "an address is poison")
        private = space == self.private_space
        count = self.wave_size if private else max(count, len(where.lanes), len(taking_part.lanes))
        owners = range(count) if private else repeat(SHARED, count)
        return [
            (space, owner, where.lane(lane)) if taking_part.lane(lane) else None for lane, owner in enumerate(owners)
        ]

    # Lanes

    def active(self) -> Concrete:
        if self.wave_size:
            mask = self.get(self.exec_name, self.wave_size)
            if mask is not self._active[0]:
                self._active = mask, self.lane_bit(mask)
        return self._active[1]

    def merge_active(self, name: str, value: Value) -> Value:
        return value if all(self.active().lanes) else super().merge_active(name, value)

    def lane_id(self) -> Value:
        return Concrete(32, range(self.wave_size or 1))

    def lane_bit(self, mask: Value) -> Concrete:
        return cast(Concrete, mask).call(lambda bits, lane: bits >> lane, 1, self.lane_id())

    def ballot(self, condition: Value) -> Value:
        flags = cast(Concrete, condition)
        lanes = range(self.wave_size)
        poison = [sum(flags.poison_bits(lane) << lane for lane in lanes)] if flags.poison else None
        return concrete(self.wave_size, [sum(flags.lane(lane) << lane for lane in lanes)], poison, flags.marks)

    def read_lane(self, value: Value, lane: Value) -> Value:
        source, chosen = cast(Concrete, value), [index % self.wave_size for index in cast(Concrete, lane).lanes]
        marks = source.marks | cast(Concrete, lane).marks
        return concrete(source.bits, list(map(source.lane, chosen)), list(map(source.poison_bits, chosen)), marks)
