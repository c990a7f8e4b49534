"""How an instruction reads and writes its operands, alone and in a packet.

LLVM gives a predicate register 32 bits; it has eight, and we keep the rest zero.
"""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Operand, Reg, TargetFlagged
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

BYTE, HALF, WORD, PAIR = 8, 16, 32, 64
PREDICATE_CLASS = "predregs"

_BITS_OF_CLASS = {PREDICATE_CLASS: BYTE, "doubleregs": PAIR}
_ENCODING_FLAGS = frozenset({"hexagon-ext", "hexagon-gprel"})  # they say how an address is encoded, not what it is

_NEW_PREDICATE = re.compile(r"[tf]new|(?<!combi)newi?[tf]$")
_NEW_STORED_VALUE = re.compile(r"storer[bhi]new")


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


# The members of a packet all read before any writes, except through `.new` operands.
#
# We run them one after another, and refuse a packet for which that could give another result.


def new_operands(inst: Instruction) -> list[int]:
    """The positions that read what the packet itself writes."""
    positions = []
    if _NEW_PREDICATE.search(inst.opcode):
        positions.append(inst.info.def_count)
    if _NEW_STORED_VALUE.search(inst.opcode):
        positions.append(len(inst.info.operands) - 1)
    if "_jumpnv_" in inst.opcode:
        positions.append(1 if "cmplt" in inst.opcode else 0)
    return positions


def require_sequential(state: State, member: Instruction) -> None:
    """Raises unless the order of the packet that holds `member` makes no difference."""
    earlier: list[Instruction] = []
    for inst in _members(member):
        if problem := _conflict(state, inst, earlier):
            raise UnsupportedError(f"in its packet, {inst.opcode} {problem}")
        earlier.append(inst)


def _members(inst: Instruction) -> list[Instruction]:
    while inst.bundled and inst.prev is not None:
        inst = inst.prev
    members = [inst]
    while (following := members[-1].next) is not None and following.bundled:
        members.append(following)
    return [member for member in members if member.opcode != "BUNDLE" and not member.is_debug]


def _conflict(state: State, inst: Instruction, earlier: list[Instruction]) -> str | None:
    written = [reg.name for other in earlier for reg in other.defs]

    def is_written(reg: Reg) -> bool:
        return any(reg.name == name or state.machine.registers.overlap(reg.name, name) for name in written)

    new = new_operands(inst)
    for position, operand in enumerate(inst.explicit_operands):
        if isinstance(operand, Reg) and not operand.is_def and is_written(operand) != (position in new):
            return f"reads the {'new' if position in new else 'old'} value of {operand.name}"
    for name in inst.info.implicit_uses:
        if is_written(Reg(name)):
            return f"reads the old value of {name}"
    if any(is_predicate(state, reg) and is_written(reg) for reg in inst.defs):
        return "writes a predicate for the second time"
    if inst.info.may_load and any(other.info.may_store for other in earlier):
        return "loads after a store"
    if not inst.info.is_terminator and any(other.info.is_terminator or other.info.is_call for other in earlier):
        return "follows a jump"
    return None
