"""Runs an operation in each encoding: e32, e64, SDWA, DPP, packed and mixed.

An opcode is decoded once, into a form that knows where its operands stand. The form reads of each source the part that
the encoding selects, applies the modifiers, computes the operation, and writes the result to its place.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Opcode
from mirtool.semantics.common import nothing
from mirtool.semantics.generic.float_bits import magnitude, negate
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.instructions import vcc_name
from mirtool.targets.amdgpu.legality import OperandType, is_exact_literal, is_inline
from mirtool.targets.amdgpu.semantics.table import SEMANTICS

from . import dpp
from .floating import convert
from .operation import (
    MASK,
    OPERATIONS,
    Operation,
    Setting,
    Type,
    evaluate,
    finish_float,
    float_input,
    float_output,
    require_nearest,
)

# The bits of a `srcN_modifiers` operand. The `op_sel` and `neg_lo` operands only repeat them for the assembler.
NEG, ABS, OP_SEL, OP_SEL_HI, SEXT = 1, 2, 4, 8, 16
NEG_HI = ABS
DST_OP_SEL = OP_SEL_HI  # on the first source of an instruction that is not packed

HALF, WORD, DOUBLE_WORD = 16, 32, 64
FIRST_TO_REPEAT_AN_SGPR = 12  # a packed 32-bit source reads one scalar register for both halves
SDWA_PARTS = {0: (0, 8), 1: (8, 8), 2: (16, 8), 3: (24, 8), 4: (0, 16), 5: (16, 16), 6: (0, 32)}
SOURCE_NAMES = ("src0", "src1", "src2", "imm", "bitop3")

OPCODE = re.compile(
    r"A?V_(?P<operation>[A-Z0-9_]+?)(_IMM_PSEUDO|_PSEUDO)?"
    r"(_gfx9|_gfx11|_gfx1250|_opsel|_pseudo|_t16|_fake16|_nosdst)*(_e32|_e64|_sdwa)?"
    r"(_dpp|(?P<dpp8>_dpp8_gfx1\d+))?"
)
MIXED = re.compile(r"(?P<operation>FMA|MAD)_MIX(?P<half>LO|HI|)_F(?P<bits>16|32)")
ANY_COMPARISON = re.compile(r"^CMPS?X?_")
KEEPS_HIGH_HALF_SOONER = re.compile(r"V_(MAC|MADAK|MADMK)_")
UNUSED_PAD, UNUSED_SEXT, UNUSED_PRESERVE = range(3)
LAST_TO_CLEAR_EVERY_HIGH_HALF, LAST_TO_CLEAR_HIGH_HALVES = 8, 9


class Source(NamedTuple):
    type: Type
    position: int | None  # None for the implicit vcc
    modifiers: int | None = None
    select: int | None = None  # SDWA's
    is_moved: bool = False  # by DPP


def locate_sources(info: Opcode, types: tuple[Type, ...]) -> tuple[Source, ...] | None:
    """Sources count in the order written, which puts the constant of V_FMAMK second and that of V_FMAAK third."""
    index = info.index
    names = sorted((name for name in SOURCE_NAMES if name in index), key=index.__getitem__)
    places = [(index[name], index.get(f"{name}_modifiers"), index.get(f"{name}_sel")) for name in names]
    places = places or [(position, None, None) for position in range(info.def_count, len(info.operands))]
    found = [Source(type, *place) for type, place in zip(types, places, strict=False)]
    if "_dpp" in info.name and found:
        found[0] = found[0]._replace(is_moved=True)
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
    return _modified(state, _moved(state, inst, source, value), type, modifiers & ~DST_OP_SEL)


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
    return _modified(state, _moved(state, inst, source, value), source.type, NEG if modifiers & negation else 0)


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
    return _modified(state, _moved(state, inst, source, value), Type("f", value.bits), modifiers & (NEG | ABS))


def _moved(state: State, inst: Instruction, source: Source, value: Value) -> Value:
    return dpp.fetch(state, inst, value) if source.is_moved else value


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


# The forms


class Form:
    """An operation in the e32 or e64 encoding. Every source is read before anything is written."""

    def __init__(self, info: Opcode, operation: Operation, sources: tuple[Source, ...]) -> None:
        self.operation = operation
        self.sources = sources
        self.index = info.index
        self.clamp = info.index.get("clamp")
        self.output_modifier = info.index.get("omod")
        self.mask = info.index.get("sdst")
        self.writes_vcc = any(name.startswith("$vcc") for name in info.implicit_defs)
        self.writes_exec = any(name.startswith("$exec") for name in info.implicit_defs)
        self.selects_half = "VOP3_OPSEL" in info.traits
        if self.selects_half:
            self.last_to_clear_high_half = 0
        elif KEEPS_HIGH_HALF_SOONER.match(info.name):
            self.last_to_clear_high_half = LAST_TO_CLEAR_EVERY_HIGH_HALF
        else:
            self.last_to_clear_high_half = LAST_TO_CLEAR_HIGH_HALVES

    def __call__(self, state: State, inst: Instruction) -> None:
        at, operation = self.at(state, inst), self.operation
        values = [read_plain(state, inst, source) for source in self.sources]
        result = self.finish(at, evaluate(at, operation, values))
        if operation.result == MASK:
            written = dpp.written_lanes(state, inst)
            self.write_mask(
                state, inst, state.ballot((result if written is None else result & written) & state.active())
            )
            return
        carries = None if operation.carry is None else self.carries(state, inst, operation.carry(at, *values))
        self.write(state, inst, self.place(state, inst, result))
        if carries is not None:
            self.write_mask(state, inst, carries)
        elif self.writes_vcc:
            self.write_mask(state, inst, state.arbitrary(state.wave_size))

    def carries(self, state: State, inst: Instruction, carry: Value) -> Value:
        """The manuals do not say what a lane gives that DPP leaves unwritten."""
        written = dpp.written_lanes(state, inst)
        if written is not None:
            carry = written.select(carry, state.lane_bit(state.arbitrary(state.wave_size)))
        return state.ballot(carry & state.active())

    def write(self, state: State, inst: Instruction, result: Value) -> None:
        """A lane that DPP leaves unwritten gets the operand that is tied to the result."""
        written = dpp.written_lanes(state, inst)
        if written is not None:
            old = inst.operands[self.index["old" if "old" in self.index else "src2"]]
            result = written.select(result, state.read(old, result.bits))
        state.write(inst.operands[0], result)

    def at(self, state: State, inst: Instruction) -> Setting:
        return Setting(state, inst, bool(field(inst, self.clamp)))

    def finish(self, at: Setting, result: Value) -> Value:
        output_modifier = field(at.inst, self.output_modifier)
        type = self.operation.result
        if type.is_float:
            return finish_float(at, float_output(at.state, result) if type.kind == "f" else result, output_modifier)
        if output_modifier or (at.clamp and not self.operation.saturates):
            raise UnsupportedError("clamp and omod are not modelled for this operation")
        return result

    def place(self, state: State, inst: Instruction, result: Value) -> Value:
        """Later GPUs keep the other half of a 16-bit result's register, which MIR regards as overwritten."""
        if result.bits != HALF or state.width(inst.reg(0)) == HALF:
            return result
        if state.machine.generation <= self.last_to_clear_high_half:
            return result.zext(WORD)
        if self.selects_half and field(inst, self.sources[0].modifiers) & DST_OP_SEL:
            return state.arbitrary(HALF).concat(result)
        return result.concat(state.arbitrary(HALF))

    def write_mask(self, state: State, inst: Instruction, mask: Value) -> None:
        if self.mask is not None:
            state.write(inst.operands[self.mask], mask)
        elif self.writes_vcc:
            state.write(vcc_name(state.wave_size), mask)
        if self.writes_exec:
            state.write(state.exec_name, mask)


class SdwaForm(Form):
    def place(self, state: State, inst: Instruction, result: Value) -> Value:
        low, bits = sdwa_part(inst, self.index["dst_sel"])
        if bits == WORD:
            return super().place(state, inst, result)
        part, unused = result.trunc(bits), field(inst, self.index["dst_unused"])
        if unused in (UNUSED_PAD, UNUSED_SEXT):
            return part.extend(WORD, unused == UNUSED_SEXT).shl(low)
        kept = [reg for reg in inst.operands[len(inst.info.operands) :] if isinstance(reg, Reg) and reg.tied_def == 0]
        if unused != UNUSED_PRESERVE or not kept:
            raise UnsupportedError("nothing says what the rest of its destination holds")
        return state.read(kept[0], WORD).insert(low, part)


class PackedForm(Form):
    """The operation twice, side by side."""

    def __call__(self, state: State, inst: Instruction) -> None:
        at = self.at(state, inst)
        halves = ([read_packed(state, inst, source, is_high) for source in self.sources] for is_high in (False, True))
        self.write(state, inst, join([self.finish(at, evaluate(at, self.operation, half)) for half in halves]))


class PackedMove(Form):
    """Each source gives one half of the result."""

    def __call__(self, state: State, inst: Instruction) -> None:
        halves = [read_packed(state, inst, source, is_high=False) for source in self.sources]
        state.write(inst.operands[0], self.finish(self.at(state, inst), join(halves)))


class MixedForm(Form):
    """A 32-bit multiply-add of halves and floats, whose result may be rounded again to a half."""

    def __init__(self, info: Opcode, operation: Operation, sources: tuple[Source, ...], name: re.Match[str]) -> None:
        super().__init__(info, operation, sources)
        self.bits = int(name["bits"])
        self.low = {"LO": 0, "HI": HALF}.get(name["half"])

    def __call__(self, state: State, inst: Instruction) -> None:
        at = self.at(state, inst)
        require_nearest(state)
        values = [convert(read_mixed(state, inst, source), WORD) for source in self.sources]
        result = self.finish(at, convert(float_output(state, self.operation.compute(at, *values)), self.bits))
        if self.low is not None:
            result = state.read(inst.operands[self.index["vdst_in"]], WORD).insert(self.low, result)
        self.write(state, inst, result)


@SEMANTICS.finder
def vector_alu(info: Opcode) -> Meaning | None:
    """The names of real encodings mean different things on different generations. Only DPP8 has no pseudos."""
    parts = OPCODE.fullmatch(info.name)
    if parts is None or not (info.is_pseudo or parts["dpp8"]):
        return None
    name, form = ANY_COMPARISON.sub("CMP_", parts["operation"]), Form
    mixed = MIXED.fullmatch(name)
    if mixed:
        name = f"{mixed['operation']}_F32"
    elif name == "PK_MOV_B32":
        form = PackedMove
    elif name.startswith("PK_") and "VOP3P" in info.traits:
        name, form = name.removeprefix("PK_"), PackedForm
    elif "dst_sel" in info.index:
        form = SdwaForm
    operation = OPERATIONS.get(name)
    sources = None if operation is None else locate_sources(info, operation.sources)
    if operation is None or sources is None:
        return None
    return MixedForm(info, operation, sources, mixed) if mixed else form(info, operation, sources)


@SEMANTICS.opcode("V_SWAP_B32", "V_SWAP_B16")
def swap(state: State, inst: Instruction) -> None:
    values = [state.read(inst.operands[inst.info.index[name]]) for name in ("src0", "src1")]
    for target, value in zip(inst.operands, values, strict=False):
        state.write(target, value)


SEMANTICS.opcode("V_NOP_e32", "V_NOP_e64", "V_NOP_dpp")(nothing)
