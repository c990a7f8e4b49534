"""What the manuals do not give bit for bit: transcendentals, and the steps of division and of range reduction.

Each goes through `State.approximate`. A run takes the ideal result, and a checker takes an unknown function.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

from mirtool.semantics import floats
from mirtool.semantics.floats import DOUBLE, SINGLE, Format, format_of
from mirtool.semantics.generic.float_bits import is_nan, nan_if
from mirtool.semantics.value import Value, ones

from .floating import fused, with_width
from .operation import Setting, approximate, define_at, flush, in_mode, in_order, uniform

WORD = 32

# Transcendentals


def _reciprocal(value: float) -> float:
    return 1 / value if value else math.copysign(math.inf, value)


def _root(value: float) -> float:
    return math.nan if value < 0 else math.sqrt(value)


def _logarithm(value: float) -> float:
    return math.log2(value) if value > 0 else -math.inf if value == 0 else math.nan


def _power_of_two(value: float) -> float:
    return math.inf if value > DOUBLE.bias else math.exp2(value)


def _sine(turns: float) -> float:
    if not math.isfinite(turns):
        return math.nan
    angle = math.remainder(turns, 1)
    if abs(angle) > 0.25:  # mirrored, so that the zero at half a turn is exact
        angle = math.copysign(0.5, angle) - angle
    return math.sin(math.tau * angle)


def _cosine(turns: float) -> float:
    return _sine(0.25 - abs(math.remainder(turns, 1))) if math.isfinite(turns) else math.nan


FUNCTIONS: dict[str, Callable[[float], float]] = {
    "RCP": _reciprocal,
    "RCP_IFLAG": _reciprocal,
    "RSQ": lambda value: _reciprocal(_root(value)),
    "SQRT": _root,
    "LOG": _logarithm,
    "EXP": _power_of_two,
    "SIN": _sine,
    "COS": _cosine,
    "TANH": math.tanh,
}
WITHOUT_SINGLE_DENORMALS = ("RCP", "RCP_IFLAG", "RSQ", "SQRT", "LOG", "EXP")  # in any mode
MOST_TURNS = 256.0  # on GPUs with a reduced range, a larger angle counts as zero


def transcendental(function: str, at: Setting, value: Value) -> Value:
    format, argument = format_of(value.bits), value
    flushes = format is SINGLE and function in WITHOUT_SINGLE_DENORMALS
    if flushes:
        argument = flush(value)
    elif function in ("SIN", "COS") and at.state.machine.has("trig-reduced-range"):
        size = value & ones(value.bits - 1)
        argument = (size.ugt(format.encode(MOST_TURNS)) & size.ult(format.infinity)).select(0, value)
    ideal = argument.call(floats.lifted(format, FUNCTIONS[function]), value.bits)
    estimate = approximate(at, f"{function}_F{value.bits}", flush(ideal) if flushes else ideal, value)
    return nan_if(is_nan(estimate), estimate)


# Division. DIV_SCALE moves operands away from the ends of the range, so that no step of the refinement underflows.
# Where that changes the quotient it sets a flag, and DIV_FMAS changes it back. DIV_FIXUP sees to the special cases.

SCALING = {SINGLE: 64, DOUBLE: 128}  # as a power of two
LARGE_QUOTIENT = {SINGLE: 96, DOUBLE: 768}  # as a difference of exponents
TINY_NUMERATOR = {SINGLE: 23, DOUBLE: 53}  # as an exponent field


def _exponent(format: Format, pattern: int) -> int:
    return (pattern & format.infinity) >> format.fraction_bits


def _scalings(format: Format, denominator: int, numerator: int) -> tuple[int, int]:
    """Whether each of the two goes up (1) or down (-1)."""
    below, above = _exponent(format, denominator), _exponent(format, numerator)
    if above - below >= LARGE_QUOTIENT[format]:
        return 1, 0
    if not below:
        return 1, 1
    is_tiny = above <= TINY_NUMERATOR[format]
    if below < 2 * format.bias - 1 and above - below > 1 - format.bias and not is_tiny:
        return 0, 0
    divisor, dividend = abs(format.decode(denominator)), abs(format.decode(numerator))
    if not (math.isfinite(divisor) and math.isfinite(dividend)):
        return 0, 0
    least_normal = Fraction(2) ** (1 - format.bias)
    underflows = dividend < least_normal * Fraction(divisor)
    if divisor > 1 / least_normal:
        return (-1, 0) if underflows else (-1, -1)
    return (0, 1) if underflows else (is_tiny, is_tiny)


@cache
def scaled_operand(format: Format) -> Callable[..., int]:
    times_power, size = floats.scale(format, WORD), format.sign_bit - 1

    def scaled(chosen: int, denominator: int, numerator: int) -> int:
        if not (denominator & size and numerator & size):
            return format.nan
        below, above = _scalings(format, denominator, numerator)
        direction = below if chosen == denominator else above if chosen == numerator or above == below else 0
        return times_power(chosen, direction * SCALING[format] & ones(WORD)) if direction else chosen

    return scaled


@cache
def scales_quotient(format: Format) -> Callable[..., int]:
    size = format.sign_bit - 1

    def flag(denominator: int, numerator: int) -> int:
        below, above = _scalings(format, denominator, numerator)
        return int(below != above and bool(denominator & size and numerator & size))

    return flag


@cache
def fused_and_scaled(format: Format) -> Callable[..., int]:
    """Rounds once. The addend is the scaled quotient: a large one was scaled down, and a small one up."""

    def rescaled(first: int, second: int, addend: int, is_scaled: int) -> int:
        if not is_scaled:
            return 0  # not used
        numbers = [format.decode(pattern) for pattern in (first, second, addend)]
        if all(map(math.isfinite, numbers)):
            power = SCALING[format] if _exponent(format, addend) > format.bias else -SCALING[format]
            if exact := (Fraction(numbers[0]) * Fraction(numbers[1]) + Fraction(numbers[2])) * Fraction(2) ** power:
                return format.round(exact.numerator, exact.denominator)
        return floats.fused_multiply_add(format)(first, second, addend)

    return rescaled


@cache
def fixed_quotient(format: Format) -> Callable[..., int]:
    size, divide = format.sign_bit - 1, floats.divide(format)

    def fixed(quotient: int, denominator: int, numerator: int) -> int:
        if not (0 < denominator & size < format.infinity and 0 < numerator & size < format.infinity):
            return divide(numerator, denominator)
        sign = (denominator ^ numerator) & format.sign_bit
        if _exponent(format, denominator) - _exponent(format, numerator) > format.bias + format.fraction_bits:
            return sign
        return sign | min(quotient & size, format.infinity)  # the refinement of an overflow ends in a NaN

    return fixed


def division_scale(at: Setting, chosen: Value, *operands: Value) -> Value:
    ideal = chosen.call(scaled_operand(format_of(chosen.bits)), chosen.bits, *operands)
    return approximate(at, f"DIV_SCALE_F{chosen.bits}", ideal, chosen, *operands)


def division_flag(at: Setting, chosen: Value, denominator: Value, numerator: Value) -> Value:
    ideal = denominator.call(scales_quotient(format_of(chosen.bits)), 1, numerator)
    return approximate(at, f"DIV_SCALE_F{chosen.bits}.vcc", ideal, chosen, denominator, numerator)


def division_step(at: Setting, first: Value, second: Value, addend: Value, is_scaled: Value) -> Value:
    ideal = first.call(fused_and_scaled(format_of(first.bits)), first.bits, second, addend, is_scaled)
    scaled = approximate(at, f"DIV_FMAS_F{first.bits}", ideal, *in_order(first, second), addend)
    return is_scaled.select(scaled, fused(first, second, addend))


def division_fixup(at: Setting, quotient: Value, *operands: Value) -> Value:
    ideal = quotient.call(fixed_quotient(format_of(quotient.bits)), quotient.bits, *operands)
    return approximate(at, f"DIV_FIXUP_F{quotient.bits}", ideal, quotient, *operands)


# Range reduction

TABLE_BITS, SEGMENT_BITS = 1201, 53
LAST_EXPONENT_AT_THE_START, FIRST_EXPONENT_TO_SCALE = 1077, 1968


@cache
def _two_over_pi() -> int:
    """The bits of its fraction, by Machin's formula."""
    unit = 1 << TABLE_BITS + 64

    def arc_cotangent(number: int) -> int:
        return sum((1 if odd % 4 == 1 else -1) * (unit // (odd * number**odd)) for odd in range(1, TABLE_BITS // 2, 2))

    return (2 * unit << TABLE_BITS) // (16 * arc_cotangent(5) - 4 * arc_cotangent(239))


def _segment(angle: int, index: int) -> int:
    """53 bits of 2/pi, counted from the first that matters to the angle."""
    exponent = _exponent(DOUBLE, angle)
    skipped = index % 32 * SEGMENT_BITS + max(exponent - LAST_EXPONENT_AT_THE_START, 0)
    bits = _two_over_pi() << skipped >> TABLE_BITS - SEGMENT_BITS & ones(SEGMENT_BITS)
    return DOUBLE.round(bits << SCALING[DOUBLE] * (exponent >= FIRST_EXPONENT_TO_SCALE), 1 << SEGMENT_BITS + skipped)


def segment_of_two_over_pi(at: Setting, angle: Value, index: Value) -> Value:
    return approximate(at, "TRIG_PREOP_F64", angle.call(_segment, angle.bits, index), angle, index)


# Those for graphics have no ideal here, so only checkers can run them.


def unknown(name: str, bits: int, at: Setting, *sources: Value) -> Value:
    return at.state.unknown(in_mode(at.state, f"V_{name}"), bits, sources)


def define_unknown(names: str, signature: str, bits: int = WORD) -> None:
    for name in names.split():
        define_at(name, signature, partial(unknown, name, bits))


for _bits in (16, 32, 64):
    _type, _named = f"f{_bits}", partial(with_width, _bits)
    for _function in FUNCTIONS:
        define_at(_named(f"{_function} S_{_function}"), uniform(_type, 1), partial(transcendental, _function))
    define_at(_named("DIV_FIXUP"), uniform(_type, 3), division_fixup)
    if format_of(_bits) in SCALING:
        define_at(_named("DIV_SCALE"), uniform(_type, 3), division_scale, carry=division_flag)
        define_at(_named("DIV_FMAS"), f"{_type} {_type} {_type} m1 -> {_type}", division_step)
    _older = "RCP_LEGACY RCP_CLAMP RSQ_LEGACY RSQ_CLAMP LOG_CLAMP LOG_LEGACY EXP_LEGACY"
    define_unknown(_named(_older), uniform(_type, 1), _bits)

define_at("TRIG_PREOP_F64", "f64 u32 -> f64", segment_of_two_over_pi)
define_unknown("CVT_RPI_I32_F32", "f32 -> i32")
define_unknown("CVT_PKNORM_I16_F32 CVT_PKNORM_U16_F32", "f32 f32 -> u32")
define_unknown("MIN_LEGACY_F32 MAX_LEGACY_F32", uniform("f32", 2))
define_unknown("CUBEID_F32 CUBEMA_F32 CUBESC_F32 CUBETC_F32", uniform("f32", 3))
