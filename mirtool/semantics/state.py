"""What an opcode's meaning may do: read and write registers and memory, branch, and have effects.

The interpreter, the prover and the constant folder each subclass `State` for their own domain of values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from mirtool import ir
from mirtool.ir import Block, Function, Instruction, Operand, Reg

from .ordering import Order
from .registry import Meaning, semantics_of
from .value import Value

MAX_VALUE_BITS = 8192  # as wide as any register; a type may have millions, and some operations are quadratic
_ASSEMBLING = ("REG_SEQUENCE", "INSERT_SUBREG")  # no code is made for their undefined parts


class UnsupportedError(Exception):
    """The instruction, or this form of it, has no semantics here. Nobody may guess its result."""


class State(ABC):
    def __init__(self, function: Function) -> None:
        self.function = function
        self.machine = function.machine
        self.wave_size = self.machine.wave_size  # 0 on a CPU
        self.semantics = semantics_of(self.machine)
        self.exec_name = self.semantics.lanes.mask_register(self.wave_size)
        self.private_space = self.semantics.lanes.private_space
        self.control_masks: Collection[str] = ()  # see `Lanes`; only a state that walks the blocks needs them
        self._per_lane: dict[str, bool] = {}
        self._executing: Instruction | None = None
        self._undefined_reads: dict[str, Value] = {}  # of the instruction that is executing

    def perform(self, inst: Instruction, meaning: Meaning | None) -> None:
        if meaning is None:
            raise UnsupportedError("mirtool does not know what it computes")
        self.begin(inst)
        meaning(self, inst)
        self._executing = None

    def begin(self, inst: Instruction | None) -> None:
        """Says whose operands are read and written from here on."""
        self._executing = inst
        self._undefined_reads.clear()

    # What a domain supplies

    @abstractmethod
    def constant(self, value: int, bits: int) -> Value: ...

    @abstractmethod
    def arbitrary(self, bits: int) -> Value:
        """Some fixed value that the program may not rely on, such as an IMPLICIT_DEF. It is not poison."""

    @abstractmethod
    def get(self, name: str, bits: int) -> Value:
        """A whole register, which is `bits` wide."""

    @abstractmethod
    def put(self, name: str, value: Value) -> None:
        """Set a whole register, in every lane."""

    def initial(self, name: str, bits: int) -> Value:
        """What a physical register held when the function began."""
        raise UnsupportedError("it reads an input of the function")

    def address_of(self, symbol: Operand, bits: int) -> Value:
        """The address of a global, a stack object or another symbol, with the operand's offset."""
        raise UnsupportedError("it takes an address")

    def slot_of(self, symbol: Operand, bits: int) -> Value:
        """The address of the symbol's entry in the global offset table. A load from there gives its address."""
        raise UnsupportedError("it uses the global offset table")

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        """`size` bytes, little-endian. `active` is one bit: whether, and in which lanes, the access happens.

        Address spaces that alias must have one number. Each lane has its own `private_space`.
        """
        raise UnsupportedError("it reads memory")

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        raise UnsupportedError("it writes memory")

    def move_block(self, target: Value, source: Value, length: Value) -> None:
        """`memmove` in address space 0, for any length."""
        raise UnsupportedError("its length is not a small constant")

    def fill_block(self, target: Value, byte: Value, length: Value) -> None:
        raise UnsupportedError("its length is not a small constant")

    def own_stack_pointer(self) -> str:
        """The register, in a state whose stack may grow."""
        raise UnsupportedError("it changes the size of the stack")

    def branch(self, target: Block, condition: Value | None = None) -> None:
        """Leave for `target` once this instruction is done. The condition is the same in every lane."""
        raise UnsupportedError("it branches")

    def jump(self, address: Value) -> None:
        """Leave for the block that has this address, which `address_of` or a jump table gave."""
        raise UnsupportedError("it jumps to a computed address")

    def call(self, address: Value) -> None:
        """Call what lies there; a tail call if the instruction is also a return.

        The state itself sets the link register or pushes the return address, as the target's `Abi` says.
        """
        raise UnsupportedError("it calls a function")

    def mark_call_frame(self, inst: Instruction) -> None:  # noqa: B027
        """An ADJCALLSTACK marker. Only a state that has a real stack needs it."""

    def stop(self, condition: Value | None = None) -> None:
        """Return. The results are the registers that the current instruction reads."""
        raise UnsupportedError("it returns")

    def end_wave(self, condition: Value) -> None:
        """End the program here, with no results. The condition is the same in every lane."""
        raise UnsupportedError("it may end the wave")

    def undefined_if(self, condition: Value, reason: str) -> None:
        """The behaviour is undefined if the condition is set or poison in any lane."""
        raise UnsupportedError(f"it may be undefined: {reason}")

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        """Something that the outside sees, such as a volatile access or an export. Effects are compared in order."""
        raise UnsupportedError("it has a side effect")

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        """Some function of the inputs, lane by lane, that is the same wherever `name` is."""
        raise UnsupportedError("its result is not known exactly")

    def approximate(self, name: str, ideal: Value, inputs: Sequence[Value]) -> Value:
        """An unknown function that is close to `ideal`, most often within one unit in the last place."""
        return self.unknown(name, ideal.bits, inputs)

    def flushes_results(self) -> bool:
        """Whether a subnormal result is flushed where the function's mode allows that. LLVM does not demand it."""
        return True

    def lane_id(self) -> Value:
        """32 bits: each lane's own number."""
        raise UnsupportedError("it depends on the lane")

    def lane_bit(self, mask: Value) -> Value:
        """One bit: each lane's own bit of a scalar mask."""
        return mask.lshr(self.lane_id()).bit(0)

    def ballot(self, condition: Value) -> Value:
        """A scalar mask, as wide as the wave, with each lane's bit. Inactive lanes count too."""
        raise UnsupportedError("it looks across lanes")

    def read_lane(self, value: Value, lane: Value) -> Value:
        """For each lane, what `value` holds in the lane that `lane` names, modulo the wave size."""
        raise UnsupportedError("it looks across lanes")

    # What the opcodes use

    def active(self) -> Value:
        """One bit for each lane: whether it executes. On a CPU, one."""
        return self.lane_bit(self.get(self.exec_name, self.wave_size)) if self.wave_size else self.constant(1, 1)

    def first_active(self, value: Value) -> Value:
        """The scalar that the lowest active lane holds, or lane 0 if there is none."""
        return self.read_lane(value, self.get(self.exec_name, self.wave_size).ctz().trunc(32))

    def is_per_lane(self, name: str) -> bool:
        """Whether a register holds a value for each lane, and so is written in active lanes only."""
        if name not in self._per_lane:
            self._per_lane[name] = self.semantics.lanes.is_per_lane(self.function, name, self.control_masks)
        return self._per_lane[name]

    def is_boolean_mask(self, name: str) -> bool:
        return self.semantics.lanes.is_boolean_mask(self.function, name)

    def width(self, reg: Reg | str, default: int = 0) -> int:
        """Of a register, or of the part that the operand names. `default` is for registers that the tables lack.

        A negative one also stands for a type that is not modelled, which is otherwise refused.
        """
        name, sub = (reg, None) if isinstance(reg, str) else (reg.name, reg.sub)
        registers = self.function.registers
        if sub is not None:
            return self.part(sub)[1]
        if name in registers.types:
            bits = self.function.bits(registers.types[name])
            return default if default < 0 and not 0 < bits <= MAX_VALUE_BITS else modelled_width(bits)
        found = registers.register_class(name)
        bits = (found.bits if found else self.machine.registers.size(name)) or default
        if not bits:
            raise UnsupportedError(f"the width of {name} is not known")
        return bits

    def part(self, sub: str) -> tuple[int, int]:
        """A sub-register's lowest bit and its width."""
        index = self.machine.registers.sub_index(sub)
        if index is None or index.offset < 0 or index.size <= 0:
            raise UnsupportedError(f"the place of the sub-register {sub} is not known")
        return index.offset, index.size

    def part_within(self, sub: str, bits: int) -> tuple[int, int]:
        """As `part`, for a sub-register that must lie in a value of `bits`."""
        low, size = self.part(sub)
        if low + size > bits:
            raise UnsupportedError(f"a register of {bits} bits has no part {sub}")
        return low, size

    def read(self, operand: Operand | str, bits: int = 0) -> Value:
        """An operand's value. With `bits`, a constant gets that width, and a wider register gives its low bits."""
        if isinstance(operand, str):
            operand = Reg(operand)
        if isinstance(operand, Reg):
            return self._read_register(operand, bits)
        if isinstance(operand, ir.TypedInt):
            return self.constant(operand.value, bits or modelled_width(operand.bits))
        if not bits:
            raise UnsupportedError(f"the width of {operand} is not known")
        return self.constant(operand.value, bits) if isinstance(operand, ir.Imm) else self.address_of(operand, bits)

    def _read_register(self, reg: Reg, bits: int) -> Value:
        if reg.name == ir.NO_REGISTER:
            return self.arbitrary(bits or self.width(reg))
        if reg.undef:
            return self._with_live_parts(reg, self._read_undefined(reg, bits))
        value = self.get(reg.name, self.width(reg.name, bits))
        if bits > value.bits == 1 and self.is_boolean_mask(reg.name):
            value = self.ballot(value.freeze(self.arbitrary(1)))  # one lane's poison must not spoil the others
        if reg.sub is not None:
            value = value.extract(*self.part_within(reg.sub, value.bits))
        return self.fit(value, bits) if bits else value

    def _with_live_parts(self, reg: Reg, value: Value) -> Value:
        """llc copies a narrow register through the wide one, as in `$ecx = MOV32rr undef $edx, implicit $dl`."""
        if self._executing is None or not reg.is_physical:
            return value
        table = self.machine.registers
        live = {use.name for use in self._executing.uses if use.implicit and not use.undef}
        if any(table.overlap(reg.name, name) for name in live):
            for index, name in table.sub_registers(reg.name).items():
                if name in live and (place := self.part(index))[0] + place[1] <= value.bits:
                    value = value.insert(place[0], self.read(name, place[1]))
        return value

    def _read_undefined(self, reg: Reg, bits: int) -> Value:
        """Any value, but the same one for each operand of an instruction that names the register."""
        if self.wave_size and reg.is_physical and self._is_partly_kept(reg):
            return self._read_register(reg._replace(undef=False), bits)
        twins = [use for use in self._executing.uses if use.name == reg.name] if self._executing else []
        if len(twins) < 2 or (self._executing and self._executing.opcode in _ASSEMBLING):
            return self.arbitrary(bits or self.width(reg))
        if not all(use.undef for use in twins):
            return self._read_register(reg._replace(undef=False), bits)
        if reg.name not in self._undefined_reads:
            self._undefined_reads[reg.name] = self.arbitrary(self.width(reg.name, bits))
        value = self._undefined_reads[reg.name]
        if reg.sub is not None:
            value = value.extract(*self.part_within(reg.sub, value.bits))
        return self.fit(value, bits) if bits else value

    def _is_partly_kept(self, reg: Reg) -> bool:
        """llc fills a register lane by lane, or half by half, and calls it `undef` each time. The rest must stay."""
        inst = self._executing
        return inst is not None and any(
            each == reg and inst.tied_def(at) is not None for at, each in enumerate(inst.operands)
        )

    def fit(self, value: Value, bits: int) -> Value:
        """The low bits, or the value with arbitrary bits above it."""
        return value.trunc(bits) if bits <= value.bits else value.concat(self.arbitrary(bits - value.bits))

    def write(self, reg: Operand | str, value: Value, all_lanes: bool = False) -> None:
        """Write a register or its part. Lanes that are not active keep their value, unless `all_lanes` is set."""
        if isinstance(reg, str):
            reg = Reg(reg)
        if not isinstance(reg, Reg):
            raise UnsupportedError("it writes to something that is no register")
        if reg.name == ir.NO_REGISTER:
            return
        bits = self.width(reg.name, value.bits)
        if value.bits > bits == 1 and self.is_boolean_mask(reg.name):
            value, all_lanes = self.lane_bit(value), True
        if reg.sub is None:
            value = self.fit(value, bits)
        else:
            low, size = self.part_within(reg.sub, bits)
            rest = self.arbitrary(bits) if reg.undef and self._is_only_write(reg) else self.get(reg.name, bits)
            value = rest.insert(low, self.fit(value, size))
        if not all_lanes and self.is_per_lane(reg.name):
            value = self.merge_active(reg.name, value)
        self.put(reg.name, value)

    def _is_only_write(self, reg: Reg) -> bool:
        return self._executing is not None and sum(each.name == reg.name for each in self._executing.defs) == 1

    def merge_active(self, name: str, value: Value) -> Value:
        """`value` in the active lanes, and what the register holds in the others."""
        return self.active().select(value, self.get(name, value.bits))


def modelled_width(bits: int) -> int:
    """Every width that the text gives passes here before a value is made."""
    if not 0 < bits <= MAX_VALUE_BITS:
        raise UnsupportedError(f"a value of {bits:,} bits is not modelled; the range is 1 to {MAX_VALUE_BITS:,}")
    return bits


def immediate(inst: Instruction, position: int) -> int:
    """An operand that must be a plain number."""
    operand = inst.operands[position]
    if not isinstance(operand, ir.Imm | ir.TypedInt):
        raise UnsupportedError(f"operand {position} is not a number")
    return operand.value
