"""Runs an operation in each encoding: e32, e64, SDWA, packed and mixed. An opcode is decoded once."""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Reg
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.semantics.table import SEMANTICS
from mirtool.targets.amdgpu.wave import vcc_name

from .floating import convert
from .mode import evaluate, finish_float, float_output, require_nearest
from .operation import MASK, OPERATIONS, Operation, Site
from .sources import (
    DST_OP_SEL,
    HALF,
    WORD,
    Source,
    field,
    locate_sources,
    read_mixed,
    read_packed,
    read_plain,
    sdwa_part,
)

OPCODE = re.compile(
    r"A?V_(?P<operation>[A-Z0-9_]+?)(_IMM_PSEUDO|_PSEUDO)?"
    r"(_gfx9|_gfx11|_gfx1250|_opsel|_pseudo|_t16|_fake16|_nosdst)*(_e32|_e64|_sdwa)?"
)
MIXED = re.compile(r"(?P<operation>FMA|MAD)_MIX(?P<half>LO|HI|)_F(?P<bits>16|32)")
ANY_COMPARISON = re.compile(r"^CMPS?X?_")
KEEPS_HIGH_HALF_SOONER = re.compile(r"V_(MAC|MADAK|MADMK)_")
UNUSED_PAD, UNUSED_SEXT, UNUSED_PRESERVE = range(3)
LAST_TO_CLEAR_EVERY_HIGH_HALF, LAST_TO_CLEAR_HIGH_HALVES = 8, 9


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
        site, operation = self.site(state, inst), self.operation
        values = [read_plain(state, inst, source) for source in self.sources]
        result = self.finish(site, evaluate(site, operation, values))
        if operation.result == MASK:
            self.write_mask(state, inst, state.ballot(result & state.active()))
            return
        carries = None if operation.carry is None else state.ballot(operation.carry(site, *values) & state.active())
        state.write(inst.operands[0], self.place(state, inst, result))
        if carries is not None:
            self.write_mask(state, inst, carries)
        elif self.writes_vcc:
            self.write_mask(state, inst, state.arbitrary(state.wave_size))

    def site(self, state: State, inst: Instruction) -> Site:
        return Site(state, inst, bool(field(inst, self.clamp)))

    def finish(self, site: Site, result: Value) -> Value:
        output_modifier = field(site.inst, self.output_modifier)
        type = self.operation.result
        if type.is_float:
            return finish_float(site, float_output(site.state, result) if type.kind == "f" else result, output_modifier)
        if output_modifier or (site.clamp and not self.operation.saturates):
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
        site = self.site(state, inst)
        halves = ([read_packed(state, inst, source, is_high) for source in self.sources] for is_high in (False, True))
        state.write(
            inst.operands[0], join([self.finish(site, evaluate(site, self.operation, half)) for half in halves])
        )


class PackedMove(Form):
    """Each source gives one half of the result."""

    def __call__(self, state: State, inst: Instruction) -> None:
        halves = [read_packed(state, inst, source, is_high=False) for source in self.sources]
        state.write(inst.operands[0], self.finish(self.site(state, inst), join(halves)))


class MixedForm(Form):
    """A 32-bit multiply-add of halves and floats, whose result may be rounded again to a half."""

    def __init__(self, info: Opcode, operation: Operation, sources: tuple[Source, ...], name: re.Match[str]) -> None:
        super().__init__(info, operation, sources)
        self.bits = int(name["bits"])
        self.low = {"LO": 0, "HI": HALF}.get(name["half"])

    def __call__(self, state: State, inst: Instruction) -> None:
        site = self.site(state, inst)
        require_nearest(state)
        values = [convert(read_mixed(state, inst, source), WORD) for source in self.sources]
        result = self.finish(site, convert(float_output(state, self.operation.compute(site, *values)), self.bits))
        if self.low is not None:
            result = state.read(inst.operands[self.index["vdst_in"]], WORD).insert(self.low, result)
        state.write(inst.operands[0], result)


@SEMANTICS.finder
def vector_alu(info: Opcode) -> Meaning | None:
    """Only pseudos: the names of real encodings mean different things on different generations."""
    parts = OPCODE.fullmatch(info.name)
    if parts is None or not info.is_pseudo or "DPP" in info.traits:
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


@SEMANTICS.opcode("V_NOP_e32", "V_NOP_e64")
def no_operation(state: State, inst: Instruction) -> None:
    pass
