"""Floating point, on scalars and lane by lane.

Arithmetic gives the default NaN, as with FPCR.DN set: LLVM does not keep which operand's payload comes out.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from mirtool.ir import Instruction
from mirtool.semantics import floats
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.generic import float_bits
from mirtool.semantics.generic.float_bits import magnitude, negate
from mirtool.semantics.generic.floating import round_away
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .operands import BITS, SEMANTICS, computes, field, flags_of, gives, set_flags, set_flags_if
from .vectors import by_element, lanewise, mask

Operation = Callable[..., Value]

_ROUNDINGS: dict[str, Callable[[float], int]] = {"A": round_away, "M": math.floor, "P": math.ceil, "Z": math.trunc}
_ROUNDINGS |= dict.fromkeys("NIX", round)
_LANES = r"v([248])f(16|32|64)"


def _exact(make: Callable[[Format], Callable[..., int]]) -> Operation:
    return lambda first, *others: first.call(make(format_of(first.bits)), first.bits, *others)


def _rounded(mode: str) -> Operation:
    return _exact(lambda format: floats.to_integral(format, _ROUNDINGS[mode]))


_multiply, _subtract, _fused = _exact(floats.multiply), _exact(floats.subtract), _exact(floats.fused_multiply_add)

_UNARY: dict[str, Operation] = {
    "MOV": lambda value: value,
    "ABS": magnitude,
    "NEG": negate,
    "SQRT": _exact(floats.square_root),
    **{f"RINT{mode}": _rounded(mode) for mode in _ROUNDINGS},
}
_BINARY: dict[str, Operation] = {
    "ADD": _exact(floats.add),
    "SUB": _subtract,
    "MUL": _multiply,
    "DIV": _exact(floats.divide),
    "NMUL": lambda left, right: negate(_multiply(left, right)),
    "ABD": lambda left, right: magnitude(_subtract(left, right)),
    "MAX": lambda left, right: float_bits.extreme(True, left, right),
    "MIN": lambda left, right: float_bits.extreme(False, left, right),
    "MAXNM": lambda left, right: float_bits.extreme_quiet_number(True, left, right),
    "MINNM": lambda left, right: float_bits.extreme_quiet_number(False, left, right),
    "CMEQ": lambda left, right: mask(float_bits.compare("oeq", left, right), left),
    "CMGE": lambda left, right: mask(float_bits.compare("oge", left, right), left),
    "CMGT": lambda left, right: mask(float_bits.compare("ogt", left, right), left),
}
_TERNARY: dict[str, Operation] = {
    "MADD": _fused,
    "MSUB": lambda left, right, addend: _fused(negate(left), right, addend),
    "NMADD": lambda left, right, addend: _fused(negate(left), right, negate(addend)),
    "NMSUB": lambda left, right, addend: _fused(left, right, negate(addend)),
    "MLA": lambda addend, left, right: _fused(left, right, addend),
    "MLS": lambda addend, left, right: _fused(negate(left), right, addend),
}
_BY_SOURCE_COUNT = {1: _UNARY, 2: _BINARY, 3: _TERNARY}


@SEMANTICS.family(rf"F([A-Z]+?)(?:([HSD])r+|(16|32|64)|{_LANES})")
def arithmetic(name: str, size: str | None, scalar: str | None, count: str | None, lane: str | None) -> Meaning | None:
    bits = BITS[size] if size else int(scalar or lane or 0)
    for sources, table in _BY_SOURCE_COUNT.items():
        if name in table:
            return computes(lanewise(table[name], bits), *[bits * int(count or 1)] * sources)
    return None


@SEMANTICS.family(r"F(MUL|MLA|MLS)v([1248])i(16|32|64)_indexed")
def multiply_by_element(name: str, count: str, size: str) -> Meaning:
    return by_element((_BINARY | _TERNARY)[name], int(count), int(size), 1 + (name in _TERNARY))


@SEMANTICS.family(r"FCM(EQ|GE|GT|LE|LT)v([1248])i(16|32|64)rz")
def compare_with_zero(name: str, count: str, size: str) -> Meaning:
    def test(lane: Value) -> Value:
        return mask(float_bits.compare(f"o{name.lower()}", lane, lane.constant(0)), lane)

    return computes(lanewise(test, int(size)), int(count) * int(size))


@SEMANTICS.family(r"FADDPv2i(16|32|64)p")
def add_pair(size: str) -> Meaning:
    return computes(lambda pair: _BINARY["ADD"](*pair.split(int(size))), 2 * int(size))


# Comparisons


def _comparison(left: Value, right: Value) -> Value:
    less = float_bits.compare("olt", left, right)
    return flags_of(less, float_bits.compare("oeq", left, right), ~less, float_bits.compare("uno", left, right))


@SEMANTICS.family(r"F(C?)CMPE?([HSD])r([ri])")
def compare(is_conditional: str, size: str, form: str) -> Meaning:
    bits = BITS[size]

    def meaning(state: State, inst: Instruction) -> None:
        right = state.read(inst.operands[1], bits) if form == "r" else state.constant(0, bits)
        flags = _comparison(state.read(inst.operands[0], bits), right)
        if is_conditional:
            set_flags_if(state, inst, flags)
        else:
            set_flags(state, flags)

    return meaning


# Moves and constants


@SEMANTICS.family(r"FMOV([WXHSD])([WXHSD])r")
def move_between_files(source: str, target: str) -> Meaning:
    return computes(lambda value: value.zext(BITS[target]), min(BITS[source], BITS[target]))


@SEMANTICS.family(r"FMOV([HSD])0")
def zero(size: str) -> Meaning:
    return gives(lambda state, inst: state.constant(0, BITS[size]))


@SEMANTICS.family(rf"FMOV(?:([HSD])i|{_LANES}_ns)")
def small_constant(size: str | None, count: str | None, lane: str | None) -> Meaning:
    """Eight bits hold a sign, an exponent from -3 to 4, and four bits of the fraction."""
    format = format_of(BITS[size] if size else int(lane or 0))

    def constant(state: State, inst: Instruction) -> Value:
        code = field(inst, 1, 256)
        number = math.ldexp(1 + (code & 15) / 16, (code >> 4 & 7 ^ 4) - 3)
        return join([state.constant(format.encode(-number if code >> 7 else number), format.bits)] * int(count or 1))

    return gives(constant)


# Conversions


def _converted(value: Value, bits: int) -> Value:
    return value.call(floats.convert(format_of(value.bits), format_of(bits)), bits)


def _to_integer(value: Value, mode: str, sign: str, bits: int) -> Value:
    whole = value if mode == "Z" else _rounded(mode)(value)
    return whole.call(floats.to_integer(format_of(value.bits), bits, sign == "S"), bits)


def _from_integer(value: Value, sign: str, bits: int) -> Value:
    return value.call(floats.from_integer(format_of(bits), value.bits, sign == "S"), bits)


def _scaled(value: Value, exponent: int) -> Value:
    return value.call(floats.scale(format_of(value.bits), 32), value.bits, value.constant(exponent, 32))


@SEMANTICS.family(r"FCVT([HSD])([HSD])r")
def change_format(target: str, source: str) -> Meaning:
    return computes(lambda value: _converted(value, BITS[target]), BITS[source])


@SEMANTICS.family(r"FCVT([LN])v(?:4i(16)|2i32)")
def change_format_of_lanes(direction: str, is_half: str | None) -> Meaning:
    narrow = 16 if is_half else 32
    source, target = (narrow, 2 * narrow) if direction == "L" else (2 * narrow, narrow)
    return computes(lanewise(lambda lane: _converted(lane, target), source), 64 // narrow * source)


@SEMANTICS.family(r"FCVT([AMNPZ])([SU])U([WX])([HSD])r")
def to_integer(mode: str, sign: str, target: str, source: str) -> Meaning:
    return computes(lambda value: _to_integer(value, mode, sign, BITS[target]), BITS[source])


@SEMANTICS.family(r"([SU])CVTFU([WX])([HSD])ri")
def from_integer(sign: str, source: str, target: str) -> Meaning:
    return computes(lambda value: _from_integer(value, sign, BITS[target]), BITS[source])


@SEMANTICS.family(r"(?:FCVT([AMNPZ])([SU])|([SU])CVTF)v([1248])[if](32|64)")
def convert_lanes(mode: str | None, to_sign: str, from_sign: str, count: str, size: str) -> Meaning:
    bits = int(size)

    def converted(value: Value) -> Value:
        return _to_integer(value, mode, to_sign, bits) if mode else _from_integer(value, from_sign, bits)

    return computes(lanewise(converted, bits), bits * int(count))


# Scaling by up to 64 bits is exact in single and double precision, or overflows where the result saturates anyway.


@SEMANTICS.family(r"FCVTZ([SU])S([WX])([SD])ri")
def to_fixed_point(sign: str, target: str, source: str) -> Meaning:
    def converted(state: State, inst: Instruction) -> Value:
        value = _scaled(state.read(inst.operands[1], BITS[source]), field(inst, 2, BITS[target] + 1, 1))
        return _to_integer(value, "Z", sign, BITS[target])

    return gives(converted)


@SEMANTICS.family(r"([SU])CVTFS([WX])([SD])ri")
def from_fixed_point(sign: str, source: str, target: str) -> Meaning:
    def converted(state: State, inst: Instruction) -> Value:
        value = _from_integer(state.read(inst.operands[1], BITS[source]), sign, BITS[target])
        return _scaled(value, -field(inst, 2, BITS[source] + 1, 1))

    return gives(converted)
