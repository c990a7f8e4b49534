"""Reading and writing operands. LLVM gives a predicate register 32 bits; it has eight, and we keep the rest zero."""

from __future__ import annotations

from mirtool.ir import Instruction, Operand, Reg, TargetFlagged
from mirtool.semantics.state import State
from mirtool.semantics.value import Value

BYTE, HALF, WORD, PAIR = 8, 16, 32, 64
PREDICATE_CLASS = "predregs"

_BITS_OF_CLASS = {PREDICATE_CLASS: BYTE, "doubleregs": PAIR}
_ENCODING_FLAGS = frozenset({"hexagon-ext", "hexagon-gprel"})  # they say how an address is encoded, not what it is


def operand_bits(inst: Instruction, position: int) -> int:
    return _BITS_OF_CLASS.get(inst.info.operands[position].register_class or "", WORD)


def read(state: State, inst: Instruction, position: int) -> Value:
    """A register at the width of its class; a constant or an address as a word."""
    return state.read(_without_encoding(inst.operands[position]), operand_bits(inst, position))


def _without_encoding(operand: Operand) -> Operand:
    if isinstance(operand, TargetFlagged) and _ENCODING_FLAGS.issuperset(operand.flags):
        return operand.operand
    return operand


def guard(state: State, inst: Instruction, sense: str | None) -> Value | None:
    """Whether a predicated instruction runs. The lowest bit of its first source decides; `sense` is "t" or "f"."""
    if sense is None:
        return None
    bit = read(state, inst, inst.info.def_count).bit(0)
    return bit if sense == "t" else ~bit


def first_source(inst: Instruction, condition: Value | None) -> int:
    """The position after the results and the guard."""
    return inst.info.def_count + (condition is not None)


def write(state: State, inst: Instruction, position: int, value: Value, condition: Value | None = None) -> None:
    """Set a result. Where the condition fails it keeps its old value."""
    assert value.bits == operand_bits(inst, position), f"{inst.opcode} gives {value.bits} bits"
    if condition is not None:
        value = condition.select(value, state.read(_old_value(inst, position), value.bits))
    state.write(inst.reg(position), value.zext(max(value.bits, WORD)))


def _old_value(inst: Instruction, position: int) -> Operand:
    for index, operand in enumerate(inst.operands):
        if inst.tied_def(index) == position:
            return operand
    return Reg(inst.reg(position).name, inst.reg(position).sub)


def is_predicate(state: State, reg: Reg) -> bool:
    if reg.is_virtual:
        return state.function.registers.classes.get(reg.name) == PREDICATE_CLASS
    return state.machine.registers.minimal_class(reg.name) == PREDICATE_CLASS


def half(value: Value, which: str) -> Value:
    """The "l" or the "h" half of a word."""
    return value.extract(HALF if which == "h" else 0, HALF)
