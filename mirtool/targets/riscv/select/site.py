"""What RISC-V's patterns may ask.

Every integer lives in a 64-bit register, whose bits above the type hold anything. So truncation, `G_ANYEXT` and the
casts of pointers are no instruction at all, and matching looks through them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from mirtool.ir import Function, Instruction, Operand, Reg, StackRef, Type, TypedInt, Vector
from mirtool.passes.select import SelectSite
from mirtool.targets.riscv.banks import FLOAT, INTEGER
from mirtool.transform.base import Log
from mirtool.transform.emitter import Kind, Source
from mirtool.transform.rewrite import Replacement

ZERO = "$x0"
FREE_CASTS = ("G_TRUNC", "G_ANYEXT", "G_INTTOPTR", "G_PTRTOINT", "G_BITCAST", "G_CONSTANT_FOLD_BARRIER")
_TRANSPARENT = frozenset({"COPY", *FREE_CASTS})
_LONGEST_CAST_CHAIN = 16
_MOST_COPIES = 2
_FLOAT_FEATURES = {16: "zfhmin", 32: "f", 64: "d"}
_BUILD_CONSTANTS = "LUI ADDI ADDIW XORI SLLI SRLI SLLI_UW SH1ADD SH2ADD SH3ADD RORI BSETI BCLRI FMV_H_X FMV_W_X FMV_D_X"
_INVARIANT = frozenset({*_BUILD_CONSTANTS.split(), "IMPLICIT_DEF", "PseudoLLA", "PseudoLGA"})


def wrapped(value: int, bits: int = 64) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def is_immediate(value: int) -> bool:
    return -2048 <= value < 2048


class RiscvSite(SelectSite):
    """`emit` makes a `gpr` unless it is told another class."""

    transparent = _TRANSPARENT

    def __init__(self, function: Function, log: Log | None = None, addresses: str = "auto") -> None:
        super().__init__(function, log, addresses)
        self.promised: dict[str, tuple[int, bool]] = {}  # by the ABI: extended from so many bits, and whether by sign
        self.label_count = 0

    def widest_class(self, bank: str | None, type: Type) -> str | None:
        bits = self.function.bits(type)
        if isinstance(type, Vector) or bits > 64:
            return None
        if bank == FLOAT:
            return f"fpr{bits}" if self.machine.has(_FLOAT_FEATURES.get(bits, "")) else None
        return "gpr" if bank == INTEGER else None

    def is_invariant(self, inst: Instruction) -> bool:
        return inst.opcode in _INVARIANT

    def most_copies(self, inst: Instruction) -> float:
        """A spill and each reload take two bytes, like `c.li` and most addresses on the stack."""
        if inst.opcode == "IMPLICIT_DEF" or isinstance(inst.operands[1], StackRef):
            return math.inf
        if inst.opcode == "ADDI" and inst.reg(1).name == ZERO:
            return math.inf
        return _MOST_COPIES

    @cached_property
    def mentions(self) -> Counter[Operand]:
        """How many instructions read each global's address, or that plus an offset, before selection changes them."""
        counts: Counter[Operand] = Counter()
        for inst in self.function.instructions():
            if inst.opcode == "G_GLOBAL_VALUE":
                for reader in self.registers.uses(inst.reg(0).name):
                    is_sum = reader.opcode == "G_PTR_ADD"
                    counts[inst.operands[1]] += len(self.registers.uses(reader.reg(0).name)) if is_sum else 1
        return counts

    def _first_type(self, sources: Sequence[Source]) -> Kind:
        return "gpr"

    def finish(self, opcode: str, *sources: Source) -> Replacement:
        """`emit`, for the last instruction of a pattern. It reuses the generic one, which is much quicker."""
        return self.emit(opcode, *sources) if self.is_float(self.results[0]) else self.become(opcode, *sources)

    def is_float(self, register: str) -> bool:
        return self.bank_of(register) == FLOAT

    def _cast_source(self, register: str) -> str | None:
        inst = self.registers.definition(register)
        if inst is None or inst.opcode not in _TRANSPARENT or not self.is_plain(inst):
            return None
        source = inst.reg(1).name
        return source if self.class_for(source) == self.class_for(register) else None

    def origin(self, register: str) -> str:
        for _ in range(_LONGEST_CAST_CHAIN):
            source = self._cast_source(register)
            if source is None:
                break
            register = source
        return register

    def has_one_use(self, register: str) -> bool:
        origin = self.origin(register)
        while len(self.registers.uses(register)) == 1:
            if register == origin:
                return True
            register = self._cast_source(register) or origin
        return False

    def number(self, register: str) -> int | None:
        """All 64 bits of a constant's register, with a sign."""
        inst = self.registers.definition(register)
        if inst is not None and inst.opcode in _TRANSPARENT:
            inst = self.registers.definition(self.origin(register))
        if inst is None or inst.opcode != "G_CONSTANT" or not isinstance(literal := inst.operands[1], TypedInt):
            return None
        return wrapped(literal.value, literal.bits)

    def immediate(self, register: str) -> int | None:
        """A constant that fits in twelve bits."""
        value = self.number(register)
        return value if value is not None and is_immediate(value) else None

    def unsigned_field(self, register: str) -> tuple[str, int] | None:
        """The source and the width, if the register holds the low bits of another and zeros."""
        if found := self.match(register, "G_ZEXT"):
            return found[0], self.width_of(found[0])
        for value, mask in self.each_order(register, "G_AND"):
            if (known := self.number(mask)) and known > 0 and not known & (known + 1):
                return value, known.bit_length()
        return None

    def signed_field(self, register: str) -> tuple[str, int] | None:
        if found := self.match(register, "G_SEXT"):
            return found[0], self.width_of(found[0])
        if found := self.match(register, "G_SEXT_INREG"):
            return found[0], found[1].value
        if (down := self.shifted(register, "G_ASHR")) and (up := self.shifted(down[0], "G_SHL")) and up[1] == down[1]:
            return up[0], 64 - up[1]
        return None

    def unsigned_word(self, register: str) -> str | None:
        field = self.unsigned_field(register)
        return field[0] if field and field[1] == 32 else None

    def signed_word(self, register: str) -> str | None:
        field = self.signed_field(register)
        return field[0] if field and field[1] == 32 else None

    def shifted(self, register: str, opcode: str) -> tuple[str, int] | None:
        """The source and the amount of a shift by a constant."""
        found = self.match(register, opcode)
        amount = self.number(found[1]) if found else None
        return (found[0], amount) if found and amount is not None and 0 <= amount < 64 else None

    def read_zero_register(self, register: str) -> None:
        """Put `$x0` for a register that holds zero, in each selected reader that takes it."""
        table = self.machine.registers
        for reader in list(self.registers.uses(register)):
            for position, spec in enumerate(reader.info.operands):
                operand = reader.operands[position] if spec.register_class and not reader.info.is_opaque else None
                if isinstance(operand, Reg) and operand.name == register and spec.tied_to is None:
                    taken = table.register_class(spec.register_class or "")
                    if taken is not None and taken.contains(ZERO):
                        reader.set_operand(position, Reg(ZERO))
