"""Register classes and sub-register indices, against what each operand takes."""

from __future__ import annotations

from functools import cache

from mirtool.ir import NO_BANK, Function, Instruction, Reg, SubRegisterIndex
from mirtool.machine import Machine

from .common import Problems, error_at, tables_apply


def check_classes(function: Function) -> Problems:
    if not tables_apply(function):
        return
    machine, classes = function.machine, function.registers.classes
    for inst in function.instructions():
        if inst.opcode == "INSERT_SUBREG" and not inst.info.is_opaque:
            yield from _check_insertion(function, inst)
        specs = () if inst.info.is_opaque else inst.info.operands
        for position, operand in enumerate(inst.operands):
            if type(operand) is not Reg:
                continue
            wanted = specs[position].register_class if position < len(specs) else None
            if operand.name[0] == "%":
                fault = _virtual_fault(machine, classes[operand.name], operand.sub, wanted)
            else:
                fault = _physical_fault(machine, operand.name, wanted)
            if fault:
                yield error_at(inst, operand.name, f"{operand.name} {fault}")


def _check_insertion(function: Function, inst: Instruction) -> Problems:
    value, index = inst.operands[2:4]
    if not (isinstance(value, Reg) and isinstance(index, SubRegisterIndex)):
        return
    table = function.machine.registers
    place, found = table.sub_index(index.name), function.registers.register_class(value.name)
    if place and found and not value.sub and place.size > found.bits:
        yield error_at(inst, value.name, f"{value.name} has {found.bits} bits, too few to fill {index.name}")


@cache
def _physical_fault(machine: Machine, name: str, wanted: str | None) -> str | None:
    found = machine.registers.register_class(wanted) if wanted else None
    if found is None or not machine.registers.has(name) or found.contains(name):
        return None
    return f"is not in the class {wanted}, which this operand takes"


@cache
def _virtual_fault(machine: Machine, kind: str, sub: str | None, wanted: str | None) -> str | None:
    table = machine.registers
    found = table.register_class(kind)
    if found is None or kind in table.banks:  # a name that is both may stand for the bank
        return "is generic, and so has no sub-registers" if sub and kind == NO_BANK else None
    if not found.allocatable:
        return f"has the class {kind}, which no virtual register can have"
    if sub is None:
        fits = wanted is None or table.is_subclass(kind, wanted)
        return None if fits else f"has the class {kind}, but this operand takes {wanted}"
    if table.sub_index(sub) is None:
        return None
    if table.subclass_with_sub_register(kind, sub) != kind:
        return f"has the class {kind}, whose registers do not all have a part {sub}"
    if wanted is not None and table.matching_super_class(kind, sub, wanted) is None:
        return f"has the class {kind}, whose part {sub} is not in {wanted}, which this operand takes"
    return None
