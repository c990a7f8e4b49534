"""Reads a source operand: the part that the encoding selects, with its modifiers."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Opcode
from mirtool.semantics.generic.float_bits import magnitude, negate
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.legality import OperandType, is_exact_literal, is_inline
from mirtool.targets.amdgpu.wave import vcc_name

from .mode import float_input
from .operation import MASK, Type

# The bits of a `srcN_modifiers` operand. The `op_sel` and `neg_lo` operands only repeat them for the assembler.
NEG, ABS, OP_SEL, OP_SEL_HI, SEXT = 1, 2, 4, 8, 16
NEG_HI = ABS
DST_OP_SEL = OP_SEL_HI  # on the first source of an instruction that is not packed

HALF, WORD, DOUBLE_WORD = 16, 32, 64
FIRST_TO_REPEAT_AN_SGPR = 12  # a packed 32-bit source reads one scalar register for both halves
SDWA_PARTS = {0: (0, 8), 1: (8, 8), 2: (16, 8), 3: (24, 8), 4: (0, 16), 5: (16, 16), 6: (0, 32)}
SOURCE_NAMES = ("src0", "src1", "src2", "imm", "bitop3")


class Source(NamedTuple):
    type: Type
    position: int | None  # None for the implicit vcc
    modifiers: int | None = None
    select: int | None = None  # SDWA's


def locate_sources(info: Opcode, types: tuple[Type, ...]) -> tuple[Source, ...] | None:
    """Sources count in the order written, which puts the constant of V_FMAMK second and that of V_FMAAK third."""
    index = info.index
    names = sorted((name for name in SOURCE_NAMES if name in index), key=index.__getitem__)
    places = [(index[name], index.get(f"{name}_modifiers"), index.get(f"{name}_sel")) for name in names]
    places = places or [(position, None, None) for position in range(info.def_count, len(info.operands))]
    found = [Source(type, *place) for type, place in zip(types, places, strict=False)]
    if types[len(found) :] == (MASK,):
        found.append(Source(MASK, None))
    return tuple(found) if len(places) <= len(found) == len(types) else None


def field(inst: Instruction, position: int | None) -> int:
    """A number that some encodings lack."""
    return 0 if position is None else immediate(inst, position)


def sdwa_part(inst: Instruction, position: int) -> tuple[int, int]:
    """The lowest bit and the width."""
    select = immediate(inst, position)
    if select not in SDWA_PARTS:
        raise UnsupportedError(f"there is no SDWA select {select}")
    return SDWA_PARTS[select]


def read_plain(state: State, inst: Instruction, source: Source) -> Value:
    type = source.type
    if source.position is None or type == MASK:
        mask = vcc_name(state.wave_size) if source.position is None else inst.operands[source.position]
        return state.lane_bit(state.read(mask, state.wave_size))
    modifiers = field(inst, source.modifiers)
    if source.select is not None:
        # Older LLVMs keep sext in the bit that is neg for a float.
        extends = SEXT if type.is_float else SEXT | NEG
        part = state.read(inst.operands[source.position], WORD).extract(*sdwa_part(inst, source.select))
        value = part.resize(type.bits, bool(modifiers & extends))
        modifiers &= ~extends
    elif modifiers & OP_SEL and type.bits == HALF:
        value = _high_half(state, inst, source.position)
        modifiers &= ~OP_SEL
    else:
        if type.bits == DOUBLE_WORD:
            _check_wide_constant(state, inst, source.position, type)
        value = state.read(inst.operands[source.position], type.bits)
    return _modified(state, value, type, modifiers & ~DST_OP_SEL)


def read_packed(state: State, inst: Instruction, source: Source, is_high: bool) -> Value:
    """The element that goes into the low or the high half of the result."""
    assert source.position is not None
    operand, bits, modifiers = inst.operands[source.position], source.type.bits, field(inst, source.modifiers)
    select, negation = (OP_SEL_HI, NEG_HI) if is_high else (OP_SEL, NEG)
    is_scalar = isinstance(operand, Reg) and not state.is_per_lane(operand.name)
    if not modifiers & select or (bits == WORD and is_scalar and state.machine.generation >= FIRST_TO_REPEAT_AN_SGPR):
        value = state.read(operand, bits)
    elif bits == WORD and not isinstance(operand, Reg) and operand != Imm(0):
        raise UnsupportedError("the high half of a packed 32-bit constant is not modelled")
    else:
        value = state.read(operand, 2 * bits).extract(bits, bits)
    return _modified(state, value, source.type, NEG if modifiers & negation else 0)


def read_mixed(state: State, inst: Instruction, source: Source) -> Value:
    """A source of V_FMA_MIX and its kin, which is a half or a float as its modifiers say."""
    assert source.position is not None
    operand, modifiers = inst.operands[source.position], field(inst, source.modifiers)
    if not modifiers & OP_SEL_HI:
        if not isinstance(operand, Reg) and operand != Imm(0):
            raise UnsupportedError("a constant as a 32-bit source of a mixed operation is not modelled")
        value = state.read(operand, WORD)
    else:
        value = _high_half(state, inst, source.position) if modifiers & OP_SEL else state.read(operand, HALF)
    return _modified(state, value, Type("f", value.bits), modifiers & (NEG | ABS))


def _high_half(state: State, inst: Instruction, position: int) -> Value:
    operand = inst.operands[position]
    if not isinstance(operand, Reg) and operand != Imm(0):
        raise UnsupportedError("the high half of a 16-bit constant is not modelled")
    if isinstance(operand, Reg) and state.width(operand) == HALF:
        return state.read(operand)  # the register itself names the half
    return state.read(operand, WORD).extract(HALF, HALF)


def _check_wide_constant(state: State, inst: Instruction, position: int, type: Type) -> None:
    """A 32-bit literal gives a 64-bit float its high half only. An integer means what it spells, as llc assumes."""
    operand, machine = inst.operands[position], state.machine
    if not (isinstance(operand, Imm) and type.is_float) or machine.has("64-bit-literals"):
        return
    operand_type = OperandType("fp", type.bits)
    if not (is_inline(machine, operand.value, operand_type) or is_exact_literal(operand.value, operand_type)):
        raise UnsupportedError(f"no literal gives a 64-bit operand the value {operand.value}")


def _modified(state: State, value: Value, type: Type, modifiers: int) -> Value:
    if modifiers & ~(NEG | ABS if type.is_float else 0):
        raise UnsupportedError("it has a source modifier that is not modelled for the operand's type")
    if modifiers & ABS:
        value = magnitude(value)
    if modifiers & NEG:
        value = negate(value)
    return float_input(state, value) if type.kind == "f" else value
