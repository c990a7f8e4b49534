"""Points debug instructions at the places that their values got. They never change the allocation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mirtool.ir import NO_REGISTER, Imm, Instruction, MetadataNode, Operand, Reg, StackRef

from .homes import Homes, Value

_DEREF = ("", "DW_OP_deref")
_FIRST_LIST_LOCATION = 2


class Sighting(NamedTuple):
    """A value as a debug instruction finds it."""

    value: Value
    register: str  # empty if it is in none
    is_reloaded: bool


def relocate(inst: Instruction, sightings: Mapping[str, Sighting], homes: Homes) -> None:
    """Call this once all stores are known: a slot is preferred, because it lasts longer."""
    table = inst.block.function.machine.registers
    operands = list(inst.operands)
    for position, operand in enumerate(inst.operands):
        if not isinstance(operand, Reg) or not operand.is_virtual:
            continue
        operands[position] = Reg(NO_REGISTER)
        if operand.name not in sightings:
            continue
        value, register, is_reloaded = sightings[operand.name]
        slot = homes.slots.get(value.name) if value.is_stored and operand.sub is None else None
        if slot is not None and _read_from_slot(inst.opcode, operands, position, slot):
            continue
        if register and (is_reloaded or value.origin is None or value.name not in homes.recipes or value.origin.placed):
            part = table.sub_register(register, operand.sub) if operand.sub else register
            operands[position] = Reg(part or NO_REGISTER, debug=operand.debug)
    if inst.opcode == "DBG_PHI" and operands[0] == Reg(NO_REGISTER):
        inst.erase()
    else:
        inst.rewrite(operands=operands)


def _read_from_slot(opcode: str, operands: list[Operand], position: int, slot: StackRef) -> bool:
    """False, with no change, if that takes an edit to an expression that is not spelt out in the instruction."""
    if opcode == "DBG_VALUE" and len(operands) == 4 and position == 0:
        expression = operands[3]
        if isinstance(operands[1], Imm):
            if not isinstance(expression, MetadataNode):
                return False
            operands[3] = MetadataNode(expression.kind, (_DEREF, *expression.fields))
        elif not isinstance(expression, MetadataNode) or not _is_plain(expression):
            return False
        operands[1] = Imm(0)
    elif opcode == "DBG_VALUE_LIST" and position >= _FIRST_LIST_LOCATION and isinstance(operands[1], MetadataNode):
        argument = [("", "DW_OP_LLVM_arg"), ("", position - _FIRST_LIST_LOCATION)]
        fields = []
        for field in operands[1].fields:
            fields.append(field)
            if fields[-2:] == argument:
                fields.append(_DEREF)
        operands[1] = MetadataNode(operands[1].kind, tuple(fields))
    else:
        return False
    operands[position] = slot
    return True


def _is_plain(expression: MetadataNode) -> bool:
    """Whether it computes nothing, and so means the same of a value in memory."""
    return not expression.fields or expression.fields[0][1] == "DW_OP_LLVM_fragment"
