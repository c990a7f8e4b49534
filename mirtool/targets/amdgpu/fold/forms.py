"""Other ways to write an instruction, which have room for an operand that this way lacks."""

import re
from functools import cache

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import SOURCE_NAMES, commuted, draft_fits, signed

from .registry import KNOWN_SOURCE, Draft, form, rule
from .state import Folder, is_plain

ACCUMULATING = r"V_(?P<operation>F?MAC)_(?P<type>(LEGACY_)?F\d+)(?P<halves>_t16|_fake16|)_e(32|64)"
# V_MAD_F16 and V_FMA_F16 clear the high half of their result, which the forms with a constant may keep.
MULTIPLY_ADD = r"V_(MAC|MAD|FMAC|FMA)_F32_e(32|64)|V_MAC_F16_e(32|64)|S_FMAC_F32"
ROUNDING = {"MAC": "MAD", "MAD": "MAD", "FMAC": "FMA", "FMA": "FMA"}  # twice or once
MODIFIERS = ("src0_modifiers", "src1_modifiers", "src2_modifiers", "clamp", "omod")
ZERO = Imm(0)
WORD = 32


@form("VOP2|VOPC")
def commute(machine: Machine, draft: Draft) -> Draft | None:
    """In the short encodings only the first source can be anything but a VGPR."""
    if "VOP3" in draft.info.traits:
        return None
    swapped = commuted(machine, draft.info, draft.operands)
    return Draft(*swapped) if swapped else None


@form(ACCUMULATING)
def untie_addend(machine: Machine, draft: Draft) -> Draft | None:
    """MAC and FMAC add to their own result's register. MAD and FMA add any source."""
    untied, index = _untied(machine, draft.info), draft.info.index
    if untied is None or ("src2_modifiers" in index and draft.operands[index["src2_modifiers"]] != ZERO):
        return None
    operands: list[Operand] = [ZERO] * len(untied.operands)
    for name, position in index.items():
        operands[untied.index[name]] = _without_tie(draft.operands[position])
    return Draft(untied, [*operands, *draft.operands[len(draft.info.operands) :]])


@rule(MULTIPLY_ADD, KNOWN_SOURCE)
def constant_addend(folder: Folder, inst: Instruction) -> bool:
    """MADAK and FMAAK carry their addend, even where a 64-bit encoding has no literal."""
    opcode = _with_constant(folder.machine, inst.info, "AK")
    if opcode is None:
        return False
    first, second, addend = _sources(inst)
    constant = _carried_constant(folder, inst, opcode, addend)
    return constant is not None and any(
        _become(folder, inst, opcode, *factors, constant) for factors in ((first, second), (second, first))
    )


@rule(MULTIPLY_ADD, KNOWN_SOURCE)
def constant_factor(folder: Folder, inst: Instruction) -> bool:
    """MADMK and FMAMK carry one factor."""
    opcode = _with_constant(folder.machine, inst.info, "MK")
    if opcode is None:
        return False
    first, second, addend = _sources(inst)
    for other, factor in ((first, second), (second, first)):
        constant = _carried_constant(folder, inst, opcode, factor)
        if constant is None or type(factor) is not Reg:
            continue
        # An accumulating form has an encoding of half the size, so this pays only if the constant's move goes.
        is_longer = inst.tied_def(inst.info.index["src2"]) is not None and len(folder.registers.uses(factor.name)) > 1
        if not is_longer and _become(folder, inst, opcode, other, constant, addend):
            return True
    return False


@rule("S_SETREG_B32|S_SETREG_B32_mode", KNOWN_SOURCE)
def setreg_immediate(folder: Folder, inst: Instruction) -> bool:
    source, opcode = inst.operands[0], inst.opcode.replace("SETREG", "SETREG_IMM32")
    constant = folder.constant(source, inst)
    if constant is None or constant.bits != WORD or not folder.machine.supports(opcode):
        return False
    folder.released[inst.reg(0).name] = None
    inst.rewrite(opcode, (Imm(signed(constant.value, WORD)), *inst.operands[1:]))
    return True


@cache
def _untied(machine: Machine, info: Opcode) -> Opcode | None:
    parts = re.fullmatch(ACCUMULATING, info.name)
    assert parts is not None
    # The plain name belongs to an older instruction that no GPU with V_FMAC_F16 has.
    revision = "_gfx9" if (parts["operation"], parts["type"]) == ("FMAC", "F16") else ""
    return _supported(machine, f"V_{ROUNDING[parts['operation']]}_{parts['type']}{revision}{parts['halves']}_e64")


@cache
def _with_constant(machine: Machine, info: Opcode, place: str) -> Opcode | None:
    unit, operation, type = info.name.split("_")[:3]
    return _supported(machine, f"{unit}_{ROUNDING[operation]}{place}_{type}")


def _supported(machine: Machine, name: str) -> Opcode | None:
    return machine.opcode(name) if machine.supports(name) else None


def _sources(inst: Instruction) -> list[Operand]:
    return [inst.operands[inst.info.index[name]] for name in SOURCE_NAMES]


def _carried_constant(folder: Folder, inst: Instruction, opcode: Opcode, source: Operand) -> Imm | None:
    """The value of a constant register, as `opcode` would carry it."""
    constant = folder.constant(source, inst)
    if constant is None or constant.bits != WORD:
        return None
    return Imm(signed(constant.value, int(opcode.operands[opcode.index["imm"]].kind.removeprefix("kimm"))))


def _become(folder: Folder, inst: Instruction, opcode: Opcode, *sources: Operand) -> bool:
    """Rewrite `inst` to a short encoding, if it has no modifiers and the sources fit."""
    if any(inst.named(name) not in (None, ZERO) for name in MODIFIERS) or not is_plain(inst):
        return False
    operands = [inst.operands[0], *map(_without_tie, sources), *inst.operands[len(inst.info.operands) :]]
    if not draft_fits(folder.function, opcode, operands):
        return False
    folder.release_sources(inst)
    inst.operand_comments = ()
    inst.rewrite(opcode.name, operands)
    return True


def _without_tie(operand: Operand) -> Operand:
    return operand._replace(tied_def=None) if type(operand) is Reg and operand.tied_def is not None else operand
