"""Each instruction on its own, against its opcode's description: operands, register classes and memory operands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.ir import NO_BANK, Function, Instruction, MemoryOperand, Reg, SubRegisterIndex
from mirtool.machine import Machine, Opcode
from mirtool.transform.powers_of_two import is_power_of_two

from .common import Problems, error_at, is_from_newer_llvm, is_shared_generic, tables_apply, tolerated
from .names import type_fault

_SHAPED_BY_THE_TARGET = ("FAULTING_OP", "LOAD_STACK_GUARD", "PATCHPOINT", "STATEPOINT")
_BARE_DEBUG_OPERANDS = 4  # a DBG_VALUE's value, offset, variable and expression
_METADATA_KINDS = ("tbaa", "alias.scope", "noalias", "noalias.addrspace", "range")

# An instruction's operands against its opcode: their number, kinds, flags and ties, and the implicit ones.


def check_operands(function: Function) -> Problems:
    machine, has_tables = function.machine, tables_apply(function)
    is_newer = is_from_newer_llvm(function)
    ties_are_rewritten = function.header.flag("tiedOpsRewritten")
    for inst in function.instructions():
        yield from _check_flags(inst)
        if inst.attributes or inst.is_debug:
            yield from _check_attributes(inst)
        info = machine.opcode(inst.opcode)
        if is_newer and inst.info is not info:
            described = machine.newer_opcode(inst.opcode)
            if described is None and info and len(inst.explicit_operands) != len(info.operands):
                continue  # the opcode may have gained or lost operands, at any position
            info = described or info
        if info is None or not (has_tables or info.is_generic or not machine.has_tables):
            continue
        if inst.opcode in _SHAPED_BY_THE_TARGET:
            continue
        yield from map(inst.error, _shape_faults(inst, info))
        yield from _check_implicit(inst, info)
        if not inst.info.is_opaque:
            yield from _check_ties(inst, bool(ties_are_rewritten))


def _shape_faults(inst: Instruction, info: Opcode) -> Iterator[str]:
    explicit = inst.explicit_operands  # LLVM moves the implicit ones to the end, wherever they are written
    wanted, given = len(info.operands), len(explicit)
    if inst.opcode == "SUBREG_TO_REG" and given == wanted - 1:  # as LLVM writes it after release 22
        return
    if given < wanted:
        yield f"{inst.opcode} takes {'at least ' * info.is_variadic}{wanted} operands, not {given}"
        return
    if not info.is_variadic and any(map(_is_excess, explicit[wanted:])):
        yield f"{inst.opcode} takes {wanted} operands, not {given}"
    if info.is_generic and not is_shared_generic(inst):
        return
    for position, operand in enumerate(explicit[:wanted]):
        if wish := _wish(info, position, operand):
            yield f"operand {position} of {inst.opcode} must be {wish}"


def _wish(info: Opcode, position: int, operand: ir.Operand) -> str | None:
    """What the operand should have been, if it is something else."""
    spec = info.operands[position]
    if position < info.def_count:
        is_right = isinstance(operand, Reg) and (operand.is_def or spec.is_optional_def)
        return None if is_right else "a register definition"
    if info.is_variadic and position == len(info.operands) - 1:  # it stands for the whole list
        return None
    if not isinstance(operand, Reg):
        return "a register" if spec.kind == "register" and not isinstance(operand, ir.StackRef) else None
    if spec.kind in ("immediate", "pcrel"):
        return "something other than a register"
    if operand.is_def and not (spec.is_optional_def or info.variadic_operands_are_defs):
        return "a use, not a definition"
    return None


def _is_excess(operand: ir.Operand) -> bool:
    if isinstance(operand, Reg):
        return operand.name != "$noreg"
    return not isinstance(operand, ir.RegisterMask | ir.LiveOut | ir.McSymbol | ir.MetadataRef)


def _check_implicit(inst: Instruction, info: Opcode) -> Problems:
    if info.is_call:  # its convention decides
        return
    for names, is_def in ((info.implicit_defs, True), (info.implicit_uses, False)):
        for name in names:
            spellings = (name, check_rules(inst.block.function).narrowed_registers.get(name, name))
            if not any(
                type(item) is Reg and item.name in spellings and item.is_def == is_def for item in inst.operands
            ):
                yield inst.error(f"{inst.opcode} needs the operand '{Reg(name, is_def=is_def, implicit=True)}'")


def _check_flags(inst: Instruction) -> Problems:
    tied: set[int] = set()
    for operand in inst.operands:
        if type(operand) is not Reg:
            continue
        fault = None
        if operand.is_def and operand.kill:
            fault = "a definition cannot be 'killed'"
        elif operand.dead and not operand.is_def:
            fault = "a use cannot be 'dead'"
        elif operand.debug and not inst.is_debug:
            fault = "only a debug instruction can have a 'debug-use'"
        elif operand.tied_def is not None:
            fault = _stated_tie_fault(inst, operand, operand.tied_def, tied)
        if fault:
            yield error_at(inst, operand.name, fault)


def _stated_tie_fault(inst: Instruction, use: Reg, position: int, tied: set[int]) -> str | None:
    partner = inst.operands[position] if 0 <= position < len(inst.operands) else None
    if use.is_def:
        return "only a use can have 'tied-def'"
    if not (isinstance(partner, Reg) and partner.is_def):
        return f"{use.name} is tied to operand {position}, which is not a definition"
    if position in tied:
        return f"operand {position} is tied to two uses"
    tied.add(position)
    return None


def _check_ties(inst: Instruction, are_rewritten: bool) -> Problems:
    for position, use in enumerate(inst.operands):
        if type(use) is not Reg or (partner := inst.tied_def(position)) is None:
            continue
        definition = inst.operands[partner] if 0 <= partner < len(inst.operands) else None
        if not isinstance(definition, Reg) or definition.name == use.name or position >= len(inst.info.operands):
            continue
        if are_rewritten or (use.is_physical and definition.is_physical):
            yield error_at(inst, use.name, f"{use.name} is tied to {definition.name}, so they must be one register")


def _check_attributes(inst: Instruction) -> Problems:
    attributes = dict(inst.attributes)
    location = attributes.get("debug-location")
    if location is not None and not isinstance(location, ir.MetadataRef | ir.MetadataNode):
        yield error_at(inst, "debug-location", "'debug-location' takes a metadata node")
    if "debug-instr-number" in attributes and inst.info.is_meta:
        yield error_at(inst, "debug-instr-number", f"{inst.opcode} computes nothing, so it cannot have a number")
    is_complete = len(inst.operands) == _BARE_DEBUG_OPERANDS
    if location is None and inst.opcode == "DBG_VALUE" and is_complete:
        yield inst.error("DBG_VALUE needs a 'debug-location'")


# Immediates, against what the encoding holds. llc often cuts one short without a word.


def check_immediates(function: Function) -> Problems:
    if not tables_apply(function):
        return
    rules = check_rules(function)
    for inst in function.instructions():
        operands = inst.operands
        if inst.info.is_opaque or len(operands) < len(inst.info.operands) or ir.Imm not in map(type, operands):
            continue
        for position, field in rules.immediate_fields(inst).items():
            operand = operands[position]
            if isinstance(operand, ir.Imm) and operand.value not in field.values:
                error = inst.error(f"operand {position} of {inst.opcode} must be {field.description}, not {operand}")
                yield tolerated(error) if field.is_tolerated else error


# Register classes and sub-register indices, against what each operand takes.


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


# Memory operands, each on its own and against what the opcode may do.


def check_memory(function: Function) -> Problems:
    has_tables = tables_apply(function)
    for inst in function.instructions():
        for access in inst.memory:
            for fault in _faults(access):
                yield error_at(inst, ":", fault)
            if has_tables or inst.info.is_generic:
                yield from _check_direction(inst, access)


def _faults(access: MemoryOperand) -> Iterator[str]:
    for flag in dict.fromkeys(access.flags):
        if access.flags.count(flag) > 1:
            yield f"the memory flag '{flag}' is given twice"
    if not all(alignment is None or is_power_of_two(alignment) for alignment in (access.align, access.base_align)):
        yield "an alignment must be a power of two"
    if len(access.orderings) > 2:
        yield "an access has at most two orderings"
    if access.type is not None and (fault := type_fault(access.type)):
        yield fault
    for kind, _ in access.metadata:
        if kind not in _METADATA_KINDS:
            yield f"a memory operand cannot have '!{kind}'"


def _check_direction(inst: Instruction, access: MemoryOperand) -> Problems:
    if inst.opcode.startswith("INLINEASM") or inst.in_bundle:  # their operands or their partners say what they do
        return
    if access.loads and not inst.info.may_load:
        yield inst.error(f"{inst.opcode} does not load, but its memory operand does")
    if access.stores and not inst.info.may_store:
        yield inst.error(f"{inst.opcode} does not store, but its memory operand does")
