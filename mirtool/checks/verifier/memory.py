"""Memory operands, each on its own and against what the opcode may do."""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.ir import Function, Instruction, MemoryOperand
from mirtool.transform.powers_of_two import is_power_of_two

from .common import Problems, error_at, tables_apply
from .names import type_fault

_METADATA_KINDS = ("tbaa", "alias.scope", "noalias", "noalias.addrspace", "range")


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
