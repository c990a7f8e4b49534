"""Runs one instruction on partly known values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import Block, Function, Imm, Instruction, Operand, Predicate, Reg, Scalar, TypedInt, Vector
from mirtool.semantics.generic.integers import OPERATIONS
from mirtool.semantics.generic.operands import Argument, Context, definition, true_value
from mirtool.semantics.ordering import Order
from mirtool.semantics.registry import execute
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join, ones

from .domain import Bits

# No code is left of these once registers are allocated.
RENAMING = ("COPY", "SUBREG_TO_REG", "INSERT_SUBREG", "EXTRACT_SUBREG", "REG_SEQUENCE", "IMPLICIT_DEF")
_UNDEFINED = ("IMPLICIT_DEF", "G_IMPLICIT_DEF")
_ASSERTIONS = ("G_ASSERT_ZEXT", "G_ASSERT_SEXT", "G_ASSERT_ALIGN")
_LOADS = ("G_LOAD", "G_ZEXTLOAD", "G_SEXTLOAD")

Lookup = Callable[[str], Bits | None]


class Transfer(State):
    """A per-lane value is that of any one active lane. `exec`, memory and the other lanes are never known."""

    def __init__(self, function: Function, lookup: Lookup) -> None:
        super().__init__(function)
        self._lookup = lookup
        # The one physical register that is followed.
        self.flags_register = instruction_rules(self.machine).flags_register
        self._inst: Instruction | None = None
        self._widths: dict[str, int] = {}
        self.written: dict[str, Bits] = {}
        self.branches: list[tuple[Block, Bits]] = []
        self.whole_wave: set[str] = set()  # per-lane registers that are written in inactive lanes too

    def run(self, inst: Instruction) -> bool:
        """Fills `written` and `branches`. False, with both empty, if the instruction's meaning is not known."""
        self._inst, self.written, self.branches = inst, {}, []
        if inst.in_bundle or self.converts_lane_mask(inst):
            return False
        if not self.wave_size and _is_strict(inst):
            return False
        try:
            execute(self, inst)
            if inst.opcode in _ASSERTIONS:
                self._trust(inst)
            elif inst.opcode == "SUBREG_TO_REG" and not self.wave_size:
                self._doubt_zeros(inst)
        except UnsupportedError:
            self.written, self.branches = {}, []
            return False
        return True

    def scalar_result(self, inst: Instruction) -> Bits | None:
        """A short way to what `run` writes, for the common generic instructions on scalars. None for the rest.

        It keeps no state, so the lookup may call it again.
        """
        opcode, operands, info = inst.opcode, inst.operands, inst.info
        if info.def_count != 1 or len(operands) != len(info.operands) or info.is_opaque or inst.in_bundle:
            return None
        bits = self._scalar_width(operands[0])
        if not bits:
            return None
        if opcode == "G_CONSTANT":
            return Bits.of(operands[1].value, bits) if type(operands[1]) is TypedInt else None
        if opcode in _LOADS:
            return self._loaded(inst, bits)
        if opcode == "COPY":
            return None if self.wave_size else self._copied(operands[1], bits)
        if opcode not in OPERATIONS:
            return None
        written = inst.reg(0).name
        widths = {info.operands[0].type_index: bits}
        arguments: list[Argument] = []
        for spec, operand in zip(info.operands[1:], operands[1:], strict=True):
            if type(operand) is Reg and spec.type_index is not None and operand.name != written:
                width = self._scalar_width(operand)
                if not width or widths.setdefault(spec.type_index, width) != width:
                    return None
                arguments.append(self._scalar(operand.name, width))
            elif type(operand) is Imm and spec.type_index is None:
                arguments.append(operand.value)
            elif type(operand) is Predicate and spec.type_index is None:
                arguments.append(operand.name)
            else:
                return None
        if opcode in _ASSERTIONS and isinstance(arguments[0], Bits) and isinstance(arguments[1], int):
            return _as_bits(_asserted(opcode, arguments[0], arguments[1]))
        try:  # flags only make poison, so they are left out
            result = OPERATIONS[opcode](Context((bits,), (), self._true, self.undefined_if, Bits), *arguments)
        except UnsupportedError:
            return None
        return result if isinstance(result, Bits) and result.bits == bits else None

    @cached_property
    def _true(self) -> int | None:
        return true_value(self.machine.arch, in_vector=False)

    def _scalar_width(self, operand: Operand) -> int:
        """0 unless it is a whole register with the type of a scalar, or of a pointer whose width is certain."""
        if type(operand) is not Reg or operand.sub or operand.undef:
            return 0
        found = self.function.registers.types.get(operand.name)
        if found is None or isinstance(found, Vector) or not (isinstance(found, Scalar) or self.machine.has_tables):
            return 0
        return self.size(operand.name)

    def _scalar(self, name: str, bits: int) -> Bits:
        value = self._lookup(name)
        return value if value is not None and value.bits == bits else Bits(bits)

    def _copied(self, source: Operand, bits: int) -> Bits | None:
        if type(source) is not Reg:
            return None
        if source.is_physical:
            return None if source.name == self.flags_register or self._is_zero(source.name) else Bits(bits)
        return self._scalar(source.name, bits) if self._scalar_width(source) == bits else None

    def _is_zero(self, register: str) -> bool:
        return any(self.machine.registers.overlap(register, zero) for zero in self.semantics.zero_registers)

    def _loaded(self, load: Instruction, bits: int) -> Bits | None:
        """The address tells nothing, unless it is in the constant pool."""
        maker = definition(self, load.operands[1])
        if maker is not None and maker.opcode == "G_CONSTANT_POOL":
            return None
        if load.opcode == "G_LOAD":
            return Bits(bits)
        stored = load.memory[0].type if len(load.memory) == 1 else None
        if not isinstance(stored, Scalar) or not 0 < stored.bits < bits:
            return None
        return _as_bits(Bits(stored.bits).extend(bits, load.opcode == "G_SEXTLOAD"))

    def forget_registers(self) -> None:
        """Their classes may have changed."""
        self._widths.clear()
        self._per_lane.clear()

    def converts_lane_mask(self, inst: Instruction) -> bool:
        if not self.wave_size or inst.opcode != "COPY":
            return False
        return (
            sum(self.size(reg.name) == 1 and reg.name != self.flags_register for reg in (inst.reg(0), inst.reg(1))) == 1
        )

    def _trust(self, inst: Instruction) -> None:
        """An assertion gives poison where it fails, so its result may be taken to satisfy it."""
        name, amount = inst.reg(0).name, immediate(inst, 2)
        value = self.written[name]
        bits = value.bits // getattr(self.function.registers.types.get(name), "count", 1)
        self.put(name, join([_asserted(inst.opcode, element, amount) for element in value.split(bits)]))

    def _doubt_zeros(self, inst: Instruction) -> None:
        """FastISel and GlobalISel also write SUBREG_TO_REG where nothing has cleared the upper bits."""
        name, part = inst.reg(0).name, inst.reg(2)
        made, bits = self.function.registers.definition(part.name), self.width(part)
        is_cleared = made is not None and clears_above(made) and bits >= 32 and not part.sub
        if not is_cleared and bits < self.written[name].bits:
            self.put(name, self.fit(self.written[name].trunc(bits), self.written[name].bits))

    def size(self, name: str) -> int:
        """A register's width, or 0 if that is not known."""
        if name not in self._widths:
            is_scalable = getattr(self.function.registers.types.get(name), "scalable", False)
            self._widths[name] = 0 if is_scalable else max(self.width(name, -1), 0)
        return self._widths[name]

    def is_tracked(self, name: str) -> bool:
        """Whether one instruction gives the register all of its value."""
        inst = self.function.registers.definition(name)
        if inst is None or inst.opcode in _UNDEFINED or self.function.registers.classes.get(name) == "vreg_1":
            return False
        writes = 0
        for operand in inst.operands[:1] if inst.is_phi else inst.operands:  # a PHI may have thousands of inputs
            if type(operand) is Reg and operand.is_def and operand.name == name:
                if operand.sub:
                    return False
                writes += 1
        return writes == 1 and self.size(name) > 0

    def incoming(self, phi: Instruction, value: Reg) -> Bits:
        self._inst = None
        bits = self.size(phi.reg(0).name)
        if self._scalar_width(value) == bits > 0:
            return self._scalar(value.name, bits)
        try:
            return _as_bits(self.read(value, bits)) if self.width(value) == bits else Bits(bits)
        except UnsupportedError:
            return Bits(bits)

    def constant(self, value: int, bits: int) -> Value:
        return Bits.of(value, bits)

    def arbitrary(self, bits: int) -> Value:
        return Bits(bits)

    def get(self, name: str, bits: int) -> Value:
        if name in self.written:
            value: Bits | None = self.written[name]
        elif name == self.flags_register or (
            name[0] == "%" and self.function.registers.definition(name) is not self._inst
        ):
            value = self._lookup(name)
        elif name[0] == "$" and self._is_zero(name):
            value = Bits.of(0, bits)
        else:
            value = None
        return value if value is not None and value.bits == bits else Bits(bits)

    def put(self, name: str, value: Value) -> None:
        if name[0] == "%" or name == self.flags_register:
            self.written[name] = _as_bits(value)

    def write(self, reg: Operand | str, value: Value, all_lanes: bool = False) -> None:
        if all_lanes and isinstance(reg, Reg) and self.is_per_lane(reg.name):
            self.whole_wave.add(reg.name)
            value = Bits(value.bits)
        super().write(reg, value, all_lanes)

    def address_of(self, symbol: Operand, bits: int) -> Value:
        return Bits(bits)

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Value:
        return Bits(8 * size)

    def store(self, address: Value, value: Value, space: int = 0, active: Value | None = None) -> None:
        pass

    def branch(self, target: Block, condition: Value | None = None) -> None:
        self.branches.append((target, Bits.of(1, 1) if condition is None else _as_bits(condition)))

    def undefined_if(self, condition: Value, reason: str) -> None:
        pass

    def effect(
        self, name: str, values: Sequence[Value], active: Value | None = None, order: Order | None = None
    ) -> None:
        pass

    def unknown(self, name: str, bits: int, inputs: Sequence[Value]) -> Value:
        return Bits(bits)

    def active(self) -> Value:
        return Bits(1) if self.wave_size else Bits.of(1, 1)

    def merge_active(self, name: str, value: Value) -> Value:
        return value

    def lane_id(self) -> Value:
        return Bits.at_most(max(self.wave_size - 1, 0), 32)

    def lane_bit(self, mask: Value) -> Value:
        value = _as_bits(mask).value
        return Bits(1, int(value == 0), int(value == ones(mask.bits) and mask.bits >= self.wave_size))

    def ballot(self, condition: Value) -> Value:
        return Bits.of(0, self.wave_size) if _as_bits(condition).zeros else Bits(self.wave_size)

    def read_lane(self, value: Value, lane: Value) -> Value:
        """The other lane may never have written the register."""
        return Bits(value.bits)


def clears_above(inst: Instruction) -> bool:
    """Whether it stays a real instruction, which clears the rest of the register if it writes 32 bits or more."""
    return not (inst.opcode in RENAMING or inst.is_phi or inst.info.is_variadic or inst.info.is_opaque)


def _asserted(opcode: str, value: Value, amount: int) -> Value:
    if opcode == "G_ASSERT_ALIGN":
        return value & -amount if amount > 0 and amount.bit_count() == 1 else value
    return value.trunc(amount).extend(value.bits, opcode == "G_ASSERT_SEXT") if 0 < amount < value.bits else value


def _is_strict(inst: Instruction) -> bool:
    """Whether a floating-point instruction may run in another rounding mode than the default one."""
    return inst.info.may_raise_fp_exception and not inst.info.is_generic and "nofpexcept" not in inst.flags


def _as_bits(value: Value) -> Bits:
    assert isinstance(value, Bits)
    return value
