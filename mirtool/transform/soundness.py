"""What the rewrites of generic MIR take for granted about their input."""

from __future__ import annotations

from functools import cache

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import Function, Instruction, Predicate, Reg, Type, Vector
from mirtool.machine import Machine

from .opcodes import EXTENSIONS, JOINS
from .values import Values

_WIDENINGS = (*EXTENSIONS, "G_FPEXT")
_NARROWINGS = ("G_TRUNC", "G_FPTRUNC")


def require_fitting_types(function: Function) -> None:
    values, exempt = Values(function), instruction_rules(function.machine).freely_typed
    types, fitting = function.registers.types, _fitting_forms(function.machine)
    for inst in function.instructions():
        if not inst.info.is_generic:
            continue
        form = (inst.info, *[types.get(each.name) if type(each) is Reg else type(each) for each in inst.operands])
        if form not in fitting and values.is_plain(inst) and inst.opcode not in exempt:
            if not _types_fit(values, inst):
                raise inst.error(f"the operands of {inst.opcode} do not have the types that it needs")
            fitting.add(form)


@cache
def _fitting_forms(machine: Machine) -> set[tuple[object, ...]]:
    """The opcodes, each with its operands' types or kinds, that have passed so far."""
    return set()


def _types_fit(values: Values, inst: Instruction) -> bool:
    by_index: dict[int, Type] = {}
    for spec, operand in zip(inst.info.operands, inst.operands, strict=False):
        if spec.type_index is not None:
            if not isinstance(operand, Reg):
                return False
            if by_index.setdefault(spec.type_index, type := values.type_of(operand.name)) != type:
                return False
    if inst.is_phi:
        return all(values.type_of(value.name) == by_index[0] for value, _ in inst.incoming)
    if inst.opcode in ("G_ICMP", "G_FCMP"):
        return isinstance(inst.operands[1], Predicate)
    if inst.opcode in (*_WIDENINGS, *_NARROWINGS):
        result, source = inst.reg(0).name, inst.reg(1).name
        wide, narrow = (result, source) if inst.opcode in _WIDENINGS else (source, result)
        return values.width_of(wide) > values.width_of(narrow) and _count(by_index[0]) == _count(by_index[1])
    if inst.opcode in (*JOINS, "G_UNMERGE_VALUES"):
        sizes = [values.function.bits(values.type_of(inst.reg(place).name)) for place in range(len(inst.operands))]
        whole = sizes.pop(0 if inst.opcode in JOINS else -1)
        return whole == sum(sizes) and len(set(sizes)) == 1
    return True


def _count(type: Type) -> int | None:
    return type.count if isinstance(type, Vector) else None


def early_reader(function: Function) -> Instruction | None:
    """A reachable instruction that reads a register before it is written. With none, only PHIs close cycles."""
    written: set[str] = set()
    defs = function.registers.defs
    for block in function.analysis(BlockOrder).blocks:
        for inst in block:
            made = []
            for operand in inst.operands:
                if type(operand) is not Reg or operand.name in written:
                    continue
                if operand.is_def:
                    made.append(operand.name)
                elif defs(operand.name) and not (operand.undef or inst.is_phi or inst.is_debug):
                    return inst
            written.update(made)
    return None
