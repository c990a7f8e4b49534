"""Floating-point opcodes, in the default rounding mode and the function's denormal mode.

Of the fast-math flags, `nnan` and `ninf` make poison. The others only allow further results beside the exact one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mirtool import ir
from mirtool.ir import Function, Instruction, element_of
from mirtool.machine import Opcode
from mirtool.semantics import floats
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.registry import Meaning, semantics_of
from mirtool.semantics.state import State
from mirtool.semantics.value import Value

from . import float_bits, integers
from .operands import SEMANTICS, Context, apply_elementwise, require


def _denormal_modes(function: Function) -> dict[tuple[bool, str], str]:
    """By whether the format is single precision, and by direction."""
    general = function.ir.attributes.get("denormal-fp-math") or "ieee"
    single = function.ir.attributes.get("denormal-fp-math-f32") or general
    modes = {}
    for is_single, attribute in ((True, single), (False, general)):
        names = attribute.split(",")
        for direction, name in (("output", names[0]), ("input", names[-1])):
            flushes = semantics_of(function.machine).header_flushes(function, is_single, direction)
            modes[is_single, direction] = "preserve-sign" if flushes else name
    return modes


class Floats:
    """One instruction's view of floating point: its flags, and the function's denormal mode."""

    def __init__(self, state: State, inst: Instruction, at: Context) -> None:
        self.state = state
        self.at = at
        for reg in inst.operands:
            type = state.function.registers.types.get(reg.name) if isinstance(reg, ir.Reg) else None
            require(type is None or not str(element_of(type)).startswith("bf"), "bfloat is not modelled")

    def promised(self, value: Value) -> Value:
        value = self.at.promise("nnan", value, partial(float_bits.is_nan, value))
        return self.at.promise("ninf", value, partial(float_bits.is_infinite, value))

    def argument(self, value: Value) -> Value:
        return self._flushed(self.promised(value), "input")

    def result(self, value: Value) -> Value:
        return self.flushed_result(value) if self.state.flushes_results() else self.promised(value)

    def flushed_result(self, value: Value) -> Value:
        return self._flushed(self.promised(value), "output")

    def _flushed(self, value: Value, direction: str) -> Value:
        mode = self.state.function.analysis(_denormal_modes)[value.bits == floats.SINGLE.bits, direction]
        if mode == "ieee":
            return value
        require(mode in ("preserve-sign", "positive-zero"), f"the denormal mode '{mode}' is not modelled")
        subnormal = float_bits.is_below_normal(value) & float_bits.magnitude(value).ne(0)
        return subnormal.select(value & format_of(value.bits).sign_bit if mode == "preserve-sign" else 0, value)


FloatOperation = Callable[..., Value | tuple[Value, ...]]
"""Takes a `Floats` and the arguments."""


def _computed(make: Callable[[Format], Callable[..., int]], using: Floats, *values: Value) -> Value:
    first, *others = map(using.argument, values)
    return using.result(first.call(make(format_of(first.bits)), first.bits, *others))


def _on_numbers(function: Callable[..., Value], using: Floats, *values: Value) -> Value:
    return using.result(function(*map(using.argument, values)))


def _canonical(using: Floats, value: Value) -> Value:
    """The one operation that must flush."""
    value = using.argument(value)
    return using.flushed_result(float_bits.nan_if(float_bits.is_nan(value), value))


def _on_signs(function: Callable[..., Value], using: Floats, *values: Value) -> Value:
    """Sign operations change nothing else, not even in a NaN or a subnormal."""
    return function(*map(using.promised, values))


def _rounded(rounding: Callable[[float], int]) -> Callable[..., Value]:
    return partial(_computed, lambda format: floats.to_integral(format, rounding))


def round_away(value: float) -> int:
    whole = math.trunc(value)
    return whole + int(math.copysign(abs(value - whole) >= 0.5, value))


def _remainder(dividend: float, divisor: float) -> float:
    return math.fmod(dividend, divisor) if divisor and not math.isinf(dividend) else math.nan


def _fractional_part(value: float) -> float:
    return math.modf(value)[0]


def _significand(value: float) -> float:
    return math.frexp(value)[0]


def _lifted(function: Callable[..., float], using: Floats, *values: Value) -> Value:
    return _computed(lambda format: floats.lifted(format, function), using, *values)


def _multiply_add(using: Floats, left: Value, right: Value, addend: Value) -> Value:
    return _computed(floats.add, using, _computed(floats.multiply, using, left, right), addend)


def _split_exponent(using: Floats, value: Value) -> tuple[Value, Value]:
    bits = using.at.widths[1]
    exponent = using.argument(value).call(floats.exponent_of(format_of(value.bits)), bits)
    unspecified = float_bits.is_nan(value) | float_bits.is_infinite(value)
    return _lifted(_significand, using, value), unspecified.select(using.at.arbitrary(bits), exponent)


def _split_at_point(using: Floats, value: Value) -> tuple[Value, Value]:
    return _lifted(_fractional_part, using, value), _rounded(math.trunc)(using, value)


def _scale(using: Floats, value: Value, exponent: Value) -> Value:
    function = floats.scale(format_of(value.bits), exponent.bits)
    return using.result(using.argument(value).call(function, value.bits, exponent))


def _convert(using: Floats, value: Value) -> Value:
    function = floats.convert(format_of(value.bits), format_of(using.at.bits))
    return using.result(using.argument(value).call(function, using.at.bits))


def _from_integer(is_signed: bool, using: Floats, value: Value) -> Value:
    result = value.call(floats.from_integer(format_of(using.at.bits), value.bits, is_signed), using.at.bits)
    return using.promised(using.at.promise("nneg", result, value.sign))


def _to_integer_saturating(is_signed: bool, using: Floats, value: Value) -> Value:
    return value.call(floats.to_integer(format_of(value.bits), using.at.bits, is_signed), using.at.bits)


def _is_out_of_range(value: Value, bits: int, is_signed: bool) -> Value:
    wide = bits + 2  # so that a saturated result is out of range too
    whole = value.call(floats.to_integer(format_of(value.bits), wide, True), wide)
    return float_bits.is_nan(value) | ~integers.fits(whole, bits, is_signed)


def _to_integer(is_signed: bool, using: Floats, value: Value) -> Value:
    result = _to_integer_saturating(is_signed, using, value)
    return result.poison_if(_is_out_of_range(value, result.bits, is_signed))


def _round_to_integer(rounding: Callable[[float], int], using: Floats, value: Value) -> Value:
    whole, bits = value.call(floats.to_integral(format_of(value.bits), rounding), value.bits), using.at.bits
    return _is_out_of_range(whole, bits, True).select(
        using.at.arbitrary(bits), _to_integer_saturating(True, using, whole)
    )


def _compare(using: Floats, predicate: str, left: Value, right: Value) -> Value:
    return using.at.boolean(float_bits.compare(predicate, using.argument(left), using.argument(right)))


def _unknown(name: str, using: Floats, *values: Value) -> Value:
    """Libraries and GPUs round these functions differently. Each format has a function of its own."""
    inputs = [using.argument(value) for value in values]
    return using.promised(using.state.unknown(f"{name} on s{values[0].bits}", values[0].bits, inputs))


def _integer_power(using: Floats, value: Value, exponent: Value) -> Value:
    inputs = [using.argument(value), exponent]
    return using.promised(using.state.unknown(f"G_FPOWI on s{value.bits}", value.bits, inputs))


_TRANSCENDENTAL = "POW EXP EXP2 EXP10 LOG LOG2 LOG10 SIN COS TAN ASIN ACOS ATAN ATAN2 SINH COSH TANH"

OPERATIONS: dict[str, FloatOperation] = {
    "G_FADD": partial(_computed, floats.add),
    "G_FSUB": partial(_computed, floats.subtract),
    "G_FMUL": partial(_computed, floats.multiply),
    "G_FDIV": partial(_computed, floats.divide),
    "G_FSQRT": partial(_computed, floats.square_root),
    "G_FMA": partial(_computed, floats.fused_multiply_add),
    "G_FMAD": _multiply_add,
    "G_FREM": partial(_lifted, _remainder),
    "G_FLDEXP": _scale,
    "G_FFREXP": _split_exponent,
    "G_FMODF": _split_at_point,
    "G_FFLOOR": _rounded(math.floor),
    "G_FCEIL": _rounded(math.ceil),
    "G_FRINT": _rounded(round),
    "G_FNEARBYINT": _rounded(round),
    "G_INTRINSIC_ROUNDEVEN": _rounded(round),
    "G_INTRINSIC_ROUND": _rounded(round_away),
    "G_INTRINSIC_TRUNC": _rounded(math.trunc),
    "G_INTRINSIC_LRINT": partial(_round_to_integer, round),
    "G_INTRINSIC_LLRINT": partial(_round_to_integer, round),
    "G_LROUND": partial(_round_to_integer, round_away),
    "G_LLROUND": partial(_round_to_integer, round_away),
    "G_FNEG": partial(_on_signs, float_bits.negate),
    "G_FABS": partial(_on_signs, float_bits.magnitude),
    "G_FCOPYSIGN": partial(_on_signs, float_bits.copy_sign),
    "G_FCANONICALIZE": _canonical,
    "G_FPEXT": _convert,
    "G_FPTRUNC": _convert,
    "G_SITOFP": partial(_from_integer, True),
    "G_UITOFP": partial(_from_integer, False),
    "G_FPTOSI": partial(_to_integer, True),
    "G_FPTOUI": partial(_to_integer, False),
    "G_FPTOSI_SAT": partial(_to_integer_saturating, True),
    "G_FPTOUI_SAT": partial(_to_integer_saturating, False),
    "G_FCMP": _compare,
    "G_IS_FPCLASS": lambda using, value, mask: using.at.boolean(float_bits.is_in_classes(value, mask)),
    "G_SELECT": lambda using, *values: using.promised(integers.select(using.at, *values)),
    "G_FPOWI": _integer_power,
    "G_FSINCOS": lambda using, value: (_unknown("G_FSIN", using, value), _unknown("G_FCOS", using, value)),
    **{f"G_F{name}": partial(_unknown, f"G_F{name}") for name in _TRANSCENDENTAL.split()},
    **{
        f"G_F{name}{suffix}": partial(_on_numbers, partial(function, name == "MAX"))
        for name in ("MIN", "MAX")
        for suffix, function in (
            ("NUM", float_bits.extreme_number),
            ("IMUMNUM", float_bits.extreme_number),
            ("NUM_IEEE", float_bits.extreme_quiet_number),
            ("IMUM", float_bits.extreme),
        )
    },
}


def _run(operation: FloatOperation, state: State, inst: Instruction) -> None:
    apply_elementwise(state, inst, lambda at, *arguments: operation(Floats(state, inst, at), *arguments))


@SEMANTICS.opcode("G_SELECT")
def select(state: State, inst: Instruction) -> None:
    """Only its flags tell that a select is of floating-point numbers."""
    if "nnan" in inst.flags or "ninf" in inst.flags:
        _run(OPERATIONS["G_SELECT"], state, inst)
    else:
        apply_elementwise(state, inst, integers.select)


@SEMANTICS.finder
def scalar_operation(info: Opcode) -> Meaning | None:
    return partial(_run, OPERATIONS[info.name]) if info.name in OPERATIONS else None
