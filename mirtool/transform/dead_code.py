"""Which instructions a pass may erase once nobody reads their results."""

from __future__ import annotations

from functools import cache

from mirtool.ir import NO_REGISTER, Function, Instruction, Reg
from mirtool.ir.instruction import DEBUG_OPCODES
from mirtool.machine import Machine, Opcode

from .base import is_labelled

_FRAME_FLAGS = frozenset({"frame-setup", "frame-destroy"})


def is_removable(inst: Instruction) -> bool:
    """Whether all that the instruction does is to write its virtual registers. They may still have readers."""
    if not only_computes(inst):
        return False
    writes = False
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def:
            writes = True
            if operand.name[0] == "$" and not is_discarded(inst.block.function.machine, operand):
                return False
    return writes


def erase_if_dead(inst: Instruction) -> int:
    """Erase `inst` if nobody reads its results, and then the inputs that die with it. Returns how many went."""
    registers = inst.block.function.registers
    erased = 0
    pending = [inst]
    while pending:
        inst = pending.pop()
        if inst.placed and not _is_read(inst) and is_removable(inst):
            inst.erase()
            erased += 1
            for operand in inst.operands:
                if type(operand) is Reg and not operand.is_def and (name := operand.name)[0] == "%":
                    pending += registers.defs(name) if len(registers.uses(name)) <= 1 else ()
    return erased


def erase_unneeded(function: Function) -> int:
    """Returns how many went. Values that only feed each other have readers, so this works back from the effects."""
    unneeded: dict[Instruction, None] = {}
    pending = []
    for inst in function.instructions():
        if is_removable(inst):
            unneeded[inst] = None
        elif inst.opcode not in DEBUG_OPCODES:
            pending.append(inst)
    definitions = function.registers.defs
    for inst in pending:
        for operand in inst.operands:
            if type(operand) is Reg and not operand.is_def:
                for source in definitions(operand.name):
                    if source in unneeded:
                        del unneeded[source]
                        pending.append(source)
    for inst in unneeded:
        inst.erase()
    return len(unneeded)


def _is_read(inst: Instruction) -> bool:
    """Whether another instruction reads a virtual register that this one writes."""
    registers = inst.block.function.registers
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def:
            readers = registers.uses(operand.name)
            if len(readers) > (inst in readers):
                return True
    return False


def only_computes(inst: Instruction) -> bool:
    """Whether the instruction has no effect apart from the registers that it writes."""
    info = inst.info
    if _always_has_effect(info) or inst.in_bundle:
        return False
    if info.may_load and (not inst.memory or any(access.is_ordered for access in inst.memory)):
        return False
    if info.may_raise_fp_exception and "nofpexcept" not in inst.flags:
        return False
    if inst.attributes and is_labelled(inst):
        return False
    return not inst.flags or _FRAME_FLAGS.isdisjoint(inst.flags)


@cache
def _always_has_effect(info: Opcode) -> bool:
    # Inline assembly stays even if it declares no effect, as in LLVM: much of it declares too little.
    is_assembly = info.name.startswith("INLINEASM")
    return info.has_side_effects or info.may_store or info.is_call or info.is_terminator or is_assembly


def is_discarded(machine: Machine, written: Reg) -> bool:
    return written.name == NO_REGISTER or (written.dead and not is_machine_state(machine, written.name))


@cache
def is_machine_state(machine: Machine, register: str) -> bool:
    """Whether a write may matter with no reader in sight, even if it is marked dead, as one to `$exec` does."""
    table = machine.registers
    if table.is_constant(register):
        return False
    pointers = (pointer for pointer in (table.stack_pointer, table.frame_pointer) if pointer)
    if not table.has(register) or table.is_reserved(register):
        return True
    return any(table.overlap(register, pointer) for pointer in pointers)
