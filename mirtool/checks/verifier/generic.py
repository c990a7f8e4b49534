"""Generic instructions: every register has a type, and operands that share a type index agree."""

from __future__ import annotations

from mirtool.ir import NO_BANK, Function, Instruction, Reg, Type, Vector

from .common import Problems, error_at, is_shared_generic
from .type_rules import RULES, Typed


def check_generic(function: Function) -> Problems:
    registers, table = function.registers, function.machine.registers
    for name, kind in registers.classes.items():
        is_generic = kind == NO_BANK or (kind in table.banks and not table.register_class(kind))
        if is_generic and name not in registers.types and registers.defs(name):
            yield registers.error(name, f"the generic register {name} has no type")
    for inst in function.instructions():
        if inst.info.is_opaque:
            continue
        if is_shared_generic(inst):
            yield from _check_instruction(function, inst)
        elif inst.opcode == "COPY" and registers.types:
            yield from _check_copy(function, inst)


def _check_instruction(function: Function, inst: Instruction) -> Problems:
    types = [function.registers.types.get(item.name) if isinstance(item, Reg) else None for item in inst.operands]
    by_index: dict[int, Type] = {}
    is_typed = True
    for spec, operand, type in zip(inst.info.operands, inst.operands, types, strict=False):
        if spec.type_index is None:
            continue
        if type is None:
            is_typed = False
            word = operand.name if isinstance(operand, Reg) else operand
            yield error_at(inst, word, f"{inst.opcode} needs a virtual register with a type, not {word}")
        elif (first := by_index.setdefault(spec.type_index, type)) != type:
            yield error_at(inst, getattr(operand, "name", ""), f"{inst.opcode} needs the type {first} here, not {type}")
    if is_typed and inst.opcode in RULES:
        for fault in RULES[inst.opcode](Typed(function, inst, types)):
            yield inst.error(f"{inst.opcode} {fault}")


def _check_copy(function: Function, inst: Instruction) -> Problems:
    if not all(isinstance(operand, Reg) and not operand.sub for operand in inst.operands[:2]):
        return
    names = inst.reg(0).name, inst.reg(1).name
    result, source = map(function.registers.types.get, names)
    if result and source:
        if result != source:
            yield inst.error(f"COPY cannot change the type {source} to {result}")
    elif (type := result or source) and not (isinstance(type, Vector) and type.scalable):
        other = names[1] if result else names[0]
        found = function.registers.register_class(other)
        may_be_bank = function.registers.classes.get(other) in function.machine.registers.banks
        if found and not may_be_bank and found.bits != function.bits(type):
            yield inst.error(f"COPY cannot go between the type {type} and the {found.bits} bits of {other}")
