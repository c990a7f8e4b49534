"""Which values can be computed again, and so need no stack slot."""

from mirtool.ir import NO_REGISTER, Imm, Instruction, MemoryOperand, PseudoSource, Reg
from mirtool.transform.base import is_labelled

_CONSTANT_MEMORY = (PseudoSource("constant-pool"), PseudoSource("got"))


def can_rematerialize(inst: Instruction) -> bool:
    """Whether a copy of the instruction gives the same value anywhere in the function, and does nothing else."""
    info = inst.info
    if not (info.is_rematerializable or inst.opcode == "COPY") or info.is_not_duplicable or inst.in_bundle:
        return False
    if info.may_store or info.has_side_effects or info.may_raise_fp_exception:
        return False
    if info.may_load and not (inst.memory and all(map(_is_constant_memory, inst.memory))):
        return False
    defs = inst.defs
    if len(defs) != 1 or defs[0].implicit or defs[0].sub or info.implicit_defs:
        return False
    if is_labelled(inst):
        return False
    table = inst.block.function.machine.registers
    if inst.opcode == "COPY":
        return len(inst.operands) == 2 and all(table.is_constant(source.name) for source in inst.uses)
    return all(
        operand.name == NO_REGISTER or table.is_constant(operand.name) or _is_symbol_base(inst, position)
        for position, operand in enumerate(inst.operands)
        if isinstance(operand, Reg) and not operand.is_def
    )


def _is_constant_memory(access: MemoryOperand) -> bool:
    return access.source in _CONSTANT_MEMORY and not access.is_ordered


def _is_symbol_base(inst: Instruction, position: int) -> bool:
    """x86's `symbol(%rip)` is the same address wherever it stands; `8(%rip)` is not."""
    displacement = inst.operands[position + 3 : position + 4]
    return inst.reg(position).name == "$rip" and bool(displacement) and not isinstance(displacement[0], Imm)
