"""Dot products of two pairs of 16-bit numbers, and those whose modifiers say which sources are signed."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.floats import BFLOAT, HALF, SINGLE, Format
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.semantics.table import SEMANTICS

from .forms import NEG, OP_SEL_HI, Source, field, locate_sources, read_packed
from .integers import dot_product, saturate
from .operation import Setting, Type, approximate, define_at, finish_float, float_output, in_order, require_nearest

WORD = 32
FORMATS = {"F32": SINGLE, "F16": HALF, "BF16": BFLOAT}
PACKED = re.compile(r"V_DOT[248]_(?P<result>[FIU])32_(?P<kind>B?F|I|U|IU)(?P<bits>16|(?<=IU)[48])")


@cache
def ideal_dot(source: Format, target: Format) -> Callable[..., int]:
    """Rounds once, and keeps denormals. GPUs differ in both."""

    def dot(first: int, second: int, addend: int) -> int:
        lows, highs = zip(*(divmod(pair, 1 << source.bits)[::-1] for pair in (first, second)), strict=True)
        terms = [math.prod(map(source.decode, factors)) for factors in (lows, highs)] + [target.decode(addend)]
        if all(map(math.isfinite, terms)) and (exact := sum(map(Fraction, terms), Fraction())):
            return target.round(exact.numerator, exact.denominator)
        return target.encode(terms[0] + terms[1] + terms[2])

    return dot


def float_dot(result: str, source: str, at: Setting, first: Value, second: Value, addend: Value) -> Value:
    ideal = first.call(ideal_dot(FORMATS[source], FORMATS[result]), addend.bits, second, addend)
    return approximate(at, f"DOT2_{result}_{source}", ideal, *in_order(first, second), addend)


def run_pairs(name: re.Match[str], sources: tuple[Source, ...], state: State, inst: Instruction) -> None:
    at = Setting(state, inst, bool(field(inst, inst.info.index.get("clamp"))))
    first, second = (join([read_packed(state, inst, each, high) for high in (False, True)]) for each in sources[:2])
    if field(inst, sources[2].modifiers) & ~(NEG | OP_SEL_HI):
        raise UnsupportedError("it has a modifier that is not modelled on its addend")
    addend = read_packed(state, inst, sources[2], is_high=False)
    if name["result"] == "F":
        require_nearest(state)
        result = finish_float(at, float_output(state, float_dot("F32", f"{name['kind']}16", at, first, second, addend)))
    else:
        result = dot_product(HALF.bits, name["kind"] == "I", at, first, second, addend)
    state.write(inst.operands[0], result)


def run_mixed_signs(name: re.Match[str], sources: tuple[Source, ...], state: State, inst: Instruction) -> None:
    """A source's `neg` bit says that its elements are signed."""
    index, factors = inst.info.index, []
    for number in range(2):
        is_signed = bool(field(inst, sources[number].modifiers) & NEG)
        elements = state.read(inst.operands[index[f"src{number}"]], WORD).split(int(name["bits"]))
        factors.append([element.extend(2 * WORD, is_signed) for element in elements])
    total = state.read(inst.operands[index["src2"]], WORD).sext(2 * WORD)
    for left, right in zip(*factors, strict=True):
        total += left * right
    state.write(inst.operands[0], saturate(total, WORD, True) if field(inst, index["clamp"]) else total.trunc(WORD))


@SEMANTICS.finder
def packed_dot(info: Opcode) -> Meaning | None:
    name = PACKED.fullmatch(info.name)
    if name is None:
        return None
    element, addend = (Type("r", 16), Type("f", WORD)) if name["result"] == "F" else (Type("u", 16), Type("u", WORD))
    sources = locate_sources(info, (element, element, addend))
    return None if sources is None else partial(run_mixed_signs if name["kind"] == "IU" else run_pairs, name, sources)


for _source in ("F16", "BF16"):
    define_at(f"DOT2C_F32_{_source}", "u32 u32 f32 -> f32", partial(float_dot, "F32", _source))
    define_at(f"DOT2_{_source}_{_source}", "u32 u32 r16 -> u16", partial(float_dot, _source, _source))
define_at("DOT2C_I32_I16", "i32 i32 i32 -> i32", partial(dot_product, HALF.bits, True), saturates=True)
