"""Constants: where they come from, and how they go into their uses.

A constant replaces a register only if the slot reads the immediate exactly as it read the register. Where it has no
room, a rule may turn the instruction into one that carries the constant: a move, MADAK, or a short addition.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from mirtool.analysis.liveness import LiveRegisters
from mirtool.ir import Block, Builder, Imm, Instruction, Operand, Property, Reg, SubRegisterIndex, complete_operands
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import (
    SOURCE_NAMES,
    OperandType,
    Slot,
    draft_fits,
    encoding_of,
    fits,
    is_exact_literal,
    is_inline,
    signed,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .folder import OP_SEL, REMEMBERED_CONSTANTS, WORD, Assembly, Constant, Folder, Use, become_move, is_plain

PLAIN_ENCODINGS = frozenset({"SOP1", "SOP2", "SOPC", "VOP1", "VOP2", "VOPC", "VOP3", "MUBUF", "MTBUF"})
SELECTING_ENCODINGS = frozenset({"SDWA", "DPP", "VINTERP"})
MATRIX_TRAITS = frozenset({"IsMAI", "IsWMMA", "IsSWMMAC"})
_constant = lru_cache(REMEMBERED_CONSTANTS)(Constant.of)
# V_MAD_F16 and V_FMA_F16 clear the high half of their result, which the forms with a constant may keep.
MULTIPLY_ADD = r"V_(MAC|MAD|FMAC|FMA)_F32_e(32|64)|V_MAC_F16_e(32|64)|S_FMAC_F32"
ROUNDING = {"MAC": "MAD", "MAD": "MAD", "FMAC": "FMA", "FMA": "FMA"}  # twice or once
MODIFIERS = ("src0_modifiers", "src1_modifiers", "src2_modifiers", "clamp", "omod")
ZERO = Imm(0)
VCC = "$vcc"


class Spelling(NamedTuple):
    """How one slot can hold one constant."""

    inline: Imm | None = None
    literal: Imm | None = None


NO_SPELLING = Spelling()


def moved_constant(at: Folder, inst: Instruction) -> Constant | None:
    info = inst.info
    source = info.index.get("src0", 1)
    operand = inst.operands[source]
    if type(operand) is not Imm or not is_plain(inst):
        return None
    if len(info.operands) > 2:
        for position in range(1, len(info.operands)):
            if position != source and inst.operands[position] != Imm(0):  # a modifier
                return None
    bits = at.size(inst.reg(0))
    return _constant(operand.value, bits) if bits else None


def copied_constant(at: Folder, inst: Instruction) -> Constant | None:
    constant = at.constant_in(inst.operands[1], inst)
    return constant if constant and constant.bits == at.size(inst.reg(0)) and is_plain(inst) else None


def assembled_value(at: Folder, inst: Instruction) -> Constant | Assembly:
    value = known = 0
    for operand, place in zip(inst.operands[1::2], inst.operands[2::2], strict=False):
        part = at.constant_in(operand, inst)
        if part and isinstance(place, SubRegisterIndex):
            index = at.machine.registers.sub_index(place.name)
            if index and index.offset >= 0 and index.size == part.bits:
                value |= part.value << index.offset
                known |= ((1 << part.bits) - 1) << index.offset
    if not known:
        return Assembly()
    bits = at.size(inst.reg(0))
    return Constant(value, bits, ~known & ((1 << bits) - 1))


def inline_constant(at: Folder, use: Use) -> Operand | None:
    """A small integer or a common float costs nothing in any slot that takes constants."""
    return _spelling(at, use).inline


def literal(at: Folder, use: Use) -> Operand | None:
    """Any other constant needs the word after the instruction."""
    return _spelling(at, use).literal


@rule("COPY")
def copy_of_constant(at: Folder) -> Replacement:
    """A copy of a constant is a move of that constant."""
    constant = copied_constant(at, at.inst)
    if constant is None:
        return None
    # Two literals are longer than a copy, and pay only if the source goes away.
    is_shared = len(at.registers.uses(at.inst.reg(1).name)) > 1
    if constant.bits == 64 and is_shared and not is_inline(at.machine, constant.value, OperandType("int", 64)):
        return None
    return become_move(at, constant)


def _spelling(at: Folder, use: Use) -> Spelling:
    slot = constant_slot(at.machine, use.draft.info, use.position)
    if slot is None or (constant := at.constant_in(use.register, use.inst)) is None:
        return NO_SPELLING
    if slot.modifiers is not None and constant.value:
        modifiers = use.draft.operands[slot.modifiers]
        if type(modifiers) is not Imm or modifiers.value & OP_SEL:
            return NO_SPELLING
    return spell(at.machine, use.draft.info, use.position, constant)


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


@rule(re.compile(MULTIPLY_ADD))
def constant_addend(at: Folder) -> Replacement:
    """MADAK and FMAAK carry their addend, even where a 64-bit encoding has no literal."""
    inst = at.inst
    opcode = _with_constant(at.machine, inst.info, "AK")
    if opcode is None:
        return None
    first, second, addend = _sources(inst)
    constant = _carried_constant(at, inst, opcode, addend)
    if constant is None:
        return None
    return _shorten(at, inst, opcode, first, second, constant) or _shorten(at, inst, opcode, second, first, constant)


@rule(re.compile(MULTIPLY_ADD))
def constant_factor(at: Folder) -> Replacement:
    """MADMK and FMAMK carry one factor."""
    inst = at.inst
    opcode = _with_constant(at.machine, inst.info, "MK")
    if opcode is None:
        return None
    first, second, addend = _sources(inst)
    for other, factor in ((first, second), (second, first)):
        constant = _carried_constant(at, inst, opcode, factor)
        if constant is None or type(factor) is not Reg:
            continue
        # An accumulating form has an encoding of half the size, so this pays only if the constant's move goes.
        is_longer = inst.tied_def(inst.info.index["src2"]) is not None and len(at.registers.uses(factor.name)) > 1
        if not is_longer and _shorten(at, inst, opcode, other, constant, addend):
            return IN_PLACE
    return None


@rule("S_SETREG_B32", "S_SETREG_B32_mode")
def setreg_immediate(at: Folder) -> Replacement:
    inst = at.inst
    source, opcode = inst.operands[0], inst.opcode.replace("SETREG", "SETREG_IMM32")
    constant = at.constant_in(source, inst)
    if constant is None or constant.bits != WORD or not at.machine.supports(opcode):
        return None
    at.released[inst.reg(0).name] = None
    inst.rewrite(opcode, (Imm(signed(constant.value, WORD)), *inst.operands[1:]))
    return IN_PLACE


@cache
def _with_constant(machine: Machine, info: Opcode, place: str) -> Opcode | None:
    unit, operation, type = info.name.split("_")[:3]
    name = f"{unit}_{ROUNDING[operation]}{place}_{type}"
    return machine.opcode(name) if machine.supports(name) else None


def _sources(inst: Instruction) -> list[Operand]:
    return [inst.operands[inst.info.index[name]] for name in SOURCE_NAMES]


def _carried_constant(at: Folder, inst: Instruction, opcode: Opcode, source: Operand) -> Imm | None:
    """The value of a constant register, as `opcode` would carry it."""
    constant = at.constant_in(source, inst)
    if constant is None or constant.bits != WORD:
        return None
    return Imm(signed(constant.value, int(opcode.operands[opcode.index["imm"]].kind.removeprefix("kimm"))))


def _shorten(at: Folder, inst: Instruction, opcode: Opcode, *sources: Operand) -> Replacement:
    """Rewrite `inst` to a short encoding, if it has no modifiers and the sources fit."""
    if any(inst.named(name) not in (None, ZERO) for name in MODIFIERS) or not is_plain(inst):
        return None
    operands = [inst.operands[0], *map(without_tie, sources), *inst.operands[len(inst.info.operands) :]]
    if not draft_fits(at.function, opcode, operands):
        return None
    at.release_sources(inst)
    inst.operand_comments = ()
    inst.rewrite(opcode.name, operands)
    return IN_PLACE


def without_tie(operand: Operand) -> Operand:
    return operand._replace(tied_def=None) if type(operand) is Reg and operand.tied_def is not None else operand


@rule("V_ADD_CO_U32_e64", "V_SUB_CO_U32_e64", "V_SUBREV_CO_U32_e64")
def shrink_carry(at: Folder) -> Replacement:
    """Before gfx10 only the short encoding takes a literal, and it writes the carry to vcc."""
    inst = at.inst
    if "e32" not in inst.info.related:
        return None
    first, second = (inst.operands[inst.info.index[name]] for name in ("src0", "src1"))
    reverse = at.machine.opcode(inst.info.related["commuted"])
    assert reverse is not None
    return _shrink(at, inst, inst.info.related["e32"], first, second) or _shrink(
        at, inst, reverse.related["e32"], second, first
    )


def _shrink(at: Folder, inst: Instruction, opcode: str, source: Operand, other: Operand) -> Replacement:
    literal = _literal(at, inst, source)
    if literal is None or type(source) is not Reg or inst.named("clamp") != Imm(0) or not is_plain(inst):
        return None
    carry, registers = inst.reg(1), at.registers
    if not carry.is_virtual:
        return None
    is_read = bool(registers.uses(carry.name))
    if is_read and len(registers.uses(source.name)) > 1:  # the copy out of vcc would come, and no move would go
        return None
    info = at.machine.opcode(opcode)
    operands = complete_operands(at.machine, opcode, (inst.reg(0), literal, other), () if is_read else (VCC,))
    if info is None or not draft_fits(at.function, info, operands) or not _is_vcc_free_after(at, inst):
        return None
    at.released[source.name] = None
    inst.operand_comments = ()
    inst.rewrite(opcode, operands)
    if is_read:
        Builder.after(inst).emit("COPY", carry.name, Reg(VCC, kill=True))
    return IN_PLACE


def _literal(at: Folder, inst: Instruction, source: Operand) -> Operand | None:
    constant = at.constant_in(source, inst)
    return Imm(signed(constant.value, WORD)) if constant and constant.bits == WORD else None


def _is_vcc_free_after(at: Folder, inst: Instruction) -> bool:
    blocks = at.vcc_free_after
    if inst.block not in blocks:
        blocks[inst.block] = _vcc_free_after(inst.block)
    return inst in blocks[inst.block]


def _vcc_free_after(block: Block) -> set[Instruction]:
    function, live = block.function, LiveRegisters(block)
    vcc = function.machine.registers.units(VCC)
    if block.successors and not function.has(Property.TRACKS_LIVENESS):
        live.units |= vcc
    free = set()
    for inst in reversed(block):
        if not live.is_live(VCC):
            free.add(inst)
        live.step_back(inst)
        if inst.info.is_opaque:
            live.units |= vcc
    return free
