"""Masks that clear only bits which are zero already."""

import re
from functools import cache

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import is_scalar

from .registry import rule
from .results import WORD, become_operand, only_computes
from .state import Folder, is_plain

BYTE_MASK, HALF_MASK, WORD_MASK = 0xFF, 0xFFFF, 0xFFFFFFFF
LAST_TO_CLEAR_EVERY_HIGH_HALF, LAST_TO_CLEAR_HIGH_HALVES = 8, 9
HALF_RESULT = (
    r"V_(?!CMP|PK_|SAT_|SAD_|SWAP_|MOV_|INTERP_|CNDMASK_|CVT_PK|CVT_NORM_|\w+_MIX)"
    r"[A-Z_]+_[BFIU]16(_[FIU](16|32))?(_e32|_e64)?"
)
MULTIPLY_ADD = r"V_(MAC|MAD|FMA|DIV_FIXUP)"
UNSIGNED_LOAD = (
    r"(?:(?:GLOBAL|FLAT|SCRATCH|BUFFER|S|S_BUFFER)_LOAD|DS_READ)_U(?P<size>BYTE|SHORT|8|16)(?!.*_(?:D16|LDS|TFE|t16)).*"
)
FOLLOWED = r"[SV]_(?P<operation>AND_B|LSHR_B|LSHRREV_B|BFE_U|CNDMASK_B)32(_e32|_e64)?"


@rule("S_AND_B32|V_AND_B32_e32|V_AND_B32_e64")
def redundant_mask(folder: Folder, inst: Instruction) -> bool:
    """x & m is x if the instruction that made x can set no bit outside m."""
    left, right = (inst.operands[inst.info.index[name]] for name in ("src0", "src1"))
    for value, other in ((left, right), (right, left)):
        if type(value) is not Reg or value.sub or value.undef:
            continue
        mask = folder.number(other, inst, WORD)
        definition = None if mask is None else folder.registers.definition(value.name)
        if mask is None or definition is None or _possible_bits(folder, definition, value) & ~mask:
            continue
        # A lane that the definition skipped may hold anything.
        is_written = is_scalar(folder.function, value) or folder.lanes.same(definition, inst)
        if (is_written or folder.lanes.are_threads) and only_computes(folder, inst):
            return become_operand(folder, inst, value)
    return False


@cache
def clears_high_half(machine: Machine, info: Opcode) -> bool:
    """Whether the opcode has a 16-bit result and zeroes the rest of the register.

    Up to gfx8 all do. gfx9 keeps the high half in multiply-adds and wherever there is `op_sel`, and gfx10 everywhere.
    """
    if not re.fullmatch(HALF_RESULT, info.name) or "VOP3_OPSEL" in info.traits:
        return False
    last = LAST_TO_CLEAR_EVERY_HIGH_HALF if re.match(MULTIPLY_ADD, info.name) else LAST_TO_CLEAR_HIGH_HALVES
    return machine.generation <= last and machine.supports(info.name)


def _possible_bits(folder: Folder, definition: Instruction, register: Reg) -> int:
    """The bits that may be one in a register of 32."""
    info = definition.info
    if info.is_opaque or not info.def_count or definition.reg(0).name != register.name or definition.reg(0).sub:
        return WORD_MASK
    if clears_high_half(folder.machine, info):
        return HALF_MASK if is_plain(definition) else WORD_MASK
    if load := re.fullmatch(UNSIGNED_LOAD, info.name):
        return BYTE_MASK if load["size"] in ("BYTE", "8") else HALF_MASK
    followed = re.fullmatch(FOLLOWED, info.name)
    if followed is None or not is_plain(definition):
        return WORD_MASK

    def source(name: str) -> int:
        """A constant, or all ones."""
        operand: Operand | None = definition.named(name)
        value = None if operand is None else folder.number(operand, definition, WORD)
        return WORD_MASK if value is None else value

    def amount(name: str) -> int | None:
        value = source(name)
        return None if value == WORD_MASK else value % WORD

    match followed["operation"]:
        case "AND_B":
            return source("src0") & source("src1")
        case "LSHR_B":
            return WORD_MASK >> (amount("src1") or 0)
        case "LSHRREV_B":
            return WORD_MASK >> (amount("src0") or 0)
        case "BFE_U" if (width := amount("src2")) is not None:
            return (1 << width) - 1
        case "CNDMASK_B" if all(definition.named(f"src{side}_modifiers") in (None, Imm(0)) for side in "01"):
            return source("src0") | source("src1")
    return WORD_MASK
