"""Constants: where they come from, and how they go into their uses."""

from functools import cache, lru_cache
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand, Reg, SubRegisterIndex
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import OperandType, Slot, encoding_of, fits, is_exact_literal, is_inline, signed

from .registry import KNOWN_SOURCE, Use, fact, offer, rule
from .state import Folder, is_plain
from .substitution import FREE
from .values import REMEMBERED_CONSTANTS, Constant

MOVE = r"S_MOV_B(32|64)|S_MOV_B64_IMM_PSEUDO|V_MOV_B(16_t16|32|64)_e(32|64)|V_MOV_B64_PSEUDO"
MOVES = {  # by width, each with the class that it writes
    16: (("V_MOV_B16_t16_e64", "vgpr_16"),),
    32: (("V_MOV_B32_e32", "vgpr_32"), ("S_MOV_B32", "sreg_32")),
    64: (("V_MOV_B64_PSEUDO", "vreg_64"), ("S_MOV_B64", "sreg_64")),
}
MOVE_TARGETS = ("$vgpr", "$sgpr", "$vcc", "$m0")
PLAIN_ENCODINGS = frozenset({"SOP1", "SOP2", "SOPC", "VOP1", "VOP2", "VOPC", "VOP3", "MUBUF", "MTBUF"})
SELECTING_ENCODINGS = frozenset({"SDWA", "DPP", "VINTERP"})
SELECTS_HIGH_HALF = 4  # op_sel, among a source's modifiers
MATRIX_TRAITS = frozenset({"IsMAI", "IsWMMA", "IsSWMMAC"})
LITERAL_COST = 2


class Spelling(NamedTuple):
    """How one slot can hold one constant."""

    inline: Imm | None = None
    literal: Imm | None = None


NO_SPELLING = Spelling()
_constant = lru_cache(REMEMBERED_CONSTANTS)(Constant.of)


@fact(MOVE)
def moved_constant(folder: Folder, inst: Instruction) -> Constant | None:
    info = inst.info
    source = info.index.get("src0", 1)
    operand = inst.operands[source]
    if type(operand) is not Imm or not is_plain(inst):
        return None
    if len(info.operands) > 2:
        for position in range(1, len(info.operands)):
            if position != source and inst.operands[position] != Imm(0):  # a modifier
                return None
    bits = folder.bits(inst.reg(0))
    return _constant(operand.value, bits) if bits else None


@fact("COPY", KNOWN_SOURCE)
def copied_constant(folder: Folder, inst: Instruction) -> Constant | None:
    constant = folder.constant(inst.operands[1], inst)
    return constant if constant and constant.bits == folder.bits(inst.reg(0)) and is_plain(inst) else None


@fact("REG_SEQUENCE", KNOWN_SOURCE)
def assembled_constant(folder: Folder, inst: Instruction) -> Constant | None:
    value = known = 0
    for operand, place in zip(inst.operands[1::2], inst.operands[2::2], strict=False):
        part = folder.constant(operand, inst)
        if part and isinstance(place, SubRegisterIndex):
            index = folder.machine.registers.sub_index(place.name)
            if index and index.offset >= 0 and index.size == part.bits:
                value |= part.value << index.offset
                known |= ((1 << part.bits) - 1) << index.offset
    if not known:
        return None
    bits = folder.bits(inst.reg(0))
    return Constant(value, bits, ~known & ((1 << bits) - 1))


def _fits_inline(machine: Machine, info: Opcode, position: int, constant: Constant) -> bool:
    return spell(machine, info, position, constant).inline is not None


def _fits_as_literal(machine: Machine, info: Opcode, position: int, constant: Constant) -> bool:
    return spell(machine, info, position, constant).literal is not None


@offer(Constant, FREE, fits=_fits_inline)
def inline_constant(folder: Folder, use: Use) -> Operand | None:
    """A small integer or a common float costs nothing in any slot that takes constants."""
    return _spelling(folder, use).inline


@offer(Constant, LITERAL_COST, fits=_fits_as_literal)
def literal(folder: Folder, use: Use) -> Operand | None:
    """Any other constant needs the word after the instruction."""
    return _spelling(folder, use).literal


@rule("COPY", KNOWN_SOURCE)
def copy_of_constant(folder: Folder, inst: Instruction) -> bool:
    """A copy of a constant is a move of that constant."""
    constant = copied_constant(folder, inst)
    if not isinstance(constant, Constant):
        return False
    # Two literals are longer than a copy, and pay only if the source goes away.
    is_shared = len(folder.registers.uses(inst.reg(1).name)) > 1
    if constant.bits == 64 and is_shared and not is_inline(folder.machine, constant.value, OperandType("int", 64)):
        return False
    return become_move(folder, inst, constant)


def become_move(folder: Folder, inst: Instruction, constant: Constant) -> bool:
    """Make `inst` a move of `constant` to its result, if there is one for that kind of register."""
    result, value = inst.reg(0), signed(constant.value, constant.bits)
    for opcode, register_class in MOVES.get(constant.bits, ()):
        if lies_in(folder, result, register_class) and folder.machine.supports(opcode):
            if opcode == "S_MOV_B64" and not is_inline(folder.machine, value, OperandType("int", 64)):
                opcode = "S_MOV_B64_IMM_PSEUDO"
            sources = (0, value, 0) if constant.bits == 16 else (value,)
            folder.replace(inst, opcode, result, *sources)
            return True
    return False


def lies_in(folder: Folder, register: Reg, class_name: str) -> bool:
    table = folder.machine.registers
    if register.is_virtual:
        return table.is_subclass(folder.registers.classes[register.name], class_name)
    found = table.register_class(class_name)
    return register.name.startswith(MOVE_TARGETS) and found is not None and found.contains(register.name)


def _spelling(folder: Folder, use: Use) -> Spelling:
    slot = constant_slot(folder.machine, use.draft.info, use.position)
    if slot is None or (constant := folder.constant(use.register, use.inst)) is None:
        return NO_SPELLING
    if slot.modifiers is not None and constant.value:
        modifiers = use.draft.operands[slot.modifiers]
        if type(modifiers) is not Imm or modifiers.value & SELECTS_HIGH_HALF:
            return NO_SPELLING
    return spell(folder.machine, use.draft.info, use.position, constant)


@cache
def constant_slot(machine: Machine, info: Opcode, position: int) -> Slot | None:
    if position >= len(info.operands) or info.operands[position].tied_to is not None:
        return None
    if "VOP3P" in info.traits:
        if not info.traits.isdisjoint(MATRIX_TRAITS):  # they repeat a constant over their tile
            return None
    elif info.traits.isdisjoint(PLAIN_ENCODINGS):
        return None
    return encoding_of(machine, info).slots[position] if info.traits.isdisjoint(SELECTING_ENCODINGS) else None


@lru_cache(REMEMBERED_CONSTANTS)
def spell(machine: Machine, info: Opcode, position: int, constant: Constant) -> Spelling:
    slot = constant_slot(machine, info, position)
    if slot is None or slot.type is None or (value := _immediate(info, slot.type, constant)) is None:
        return NO_SPELLING
    if is_inline(machine, value, slot.type):
        return Spelling(inline=Imm(value)) if slot.takes_inline else NO_SPELLING
    return Spelling(literal=Imm(value)) if slot.takes_literal and is_exact_literal(value, slot.type) else NO_SPELLING


def _immediate(info: Opcode, type: OperandType, constant: Constant) -> int | None:
    """The immediate that an operand of this type reads as it reads the register."""
    if type.is_packed or type.element == "bf" or "VOP3P" in info.traits:
        # Which half of these sees a constant, and in which format, depends on op_sel and the GPU. Zero is zero.
        return 0 if constant.value == 0 else None
    value = signed(constant.value, constant.bits)
    is_half_in_word = (type.bits, constant.bits) == (16, 32) and fits(value, 16)
    return signed(value, type.bits) if type.bits == constant.bits or is_half_in_word else None
