"""Clamping and scaling that the instruction which makes a float can do for nothing."""

import re
import struct
from functools import cache
from typing import NamedTuple

from mirtool.ir import NO_REGISTER, Imm, Instruction, Operand, Reg
from mirtool.machine import Opcode
from mirtool.targets.amdgpu.float_mode import (
    FIRST_TO_FLUSH_MIN_AND_MAX,
    OUTPUT_FACTORS,
)
from mirtool.targets.amdgpu.legality import encoding_of
from mirtool.transform.dead_code import is_removable
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .arithmetic import LAST_TO_CLEAR_HIGH_HALVES, clears_high_half
from .folder import HALF, OP_SEL, OP_SEL_HI, Folder, is_plain, is_same_value

DOUBLING = next(field for field, factor in OUTPUT_FACTORS.items() if factor == 2)
SUFFIXES = r"_F(16|32|64)(_t16|_fake16|_pseudo)?(_e32|_e64)"
# The first type in a name is the result's. The exceptions give two values, half of one, or bits that are not rounded.
FLOAT_RESULT = r"V_(?!S_|CVT_(PK|SR|SCALE)|INTERP|DOT|\w+_MIXHI|\w*(BF16|[BF][FP]8))\w+?_F(?P<bits>16|32|64)\w*"
ORDERING = r"V_(MIN|MAX|MED)"
SHORT_STORE = r"(\w+_STORE_SHORT|DS_WRITE_B16)(?!.*_D16).*"
VALUE_FLAGS = frozenset({"nnan", "ninf", "nsz"})
MOST_DEAD_COPIES = 4


class Format(NamedTuple):
    bits: int
    is_packed: bool


@rule(re.compile(rf"V_MAX(_NUM)?{SUFFIXES}|V_PK_MAX(_NUM)?_F16"))
def clamp(at: Folder) -> Replacement:
    """max(x, x) with the clamp bit is how a clamp by itself is written."""
    inst = at.inst
    if not _field(inst, "clamp") or _field(inst, "omod") or not is_same_value(*_sources(inst)):
        return None
    definition = _sole_feeder(at, inst, _sources(inst)[0])
    mode = None if definition is None else at.mode
    if definition is None or mode is None:
        return None
    bits = _format(inst.info).bits
    if bits in mode.flushed_inputs and bits not in mode.flushed_outputs:  # the maximum would flush a denormal
        return None
    return _merge(at, inst, definition, {"clamp": 1}, definition.flags)


@rule(re.compile(rf"V_(MUL|ADD){SUFFIXES}"))
def output_modifier(at: Folder) -> Replacement:
    """x * 2, x * 4, x * 0.5 and x + x. The modifier turns -0 into +0, and most modes ignore it."""
    inst = at.inst
    scaling = "nsz" in inst.flags and not _field(inst, "omod") and _scaling(at, inst)
    if not scaling:
        return None
    source, modifier = scaling
    definition = _sole_feeder(at, inst, source)
    if definition is None or "omod" not in definition.info.index:
        return None
    if _field(definition, "omod") or _field(definition, "clamp"):  # the hardware scales once, and then clamps
        return None
    mode, bits, generation = at.mode, _format(inst.info).bits, at.machine.generation
    if mode is None or not mode.heeds_output_modifier(bits):
        return None
    if generation < FIRST_TO_FLUSH_MIN_AND_MAX and re.match(ORDERING, definition.opcode):  # it may give a denormal
        return None
    # A promise of a finite result does not cover the product.
    flags = tuple(flag for flag in definition.flags if flag not in VALUE_FLAGS or flag in inst.flags)
    return _merge(at, inst, definition, {"omod": modifier, "clamp": _field(inst, "clamp")}, flags)


def _scaling(at: Folder, inst: Instruction) -> tuple[Operand, int] | None:
    """The source that `inst` scales, and the output modifier that does the same."""
    left, right = _sources(inst)
    if inst.opcode.startswith("V_ADD"):
        return (left, DOUBLING) if is_same_value(left, right) else None
    bits = _format(inst.info).bits
    for source, factor in ((left, right), (right, left)):
        if modifier := _modifiers_by_factor(bits).get(at.number(factor, inst, bits)):
            return source, modifier
    return None


@cache
def _modifiers_by_factor(bits: int) -> dict[int | None, int]:
    code = {16: ">e", 32: ">f", 64: ">d"}[bits]
    return {int.from_bytes(struct.pack(code, factor)): field for field, factor in OUTPUT_FACTORS.items()}


def _sole_feeder(at: Folder, user: Instruction, source: Operand) -> Instruction | None:
    """The definition of `source`, if it gives a float of the user's format that only the user needs, unmodified."""
    result, format = user.reg(0), _format(user.info)
    if type(source) is not Reg or source.sub or source.undef or not result.is_virtual or result.sub:
        return None
    unmodified = OP_SEL_HI if format.is_packed else 0
    if any(_field(user, f"src{side}_modifiers") != unmodified for side in "01"):
        return None
    definition = at.registers.definition(source.name)
    if definition is None or not _takes_modifiers(definition.info) or _format(definition.info) != format:
        return None
    # Neither may be watched for exceptions, which would change.
    if not all(is_plain(inst) and is_removable(inst) for inst in (user, definition)):
        return None
    if definition.reg(0).sub or at.size(source) != at.size(result):
        return None
    if format == Format(HALF, False) and not _agree_on_high_half(at, user, definition):
        return None
    readers = at.registers.uses(source.name)
    if len(readers) > 1 + MOST_DEAD_COPIES:
        return None
    return definition if all(reader is user or _is_spent_copy(at, reader) for reader in readers) else None


def _is_spent_copy(at: Folder, inst: Instruction) -> bool:
    """Whether it is a copy whose readers have all been given its source."""
    if inst.opcode != "COPY" or not is_removable(inst):
        return False
    return inst.reg(0).name in at.released and not at.registers.uses(inst.reg(0).name)


def _agree_on_high_half(at: Folder, user: Instruction, definition: Instruction) -> bool:
    """Whether the definition writes the low half, and leaves in the other what the user's readers may count on."""
    if "VOP3P" not in definition.info.traits and _field(definition, "src0_modifiers") & OP_SEL_HI:
        return False
    if at.machine.generation > LAST_TO_CLEAR_HIGH_HALVES or clears_high_half(at.machine, definition.info):
        return True
    name = user.reg(0).name
    return all(_reads_low_half(at, reader, name) for reader in at.registers.uses(name))


def _reads_low_half(at: Folder, inst: Instruction, name: str) -> bool:
    info = inst.info
    if info.is_opaque or not info.traits.isdisjoint(("VOP3P", "SDWA", "DPP")):
        return False
    slots = encoding_of(at.machine, info).slots
    for position, operand in enumerate(inst.operands):
        if type(operand) is not Reg or operand.name != name:
            continue
        if re.fullmatch(SHORT_STORE, info.name) and position in (info.index.get("vdata"), info.index.get("data0")):
            continue
        slot = slots[position] if position < len(slots) else None
        if slot is None or slot.type is None or (slot.type.bits, slot.type.is_packed) != (HALF, False):
            return False
        modifiers = Imm(0) if slot.modifiers is None else inst.operands[slot.modifiers]
        if type(modifiers) is not Imm or modifiers.value & OP_SEL:
            return False
    return True


def _merge(
    at: Folder, user: Instruction, definition: Instruction, fields: dict[str, int], flags: tuple[str, ...]
) -> Replacement:
    """Set `fields` in the definition, which then computes what the user did."""
    registers = at.registers
    old, result = definition.reg(0), user.reg(0)
    shared_class = at.machine.registers.common_subclass(registers.classes[old.name], registers.classes[result.name])
    if shared_class is None:
        return None
    for spent in [reader for reader in registers.uses(old.name) if reader is not user]:
        _forget_debug_values(at, spent.reg(0).name)
        spent.erase()
    _forget_debug_values(at, old.name)
    operands = list(definition.operands)
    for name, value in fields.items():
        operands[definition.info.index[name]] = Imm(value)
    if at.lanes.same(definition, user):
        operands[0] = old._replace(name=result.name)
        registers.set_class(result.name, shared_class)
        at.release_sources(user)
        user.erase()
    else:  # the result must still be written in the user's lanes
        at.rewrite("COPY", result, Reg(old.name))
    attributes = [attribute for attribute in definition.attributes if attribute[0] != "debug-instr-number"]
    definition.rewrite(operands=operands, flags=flags, attributes=attributes)
    return IN_PLACE


def _forget_debug_values(at: Folder, name: str) -> None:
    """Tell the debugger that no register holds this one's value any more."""
    for user in list(at.registers.debug_uses(name)):
        operands = (Reg(NO_REGISTER) if type(old) is Reg and old.name == name else old for old in user.operands)
        user.rewrite(operands=operands)


@cache
def _takes_modifiers(info: Opcode) -> bool:
    if (
        not info.is_pseudo
        or info.def_count != 1
        or "clamp" not in info.index
        or not re.fullmatch(FLOAT_RESULT, info.name)
    ):
        return False
    return "FPClamp" in info.traits and info.traits.isdisjoint(("SDWA", "DPP", "IsMAI", "IsWMMA", "IsSWMMAC"))


@cache
def _format(info: Opcode) -> Format:
    found = re.fullmatch(FLOAT_RESULT, info.name)
    assert found is not None
    return Format(int(found["bits"]), info.name.startswith("V_PK_"))


def _sources(inst: Instruction) -> tuple[Operand, Operand]:
    index = inst.info.index
    return inst.operands[index["src0"]], inst.operands[index["src1"]]


def _field(inst: Instruction, name: str) -> int:
    """An immediate operand; 0 if the encoding has none."""
    operand = inst.named(name)
    return operand.value if type(operand) is Imm else 0
