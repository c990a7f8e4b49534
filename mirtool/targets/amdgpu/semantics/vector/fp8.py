"""Conversions from and to 8-bit floats: FP8 has three bits of fraction, and BF8 has two.

gfx942 has formats of its own, whose one NaN stands in the place of minus zero. Later GPUs have those of the Open
Compute Project. Narrowing counts as approximate, since an overflow depends on a mode bit that is taken to be clear.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

from mirtool.ir import Instruction
from mirtool.machine import Machine, Opcode
from mirtool.semantics.floats import BFLOAT, HALF, SINGLE, Format
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.semantics.table import SEMANTICS

from .forms import DST_OP_SEL, OP_SEL, Source, field, read_plain, sdwa_part
from .operation import Setting, Type, approximate, require_nearest

BYTE, WORD, SIGN = 8, 32, 0x80
WIDE = {"F32": SINGLE, "F16": HALF, "BF16": BFLOAT}
CONVERSION = re.compile(
    r"V_CVT_(?P<scaled>SCALEF32_)?(?P<pair>PK_)?(?P<to>[FB][PF]8|F32|B?F16)_(?P<from>[FB][PF]8|F32|B?F16)"
    r"(?P<selects>_OP_SEL)?(_t16|_fake16)?(_e32|_e64|_sdwa)"
)


class ByteFormat:
    def __init__(self, fraction_bits: int, bias: int, finite_count: int, nan: int, has_infinity: bool = False) -> None:
        unit = 1 << fraction_bits
        self.nan = nan
        self.has_infinity = has_infinity
        # The finite sizes in the order of their patterns, and then the size that would come next.
        self.sizes = [
            math.ldexp(code % unit + unit * (code >= unit), max(code // unit, 1) - bias - fraction_bits)
            for code in range(finite_count + 1)
        ]
        self.overflow = finite_count

    def decode(self, pattern: int) -> float:
        code = pattern & ~SIGN
        if pattern == self.nan or code >= self.overflow + self.has_infinity:
            return math.nan
        size = math.inf if code == self.overflow else self.sizes[code]
        return -size if pattern & SIGN else size

    def encode(self, value: float) -> int:
        if math.isnan(value):
            return self.nan
        size, code = abs(value), min(bisect_left(self.sizes, abs(value)), self.overflow)
        if code:
            middle = (self.sizes[code - 1] + self.sizes[code]) / 2
            code -= size < middle or (size == middle and code & 1)
        if self.nan == SIGN and not code:
            return 0
        return code | SIGN * (math.copysign(1, value) < 0)


OPEN_FORMATS = {"FP8": ByteFormat(3, 7, 0x7F, 0x7F), "BF8": ByteFormat(2, 15, 0x7C, 0x7E, has_infinity=True)}
GFX942_FORMATS = {"FP8": ByteFormat(3, 8, SIGN, SIGN), "BF8": ByteFormat(2, 16, SIGN, SIGN)}


def byte_format(machine: Machine, name: str) -> ByteFormat:
    is_own = machine.has("gfx940-insts") and not machine.has("gfx950-insts")
    return (GFX942_FORMATS if is_own else OPEN_FORMATS)[name]


@cache
def converter(source: Format | ByteFormat, target: Format | ByteFormat) -> Callable[..., int]:
    """Widening multiplies by the scale and narrowing divides. Only its exponent field counts."""

    def converted(pattern: int, scale: int) -> int:
        if scale & SINGLE.infinity == SINGLE.infinity:
            return target.nan
        power = ((scale & SINGLE.infinity) >> SINGLE.fraction_bits) - SINGLE.bias
        return target.encode(math.ldexp(source.decode(pattern), power if isinstance(source, ByteFormat) else -power))

    return converted


def _source(state: State, inst: Instruction, number: int, type: Type) -> Value:
    index, name = inst.info.index, f"src{number}"
    return read_plain(state, inst, Source(type, index[name], index.get(f"{name}_modifiers")))


def _scale(name: re.Match[str], state: State, inst: Instruction) -> Value:
    """It is the last source."""
    if not name["scaled"]:
        return state.constant(SINGLE.one, WORD)
    if not name["pair"]:  # its modifiers help to select a byte
        return state.read(inst.operands[inst.info.index["src1"]], WORD)
    return _source(state, inst, 2 if "src2" in inst.info.index else 1, Type("r", WORD))


def _selected_bytes(name: re.Match[str], state: State, inst: Instruction) -> Value:
    index = inst.info.index
    if "src0_sel" in index:
        part = state.read(inst.operands[index["src0"]], WORD).extract(*sdwa_part(inst, index["src0_sel"]))
        if field(inst, index["src0_modifiers"]):
            raise UnsupportedError("a modifier on 8-bit floats is not modelled")
        return part.resize(2 * BYTE if name["pair"] else BYTE)
    if name["pair"]:
        return _source(state, inst, 0, Type("u", 2 * BYTE))
    if name["selects"]:
        low = field(inst, len(inst.info.operands) - 1) % 4 * BYTE
        return _source(state, inst, 0, Type("u", WORD)).extract(low, BYTE)
    if name["scaled"]:  # the two sources' op_sel bits give the byte's number
        modifiers = [field(inst, index[f"src{number}_modifiers"]) for number in range(2)]
        if any(each & ~OP_SEL for each in modifiers):
            raise UnsupportedError("a modifier on 8-bit floats is not modelled")
        low = sum(BYTE << number for number, each in enumerate(modifiers) if each)
        return state.read(inst.operands[index["src0"]], WORD).extract(low, BYTE)
    return _source(state, inst, 0, Type("u", WORD)).trunc(BYTE)


def widen(name: re.Match[str], state: State, inst: Instruction) -> None:
    if any(field(inst, inst.info.index.get(modifier)) for modifier in ("clamp", "omod")):
        raise UnsupportedError("clamp and omod are not modelled for this operation")
    if name["scaled"]:
        require_nearest(state)
    target, scale = WIDE[name["to"]], _scale(name, state, inst)
    convert = converter(byte_format(state.machine, name["from"]), target)
    parts = _selected_bytes(name, state, inst).split(BYTE)
    state.write(inst.operands[0], join([part.call(convert, target.bits, scale) for part in parts]))


def narrow(name: re.Match[str], state: State, inst: Instruction) -> None:
    """Two numbers go into one half of the destination, and the other half stays."""
    require_nearest(state)
    index, source, scale = inst.info.index, WIDE[name["from"]], _scale(name, state, inst)
    if source is SINGLE:
        values = [_source(state, inst, number, Type("r", WORD)) for number in range(2)]
    else:
        values = _source(state, inst, 0, Type("u", WORD)).split(source.bits)
    at, convert = Setting(state, inst, clamp=False), converter(source, byte_format(state.machine, name["to"]))
    operation = f"CVT_{name['to']}_{name['from']}"
    result = join([approximate(at, operation, value.call(convert, BYTE, scale), value, scale) for value in values])
    if state.width(inst.reg(0)) == WORD:
        low = result.bits if field(inst, index["src0_modifiers"]) & DST_OP_SEL else 0
        result = state.read(inst.operands[index["vdst_in"]], WORD).insert(low, result)
    state.write(inst.operands[0], result)


@SEMANTICS.finder
def byte_conversion(info: Opcode) -> Meaning | None:
    name = CONVERSION.fullmatch(info.name)
    if name is None or not info.is_pseudo or (name["to"] in WIDE) == (name["from"] in WIDE):
        return None
    if name["to"] not in WIDE:
        return partial(narrow, name) if name["pair"] and "vdst_in" in info.index else None
    return partial(widen, name) if name["pair"] or name["to"] == "F32" else None
