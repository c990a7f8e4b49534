"""Floating-point operations, comparisons and conversions. Every NaN that arithmetic makes is the one quiet NaN."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, partial

from mirtool.semantics import float_spellings, floats
from mirtool.semantics.concrete import Lanes, for_waves, shortcut
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.generic import float_bits
from mirtool.semantics.generic.float_bits import is_nan, magnitude, negate
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.float_mode import FIRST_TO_FLUSH_MIN_AND_MAX

from .operation import (
    Compute,
    Setting,
    commuted,
    current_mode,
    define,
    define_at,
    float_input,
    float_output,
    flush,
    multiply,
    uniform,
)

HALF, WORD = 16, 32
FIRST_WITH_SOUND_FRACTIONS = 7  # before it, fract and frexp mishandle some inputs
ROUNDINGS: dict[str, Callable[[float], int]] = {
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "TRUNC": math.trunc,
    "RNDNE": round,
}

# Each has its predicate and the name of its opposite.
COMPARISONS = {
    "F": ("false", "TRU"),
    "LT": ("olt", "NLT"),
    "EQ": ("oeq", "NEQ"),
    "LE": ("ole", "NLE"),
    "GT": ("ogt", "NGT"),
    "LG": ("one", "NLG"),
    "GE": ("oge", "NGE"),
    "O": ("ord", "U"),
}
# The bits of a class mask. The negative classes mirror the positive ones, which start at zero.
SIGNALLING_NAN, QUIET_NAN, NEGATIVE_ZERO, POSITIVE_ZERO = 0, 1, 5, 6

# Arithmetic


def add(first: Value, second: Value) -> Value:
    first, second = commuted(first, second)
    return first.call(floats.add(format_of(first.bits)), first.bits, second)


def fused(first: Value, second: Value, addend: Value) -> Value:
    first, second = commuted(first, second)
    return first.call(floats.fused_multiply_add(format_of(first.bits)), first.bits, second, addend)


def unfused(product: Compute, first: Value, second: Value, addend: Value) -> Value:
    """MAD rounds the product, and knows no denormals in any mode."""
    return flush(add(flush(product(flush(first), flush(second))), flush(addend)))


def has_zero(first: Value, second: Value) -> Value:
    return magnitude(first).eq(0) | magnitude(second).eq(0)


def legacy_multiply(first: Value, second: Value) -> Value:
    """Zero times anything is zero."""
    return has_zero(first, second).select(0, multiply(first, second))


def legacy_fused(first: Value, second: Value, addend: Value) -> Value:
    is_zero = has_zero(first, second)
    return fused(is_zero.select(0, first), is_zero.select(0, second), addend)


def scale(value: Value, exponent: Value) -> Value:
    return value.call(floats.scale(format_of(value.bits), exponent.bits), value.bits, exponent)


@cache
def fraction(format: Format) -> Callable[..., int]:
    def below_one(pattern: int) -> int:
        value = format.decode(pattern)
        return min(format.encode(value % 1), format.one - 1) if math.isfinite(value) else format.nan

    return below_one


@cache
def mantissa(format: Format) -> Callable[..., int]:
    return lambda pattern: format.encode(math.frexp(format.decode(pattern))[0])


def take_apart(part: Callable[[Format], Callable[..., int]], bits: int, at: Setting, value: Value) -> Value:
    if at.state.machine.generation < FIRST_WITH_SOUND_FRACTIONS:
        raise UnsupportedError("this generation's faults in it are not modelled")
    return value.call(part(format_of(value.bits)), bits)


# Minimum and maximum


def flushed_for_ordering(state: State, value: Value) -> Value:
    if state.machine.generation < FIRST_TO_FLUSH_MIN_AND_MAX:
        return value
    return float_output(state, float_input(state, value))


@cache
def _chooser(choose: Compute, is_greatest: bool) -> Compute:
    """Every kind of minimum and maximum is the same where there is no NaN."""

    def among_numbers(bits: int, first: Lanes, second: Lanes) -> Lanes | None:
        left, right = map(format_of(bits).decode_all, (first, second))
        if floats.may_have_nan(left) or floats.may_have_nan(right):
            return None
        lanes = zip(first, second, left, right, strict=True)  # equal numbers differ at most in the sign of zero
        if is_greatest:
            return [a if x > y else b if y > x else a & b for a, b, x, y in lanes]
        return [a if x < y else b if y < x else a | b for a, b, x, y in lanes]

    return shortcut(among_numbers)(partial(choose, is_greatest))


def extreme_or_nan(is_greatest: bool, at: Setting, first: Value, second: Value) -> Value:
    first, second = (flushed_for_ordering(at.state, value) for value in (first, second))
    return _chooser(float_bits.extreme, is_greatest)(first, second)


def extreme_number(is_greatest: bool, at: Setting, first: Value, second: Value) -> Value:
    """A NaN loses to a number, unless it signals in IEEE mode."""
    first, second = (flushed_for_ordering(at.state, value) for value in (first, second))
    choose = float_bits.extreme_quiet_number if current_mode(at.state).ieee else float_bits.extreme_number
    return _chooser(choose, is_greatest)(first, second)


least, greatest = partial(extreme_number, False), partial(extreme_number, True)
minimum, maximum = partial(extreme_or_nan, False), partial(extreme_or_nan, True)


def chain(inner: Compute, outer: Compute, at: Setting, first: Value, second: Value, third: Value) -> Value:
    return outer(at, inner(at, first, second), third)


def median(at: Setting, first: Value, second: Value, third: Value) -> Value:
    lower, upper = least(at, first, second), greatest(at, first, second)
    middle = greatest(at, lower, least(at, upper, third))
    return (is_nan(first) | is_nan(second) | is_nan(third)).select(least(at, lower, third), middle)


# Comparisons, which give a bit for each lane. They are said in the algebra, so that they can be proved.


def fails(predicate: str, first: Value, second: Value) -> Value:
    return ~float_bits.compare(predicate, first, second)


def is_in_class(value: Value, mask: Value) -> Value:
    format, size = format_of(value.bits), magnitude(value)
    least_denormal, least_normal = 1, 1 << format.fraction_bits
    steps = mask.constant(0)
    for bound in (least_denormal, least_normal, format.infinity):
        steps += size.uge(bound).zext(mask.bits)
    number = value.sign().select(NEGATIVE_ZERO - steps, steps + POSITIVE_ZERO)
    nan = size.uge(format.nan).select(mask.constant(QUIET_NAN), SIGNALLING_NAN)
    return mask.lshr(is_nan(value).select(nan, number)).bit(0)


# Conversions


@cache
def converter(source: Format, target: Format) -> Callable[..., int]:
    """A NaN keeps its sign and what fits of its payload. Without 16-bit arithmetic, `copysign` relies on that."""
    number = floats.convert(source, target)

    def converted(pattern: int) -> int:
        if not source.is_nan(pattern):
            return number(pattern)
        payload = (pattern & (source.quiet_bit - 1)) << target.fraction_bits >> source.fraction_bits
        return target.sign_bit * (pattern >= source.sign_bit) | target.nan | payload

    def converted_lanes(patterns: Lanes) -> Lanes:
        numbers = source.decode_all(patterns)
        return list(map(converted, patterns)) if floats.may_have_nan(numbers) else target.encode_all(numbers)

    return for_waves(converted, converted_lanes)


def convert(value: Value, bits: int) -> Value:
    return value if bits == value.bits else value.call(converter(format_of(value.bits), format_of(bits)), bits)


def from_integer(bits: int, is_signed: bool, value: Value) -> Value:
    return value.call(floats.from_integer(format_of(bits), value.bits, is_signed), bits)


def to_integer(bits: int, is_signed: bool, value: Value) -> Value:
    return value.call(floats.to_integer(format_of(value.bits), bits, is_signed), bits)


def from_byte(index: int, value: Value) -> Value:
    return from_integer(WORD, False, value.split(8)[index].zext(WORD))


def to_integral(rounding: Callable[[float], int], value: Value) -> Value:
    return value.call(floats.to_integral(format_of(value.bits), rounding), value.bits)


def half_toward_zero(pattern: int) -> int:
    value = floats.SINGLE.decode(pattern)
    nearest = converter(floats.SINGLE, floats.HALF)(pattern)
    return nearest - (abs(floats.HALF.decode(nearest)) > abs(value))


def pack_halves(narrow: Callable[..., int], at: Setting, *values: Value) -> Value:
    return join([float_output(at.state, value.call(narrow, HALF)) for value in values])


def pack_bfloats(*values: Value) -> Value:
    return join([value.call(converter(floats.SINGLE, floats.BFLOAT), HALF) for value in values])


# The tables


def define_spellings(bits: int) -> None:
    format, spellings = format_of(bits), float_spellings.SPELLINGS
    for rounding in ROUNDINGS.values():
        spellings[floats.to_integral(format, rounding)] = partial(float_spellings.to_integral, rounding)
    for width, is_signed in itertools.product((HALF, WORD), (False, True)):
        spellings[floats.to_integer(format, width, is_signed)] = partial(float_spellings.to_integer, width, is_signed)
    if bits == HALF:
        spellings[converter(format, floats.SINGLE)] = partial(float_spellings.widened, WORD)


def with_width(bits: int, names: str) -> str:
    return " ".join(f"{name}_F{bits}" for name in names.split())


def define_orderings(bits: int) -> None:
    named, binary, ternary = partial(with_width, bits), uniform(f"r{bits}", 2), uniform(f"r{bits}", 3)
    for low, high, lower, higher in (("MIN", "MAX", least, greatest), ("MINIMUM", "MAXIMUM", minimum, maximum)):
        for name, other, compute, opposite in ((low, high, lower, higher), (high, low, higher, lower)):
            define_at(named(f"{name} {name}_NUM"), binary, compute)
            define_at(named(f"{name}3"), ternary, partial(chain, compute, compute))
            define_at(named(name + other), ternary, partial(chain, compute, opposite))
    define_at(named("MED3"), ternary, median)


def define_comparisons(bits: int) -> None:
    signature = f"f{bits} f{bits} -> m1"
    for name, (predicate, opposite) in COMPARISONS.items():
        define(f"CMP_{name}_F{bits}", signature, partial(float_bits.compare, predicate))
        define(f"CMP_{opposite}_F{bits}", signature, partial(fails, predicate))
    define(f"CMP_T_F{bits}", signature, lambda first, _: first.constant(1, 1))
    define(f"CMP_CLASS_F{bits}", f"r{bits} u16 -> m1", is_in_class)


def define_width(bits: int) -> None:
    named = partial(with_width, bits)
    type, integer_bits = f"f{bits}", min(bits, WORD)
    unary, binary, ternary = (uniform(type, count) for count in (1, 2, 3))
    define(named("ADD"), binary, add)
    define(named("SUB"), binary, lambda first, second: add(first, negate(second)))
    define(named("SUBREV"), binary, lambda first, second: add(second, negate(first)))
    define(named("MUL"), binary, multiply)
    define(named("FMA FMAC FMAAK FMAMK"), ternary, fused)
    define(named("MAD MAC MADAK MADMK"), ternary, partial(unfused, multiply))
    define(named("LDEXP"), f"{type} i{integer_bits} -> {type}", scale)
    for name, rounding in ROUNDINGS.items():
        define(named(name), unary, partial(to_integral, rounding))
    define_at(named("FRACT"), unary, partial(take_apart, fraction, bits))
    define_at(named("FREXP_MANT"), unary, partial(take_apart, mantissa, bits))
    to_exponent = partial(take_apart, floats.exponent_of, integer_bits)
    define_at(named(f"FREXP_EXP_I{integer_bits}"), f"{type} -> i{integer_bits}", to_exponent)

    for kind in "ui":
        integer, is_signed = f"{kind}{integer_bits}", kind == "i"
        define(f"CVT_F{bits}_{integer.upper()}", f"{integer} -> {type}", partial(from_integer, bits, is_signed))
        define(named(f"CVT_{integer.upper()}"), f"{type} -> {integer}", partial(to_integer, integer_bits, is_signed))


for _bits in (16, 32, 64):
    define_width(_bits)
    define_spellings(_bits)
    define_orderings(_bits)
    define_comparisons(_bits)
for _to, _from in ((16, 32), (32, 16), (32, 64), (64, 32)):
    define(f"CVT_F{_to}_F{_from}", f"f{_from} -> f{_to}", partial(convert, bits=_to))
for _index in range(4):
    define(f"CVT_F32_UBYTE{_index}", "u32 -> f32", partial(from_byte, _index))

define("MUL_LEGACY_F32", uniform("f32", 2), legacy_multiply)
define("FMA_LEGACY_F32 FMAC_LEGACY_F32", uniform("f32", 3), legacy_fused)
define("MAD_LEGACY_F32 MAC_LEGACY_F32", uniform("f32", 3), partial(unfused, legacy_multiply))
define("CVT_FLR_I32_F32", "f32 -> i32", lambda value: to_integer(WORD, True, to_integral(math.floor, value)))
define("PACK_B32_F16", "f16 f16 -> u32", lambda low, high: low.concat(high))
define("CVT_F32_BF16", "r16 -> r32", lambda value: value.constant(0).concat(value))
define("CVT_PK_BF16_F32", "f32 f32 -> u32", pack_bfloats)
define_at("CVT_PKRTZ_F16_F32", "f32 f32 -> u32", partial(pack_halves, half_toward_zero))
define_at("CVT_PK_F16_F32", "f32 f32 -> u32", partial(pack_halves, converter(floats.SINGLE, floats.HALF)))
