"""What an instruction's memory operands say about its access."""

from __future__ import annotations

from mirtool.ir import Global, Instruction, PseudoSource, StackRef

from .rules import check_rules

_CONSTANT_SOURCES = ("constant-pool", "got", "jump-table", "call-entry")


def reads_constant(inst: Instruction) -> bool:
    spaces = check_rules(inst.block.function).constant_spaces
    return bool(inst.memory) and all(
        "invariant" in access.flags
        or (isinstance(access.source, PseudoSource) and access.source.kind in _CONSTANT_SOURCES)
        or access.address_space in spaces
        for access in inst.memory
    )


def cannot_fault(inst: Instruction) -> bool:
    return bool(inst.memory) and all(
        "dereferenceable" in access.flags or isinstance(access.source, PseudoSource | StackRef | Global)
        for access in inst.memory
    )


def alignment(inst: Instruction) -> int:
    """In bytes, as the memory operand states it."""
    if len(inst.memory) != 1 or inst.memory[0].type is None:
        return 1
    return inst.memory[0].align or inst.block.function.bits(inst.memory[0].type) // 8


def writes_stack_slot(inst: Instruction) -> bool:
    return any(isinstance(access.source, StackRef) for access in inst.memory)


def passes_argument(inst: Instruction) -> bool:
    """A store that also writes a register builds the frame."""
    return not inst.defs and any(access.source == PseudoSource("stack") for access in inst.memory)
