"""The `G_AMDGPU_*` opcodes and the intrinsics that compute. Most mean the vector ALU operation that they select to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mirtool import ir
from mirtool.ir import Instruction, Operand
from mirtool.semantics.generic import operands
from mirtool.semantics.generic.operands import read, read_elements, require, shape, write, write_elements
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .table import SEMANTICS, intrinsic
from .vector.operation import OPERATIONS, Operation, Setting, evaluate, finish_float, float_input, float_output

# `{}` stands for the width of the first source.
_OPCODES = {
    "RCP_IFLAG": "RCP_IFLAG_F32",
    "SMED3": "MED3_I{}",
    "UMED3": "MED3_U{}",
    "FMED3": "MED3_F{}",
    "FMIN_LEGACY": "MIN_LEGACY_F32",
    "FMAX_LEGACY": "MAX_LEGACY_F32",
    "CVT_PK_I16_I32": "CVT_PK_I16_I32",
    "MAD_U64_U32": "MAD_U64_U32",
    "MAD_I64_I32": "MAD_I64_I32",
    **{f"CVT_F32_UBYTE{index}": f"CVT_F32_UBYTE{index}" for index in range(4)},
}
_INTRINSICS = {
    "mul.u24": "MUL_U32_U24",
    "mul.i24": "MUL_I32_I24",
    "mulhi.u24": "MUL_HI_U32_U24",
    "mulhi.i24": "MUL_HI_I32_I24",
    "ubfe": "BFE_U32",
    "sbfe": "BFE_I32",
    "sffbh": "FFBH_I32",
    "perm": "PERM_B32",
    "alignbyte": "ALIGNBYTE_B32",
    "sad.u8": "SAD_U8",
    "sad.u16": "SAD_U16",
    "mbcnt.lo": "MBCNT_LO_U32_B32",
    "mbcnt.hi": "MBCNT_HI_U32_B32",
    "class": "CMP_CLASS_F{}",
    "fmed3": "MED3_F{}",
    "fmad.ftz": "MAD_F{}",
    "fmul.legacy": "MUL_LEGACY_F32",
    "fma.legacy": "FMA_LEGACY_F32",
    "trig.preop": "TRIG_PREOP_F64",
    "exp2": "EXP_F{}",
    "cvt.pkrtz": "CVT_PKRTZ_F16_F32",
    "cvt.pk.i16": "CVT_PK_I16_I32",
    "cvt.pk.u16": "CVT_PK_U16_U32",
    "cvt.pknorm.i16": "CVT_PKNORM_I16_F32",
    "cvt.pknorm.u16": "CVT_PKNORM_U16_F32",
    **{
        name: name.upper().replace(".", "_") + "_F{}"
        for names in (
            ("rcp", "rcp.legacy", "rsq", "rsq.legacy", "sqrt", "log", "sin", "cos", "fract", "frexp.mant"),
            ("div.fixup", "div.fmas", "cubeid", "cubema", "cubesc", "cubetc"),
        )
        for name in names
    },
}


def _operation(state: State, pattern: str, first: Operand) -> Operation:
    name = pattern.format(operands.width(state, first))
    if name not in OPERATIONS:
        raise UnsupportedError("it is not modelled at this width")
    return OPERATIONS[name]


def _compute(state: State, inst: Instruction, operation: Operation, sources: Sequence[Operand]) -> list[Value]:
    """The result, and then the carry if the operation has one."""
    require(len(sources) == len(operation.sources))
    at, values = Setting(state, inst, clamp=False), []
    for source, type in zip(sources, operation.sources, strict=True):
        value = read(state, source)
        require(value.bits == type.bits or (value.bits > type.bits and not type.is_float))
        values.append(float_input(state, value) if type.kind == "f" else value.trunc(type.bits))
    result = evaluate(at, operation, values)
    if operation.result.kind == "f":
        result = float_output(state, result)
    return [result, operation.carry(at, *values)] if operation.carry else [result]


def _write_results(state: State, inst: Instruction, results: Sequence[Value]) -> None:
    require(len(inst.defs) == len(results))
    write(state, inst.reg(0), results[0])
    for target, carry in zip(inst.defs[1:], results[1:], strict=True):
        write(state, target, carry.zext(operands.width(state, target)))


def _as_operation(pattern: str, state: State, inst: Instruction) -> None:
    sources = [each for each in inst.explicit_operands[len(inst.defs) :] if not isinstance(each, ir.Intrinsic)]
    require(bool(sources))
    _write_results(state, inst, _compute(state, inst, _operation(state, pattern, sources[0]), sources))


for _name, _pattern in _OPCODES.items():
    SEMANTICS.opcode(f"G_AMDGPU_{_name}")(partial(_as_operation, _pattern))
for _name, _pattern in _INTRINSICS.items():
    intrinsic(_name, arguments=len(OPERATIONS[_pattern.format(32)].sources))(partial(_as_operation, _pattern))


@SEMANTICS.opcode("G_AMDGPU_FFBH_U32", "G_AMDGPU_FFBL_B32")
def find_first_bit(state: State, inst: Instruction) -> None:
    """Before bank selection the source may have 64 bits."""
    value = read(state, inst.operands[1])
    count = value.clz() if inst.opcode == "G_AMDGPU_FFBH_U32" else value.ctz()
    write(state, inst.reg(0), value.eq(0).select(-1, count.resize(operands.width(state, inst.reg(0)))))


@SEMANTICS.opcode("G_AMDGPU_CLAMP")
def clamp(state: State, inst: Instruction) -> None:
    at, elements = Setting(state, inst, clamp=True), read_elements(state, inst.operands[1])
    write_elements(state, inst.reg(0), [finish_float(at, float_input(state, each)) for each in elements])


@SEMANTICS.opcode("G_AMDGPU_S_MUL_U64_U32", "G_AMDGPU_S_MUL_I64_I32")
def multiply_words(state: State, inst: Instruction) -> None:
    """The sources are as wide as the result, but only their low words count."""
    require(all(shape(state, operand) == (1, 64) for operand in inst.operands[:3]))
    first, second = (read(state, each).trunc(32).extend(64, inst.opcode.endswith("I32")) for each in inst.operands[1:3])
    write(state, inst.reg(0), first * second)


@intrinsic("frexp.exp", arguments=1)
def exponent(state: State, inst: Instruction) -> None:
    source = inst.operands[2]
    pattern = "FREXP_EXP_I16_F{}" if operands.width(state, source) == 16 else "FREXP_EXP_I32_F{}"
    [result] = _compute(state, inst, _operation(state, pattern, source), [source])
    write(state, inst.reg(0), result.resize(operands.width(state, inst.reg(0)), is_signed=True))


@intrinsic("div.scale", results=2, arguments=3)
def scale_for_division(state: State, inst: Instruction) -> None:
    """The last argument says which of the other two is scaled."""
    numerator, denominator = inst.operands[3:5]
    sources = [numerator if immediate(inst, 5) else denominator, denominator, numerator]
    _write_results(state, inst, _compute(state, inst, _operation(state, "DIV_SCALE_F{}", numerator), sources))
