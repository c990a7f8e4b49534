"""Questions about registers in SSA form: what computes them, and which constants they hold.

A register of generic code has a type. One of selected code has only a class, and the tables and the semantics tell
what its definition does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from mirtool.ir import Function, Instruction, Reg, Scalar, Type, TypedInt, Vector, element_of
from mirtool.ir.instruction import PHI_OPCODES
from mirtool.transform.dead_code import is_removable

from .opcodes import CONSTANTS

_MAX_COPIES = 16  # also ends a cycle, which unreachable code may have


def with_width(type: Type, bits: int) -> Type:
    """The integer type of the same shape whose elements are `bits` wide."""
    return Vector(type.count, Scalar(bits), type.scalable) if isinstance(type, Vector) else Scalar(bits)


def sources(inst: Instruction) -> list[Any]:
    """The explicit operands that are read. A whole, defined register is given by its name."""
    found: list[Any] = []
    for operand in inst.operands:
        if type(operand) is not Reg:
            found.append(operand)
        elif not (operand.is_def or operand.implicit):
            found.append(operand if operand.sub or operand.undef else operand.name)
    return found


def results(inst: Instruction) -> list[str]:
    found = []
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def and not operand.implicit:
            found.append(operand.name)
            if inst.opcode in PHI_OPCODES:  # it may have thousands of inputs
                break
    return found


class Values:
    """A register is named by a string. Integers are unsigned."""

    transparent: Collection[str] = ("COPY",)  # the opcodes that `origin` may look through

    def __init__(self, function: Function) -> None:
        self.function = function
        self.registers = function.registers

    def type_of(self, register: str) -> Type:
        return self.registers.types[register]

    def width_of(self, register: str) -> int:
        """Of a scalar or a pointer, or of a vector's element."""
        found = self.registers.types[register]
        return found.bits if type(found) is Scalar else self.function.bits(element_of(found))

    def is_plain(self, inst: Instruction) -> bool:
        """Whether the tables describe it, and each of its registers is whole, virtual and typed."""
        types = self.registers.types
        for operand in inst.operands:
            if type(operand) is Reg and (operand.name not in types or operand.sub or operand.implicit or operand.undef):
                return False
        if inst.info.is_opaque or inst.in_bundle:
            return False
        return inst.opcode != "COPY" or type(inst.operands[1]) is Reg

    def is_interchangeable(self, first: str, second: str) -> bool:
        """Whether two registers have one type, and one bank or class."""
        types, classes = self.registers.types, self.registers.classes
        return types.get(first) == types.get(second) and classes.get(first) == classes.get(second)

    def origin(self, register: str) -> str:
        """The register of which this one is a plain copy, or itself."""
        for _ in range(_MAX_COPIES):
            inst = self.registers.definition(register)
            if inst is None or inst.opcode != "COPY" or not self.is_plain(inst):
                break
            if not self.is_interchangeable(register, inst.reg(1).name):
                break
            register = inst.reg(1).name
        return register

    def definition(self, register: str, *opcodes: str) -> Instruction | None:
        """The instruction that computes a register, if a rule may look through it and it has one of the opcodes."""
        inst = self.registers.definition(register)
        if inst is not None and inst.opcode in self.transparent:
            inst = self.registers.definition(self.origin(register))
        if inst is None or (opcodes and inst.opcode not in opcodes):
            return None
        return inst if (self.is_plain if register in self.registers.types else self._is_formula)(inst) else None

    def _is_formula(self, inst: Instruction) -> bool:
        """Whether a selected instruction computes whole registers from sources that are the same wherever it stands."""
        if not is_removable(inst) or inst.info.may_load or any(written.sub for written in inst.defs):
            return False
        is_constant = self.function.machine.registers.is_constant
        return all(use.is_virtual or use.implicit or is_constant(use.name) for use in inst.uses)

    def match(self, register: str, *opcodes: str) -> list[Any] | None:
        """The sources of the register's definition, if that has one of the opcodes and no other result."""
        inst = self.definition(register, *opcodes)
        return sources(inst) if inst is not None and len(inst.defs) == 1 else None

    def first_makers(self, inst: Instruction) -> tuple[str, ...]:
        """The opcodes that compute the first two registers that `inst` reads, through copies; empty if none does."""
        found = []
        for operand in inst.operands:
            if type(operand) is Reg and not operand.is_def:
                maker = self.registers.definition(operand.name)
                if maker is not None and maker.opcode in self.transparent:
                    maker = self.registers.definition(self.origin(operand.name))
                found.append("" if maker is None else maker.opcode)
                if len(found) == 2:
                    break
        return tuple(found)

    def each_order(self, register: str, *opcodes: str) -> Iterator[tuple[str, str]]:
        """`match` for a commutative operation: its two sources, both ways round."""
        if found := self.match(register, *opcodes):
            yield found[0], found[1]
            yield found[1], found[0]

    def has_one_use(self, register: str) -> bool:
        """Whether one instruction alone reads it, so that its definition goes if that one does."""
        return len(self.registers.uses(register)) == 1

    def is_same(self, first: str, second: str) -> bool:
        """Whether two registers of one type hold one value: they are copies, or equal constants."""
        if self.origin(first) == self.origin(second):
            return True
        values = self.constants(first)
        return values is not None and values == self.constants(second)

    def is_undefined(self, register: str) -> bool:
        return self.definition(register, "G_IMPLICIT_DEF") is not None

    def constant(self, register: str) -> int | None:
        """The value of an integer constant, or of each element of a splat."""
        values = self.constants(register)
        return values[0] if values and values.count(values[0]) == len(values) else None

    def constants(self, register: str) -> list[int] | None:
        """The elements of a constant vector; a scalar has one."""
        if register not in self.registers.types:
            return self._moved_immediate(register)
        inst = self.definition(register, *CONSTANTS)
        if inst is None:
            return None
        parts = (inst,) if inst.opcode == "G_CONSTANT" else map(self.definition, sources(inst))
        mask = (1 << self.width_of(register)) - 1
        values = []
        for part in parts:
            if part is None or part.opcode != "G_CONSTANT" or not isinstance(part.operands[1], TypedInt):
                return None
            values.append(part.operands[1].value & mask)
        return values

    def _moved_immediate(self, register: str) -> list[int] | None:
        """What a target's move puts into the register, in the lanes that are active there."""
        inst = self.definition(register)
        if inst is None or not (inst.info.is_move_immediate or inst.info.is_cheap_as_move):
            return None
        from mirtool.semantics.folding import evaluate  # loads the target's semantics

        value = (evaluate(inst, lambda name: None) or {}).get(register)
        return None if value is None else [value]
