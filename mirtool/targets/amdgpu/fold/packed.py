"""Constants for packed and bfloat operands, and for the other operands of packed instructions.

A packed 16-bit operand reads a constant as 32 bits: an inline integer with its sign extended, an inline float in the
low half (or, in an integer operation, as a single), and a literal as it is. `op_sel` then picks a half for each
element. A packed 32-bit operand gets a constant in its low element only.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import OperandType, Slot, encoding_of, is_inline, operands_problem, signed
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .folder import HALF, NEG, NEG_HI, OP_SEL, OP_SEL_HI, REMEMBERED_CONSTANTS, WORD, Folder, is_plain
from .immediates import MATRIX_TRAITS, SELECTING_ENCODINGS

PACKED = r"IsPacked|IsDOT|V_\w*BF16\w*"
OPPOSITE = {
    "V_PK_ADD_U16": "V_PK_SUB_U16",
    "V_PK_SUB_U16": "V_PK_ADD_U16",
    "V_PK_ADD_I16": "V_PK_SUB_I16",
    "V_PK_SUB_I16": "V_PK_ADD_I16",
}


class Elements(NamedTuple):
    """What a source gives to the low and the high half of the result, after its modifiers."""

    low: int
    high: int


class Spelling(NamedTuple):
    value: int
    modifiers: int | None = None  # None leaves them as they are


@rule(re.compile(PACKED))
def packed_inline(at: Folder) -> Replacement:
    """An inline constant, with the `op_sel` and `neg` that make both elements of it."""
    inst = at.inst
    for position, slot, type in _constant_sources(at, inst):
        if not slot.takes_inline:
            continue
        if _selects_elements(inst.info, type):
            elements = _elements(at, inst, position, slot, type)
            spelling = elements and _inline_spelling(at.machine, type, elements)
        else:
            spelling = _whole(at, inst, position, slot, type)
            if type.bits == HALF or (spelling and not is_inline(at.machine, spelling.value, type)):
                continue  # GPUs disagree on which halves of these an inline constant fills
        if spelling and _put(at, inst, inst.opcode, position, slot, spelling):
            return IN_PLACE
    return None


@rule(*OPPOSITE)
def packed_opposite(at: Folder) -> Replacement:
    """Adding -64 is subtracting 64, which is inline, unless the result saturates."""
    inst = at.inst
    opposite = OPPOSITE[inst.opcode]
    if inst.named("clamp") != Imm(0) or not at.machine.supports(opposite):
        return None
    for position, slot, type in _constant_sources(at, inst):
        elements = _elements(at, inst, position, slot, type)
        if elements and position == inst.info.index["src1"]:
            negated = Elements(*(-element % (1 << HALF) for element in elements))
            spelling = _inline_spelling(at.machine, type, negated)
            return _put(at, inst, opposite, position, slot, spelling) if spelling is not None else None
    return None


@rule(re.compile(PACKED))
def packed_literal(at: Folder) -> Replacement:
    inst = at.inst
    for position, slot, type in _constant_sources(at, inst):
        if not slot.takes_literal:
            continue
        spelling = None
        if type.bits == HALF or not type.is_packed:
            spelling = _whole(at, inst, position, slot, type)
        elif _selects_elements(inst.info, type):
            elements = _elements(at, inst, position, slot, type)
            spelling = elements and _splat_spelling(type, elements, elements.low)
        # The assembler writes a value inline whenever it can, and it may then mean something else.
        is_literal = spelling is not None and not is_inline(at.machine, spelling.value, type)
        if spelling and is_literal and _put(at, inst, inst.opcode, position, slot, spelling):
            return IN_PLACE
    return None


def _constant_sources(at: Folder, inst: Instruction) -> Iterator[tuple[int, Slot, OperandType]]:
    for position, slot, type in _sources(at.machine, inst.info):
        operand = inst.operands[position]
        if isinstance(operand, Reg) and operand.name in at.known and is_plain(inst):
            yield position, slot, type


@cache
def _sources(machine: Machine, info: Opcode) -> tuple[tuple[int, Slot, OperandType], ...]:
    """The sources that these rules look after. The type of a mixed operation's source depends on its modifiers."""
    if (
        not info.traits.isdisjoint(MATRIX_TRAITS | SELECTING_ENCODINGS)
        or "VALU" not in info.traits
        or "_MIX" in info.name
    ):
        return ()
    encoding = encoding_of(machine, info)
    return tuple(
        (position, slot, slot.type)
        for position in encoding.sources
        if (slot := encoding.slots[position]).type and info.operands[position].tied_to is None
        if slot.type.is_packed or slot.type.element == "bf" or "VOP3P" in info.traits
    )


def _selects_elements(info: Opcode, type: OperandType) -> bool:
    """Dot products ignore `op_sel` on some GPUs, and an inline bfloat lies in the high half on some."""
    return type.is_packed and type.element != "bf" and "VOP3P" in info.traits and "IsDOT" not in info.traits


def _whole(at: Folder, inst: Instruction, position: int, slot: Slot, type: OperandType) -> Spelling | None:
    """The register's value, for an operand of at most 32 bits that keeps its modifiers."""
    constant = at.constant_in(inst.operands[position], inst)
    bits = type.bits * (2 if type.is_packed else 1)
    modifiers = Imm(0) if slot.modifiers is None else inst.operands[slot.modifiers]
    if constant is None or not bits <= constant.bits <= WORD or not isinstance(modifiers, Imm):
        return None
    if bits == HALF and modifiers.value & OP_SEL:
        return None
    if bits == HALF and type.element == "bf":  # llc would print a negative one with 32 bits, which does not assemble
        return Spelling(constant.value % (1 << HALF))
    return Spelling(signed(constant.value, bits))


def _elements(at: Folder, inst: Instruction, position: int, slot: Slot, type: OperandType) -> Elements | None:
    modifiers = None if slot.modifiers is None else inst.operands[slot.modifiers]
    allowed = OP_SEL | OP_SEL_HI | (NEG | NEG_HI if type.element == "fp" else 0)
    if not isinstance(modifiers, Imm) or modifiers.value & ~allowed:
        return None
    found = []
    for select, negate in ((OP_SEL, NEG), (OP_SEL_HI, NEG_HI)):
        element = _element(at, inst, inst.reg(position), type.bits, bool(modifiers.value & select))
        if element is None:
            return None
        found.append(element ^ _sign(type) if modifiers.value & negate else element)
    return Elements(*found)


def _element(at: Folder, inst: Instruction, register: Reg, bits: int, is_high: bool) -> int | None:
    """One half of a register. The other half of a pair need not be known."""
    if bits == HALF:
        constant = at.constant_in(register, inst)
        half = constant and constant.part(HALF * is_high, HALF)
    else:
        word = "sub1" if is_high else "sub0"
        sub = at.machine.registers.compose(register.sub, word) if register.sub else word
        half = at.constant_in(register._replace(sub=sub), inst) if sub else None
    return half.value if half else None


@lru_cache(REMEMBERED_CONSTANTS)
def _inline_spelling(machine: Machine, type: OperandType, elements: Elements) -> Spelling | None:
    low, high = elements
    spellings = [_splat_spelling(type, elements, low)]
    if type.bits == HALF:
        spellings += [
            Spelling(signed(high << HALF | low, WORD), OP_SEL_HI),
            Spelling(signed(low << HALF | high, WORD), OP_SEL),
        ]
        if low == high:
            spellings += [Spelling(low, 0), Spelling(signed(low << HALF, WORD), OP_SEL | OP_SEL_HI)]
    if type.element == "fp":
        spellings.append(_splat_spelling(type, elements, low ^ _sign(type)))
    return next((found for found in spellings if found and is_inline(machine, found.value, type)), None)


def _splat_spelling(type: OperandType, elements: Elements, value: int) -> Spelling | None:
    """Both elements from the constant's low half, which is `value`."""
    modifiers = 0
    for element, negate in zip(elements, (NEG, NEG_HI), strict=True):
        if type.element == "fp" and element == value ^ _sign(type):
            modifiers |= negate
        elif element != value:
            return None
    return Spelling(signed(value, type.bits), modifiers)


def _put(at: Folder, inst: Instruction, opcode: str, position: int, slot: Slot, spelling: Spelling) -> Replacement:
    operands = list(inst.operands)
    operands[position] = Imm(spelling.value)
    if slot.modifiers is not None and spelling.modifiers is not None:
        operands[slot.modifiers] = Imm(spelling.modifiers)
    if operands_problem(at.function, inst.info, operands):
        return None
    at.released[inst.reg(position).name] = None
    inst.rewrite(opcode, operands)
    return IN_PLACE


def _sign(type: OperandType) -> int:
    return 1 << (type.bits - 1)
