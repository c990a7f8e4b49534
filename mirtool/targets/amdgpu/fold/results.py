"""What the rules share that replace an instruction by its value."""

from mirtool.ir import Imm, Instruction, Operand, Reg, StackRef
from mirtool.targets.amdgpu.legality import encoding_of, is_scalar

from .immediates import become_move
from .state import Folder, is_plain
from .values import Constant

WORD = 32


def has_one_result(folder: Folder, inst: Instruction) -> bool:
    """Whether nobody reads its carry or its condition code."""
    uses = folder.registers.uses
    return is_plain(inst) and all(not uses(extra.name) if extra.is_virtual else extra.dead for extra in inst.defs[1:])


def only_computes(folder: Folder, inst: Instruction) -> bool:
    """Whether the bare operation is all that matters: it has one result, and no modifier or clamp is set."""
    sources = encoding_of(folder.machine, inst.info).sources
    others = (position for position in range(inst.info.def_count, len(inst.info.operands)) if position not in sources)
    return all(inst.operands[position] == Imm(0) for position in others) and has_one_result(folder, inst)


def become_constant(folder: Folder, inst: Instruction, value: int) -> bool:
    """Make `inst` a move of `value`. Its other results must be unread."""
    return become_move(folder, inst, Constant.of(value, folder.bits(inst.reg(0))))


def become_operand(folder: Folder, inst: Instruction, source: Operand) -> bool:
    """Make `inst` a copy or a move of one of its sources. Its other results must be unread."""
    if type(source) is Imm:
        return become_constant(folder, inst, source.value)
    result = inst.reg(0)
    if not result.is_virtual:
        return False
    bits = folder.bits(result)
    # Not every physical register that an instruction can read can be copied.
    if type(source) is Reg and source.is_virtual and folder.bits(source) == bits:
        folder.replace(inst, "COPY", result._replace(early_clobber=False), source)
    elif type(source) is StackRef and bits == WORD:
        folder.replace(inst, "S_MOV_B32" if is_scalar(folder.function, result) else "V_MOV_B32_e32", result, source)
    else:
        return False
    return True


def is_same_value(first: Operand, second: Operand) -> bool:
    if type(first) is Reg and type(second) is Reg:
        return first.name == second.name and first.sub == second.sub and not (first.undef or second.undef)
    return type(first) is type(second) and first == second
