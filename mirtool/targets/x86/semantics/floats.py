"""SSE and AVX floating point, scalar and packed, in the default rounding mode.

A NaN that arithmetic makes is the generic opcodes' quiet NaN. The hardware keeps a source's sign and payload, but LLVM
promises neither, and swaps sources freely.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mirtool.semantics import floats
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.generic import float_bits, integers
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Value, join

from .encodings import Compute, all_or_none, define, each, padded

_PRECISIONS = {"S": 32, "D": 64}
_ARITHMETIC = {"ADD": floats.add, "SUB": floats.subtract, "MUL": floats.multiply, "DIV": floats.divide}
# Bit 4 of the immediate only says which NaNs signal.
_PREDICATES = "oeq olt ole uno une uge ugt ord ueq ult ule false one oge ogt true".split()  # noqa: SIM905
_ROUNDINGS: tuple[Callable[[float], int], ...] = (round, math.floor, math.ceil, math.trunc)
_CURRENT_ROUNDING = 4


def _computed(make: Callable[[Format], Callable[..., int]], first: Value, *others: Value) -> Value:
    return first.call(make(format_of(first.bits)), first.bits, *others)


def _extreme(predicate: str, left: Value, right: Value) -> Value:
    """The second source wins if either is a NaN, or both are zeros."""
    return float_bits.compare(predicate, left, right).select(left, right)


def _mask(left: Value, right: Value, code: int) -> Value:
    return all_or_none(float_bits.compare(_PREDICATES[code & 15], left, right), left.bits)


def _flags(element: int, _: int, left: Value, right: Value) -> Value:
    left, right = left.trunc(element), right.trunc(element)
    return join([float_bits.compare(predicate, left, right) for predicate in ("ueq", "uno", "ult")])


def _rounded(value: Value, code: int = 0) -> Value:
    rounding = _ROUNDINGS[0 if code & _CURRENT_ROUNDING else code & 3]
    return value.call(floats.to_integral(format_of(value.bits), rounding), value.bits)


def _rounded_to_scale(value: Value, code: int) -> Value:
    if code >> 4:
        raise UnsupportedError("rounding to a fraction is not modelled")
    return _rounded(value, code)


def _fused(order: str, negates_product: bool, negates_addend: bool, *sources: Value) -> Value:
    """The digits of `order` number the two factors and the addend."""
    first, second, addend = (sources[int(digit) - 1] for digit in order)
    first = float_bits.negate(first) if negates_product else first
    addend = float_bits.negate(addend) if negates_addend else addend
    return _computed(floats.fused_multiply_add, first, second, addend)


def _scalar(element: int, count: int, function: Compute) -> Compute:
    """A function of the low elements of the last `count` vectors. The first one gives the rest of the result."""

    def compute(_: int, *sources: Value | int) -> Value:
        vectors = [source for source in sources if not isinstance(source, int)]
        result = function(*[vector.trunc(element) for vector in vectors[-count:]], *sources[len(vectors) :])
        return vectors[0].insert(0, result) if len(vectors) > 1 else result

    return compute


def _define_both(stem: str, count: int, function: Compute) -> None:
    for letter, element in _PRECISIONS.items():
        define(f"{stem}S{letter}", _scalar(element, count, function), element, is_float=True)
        define(f"{stem}P{letter}", each(element, function), element=element, is_float=True)


for _stem, _make in _ARITHMETIC.items():
    _define_both(_stem, 2, partial(_computed, _make))
for _stem, _predicate in {"MIN": "olt", "MINC": "olt", "MAX": "ogt", "MAXC": "ogt"}.items():
    _define_both(_stem, 2, partial(_extreme, _predicate))
for _stem in ("FMADD", "FMSUB", "FNMADD", "FNMSUB"):
    for _order in ("132", "213", "231"):
        _define_both(_stem + _order, 3, partial(_fused, _order, "N" in _stem, "SUB" in _stem))
_define_both("SQRT", 1, partial(_computed, floats.square_root))
_define_both("CMP", 2, _mask)
_define_both("ROUND", 1, _rounded)
_define_both("RNDSCALE", 1, _rounded_to_scale)
for _letter, _element in _PRECISIONS.items():
    define(f"COMIS{_letter} UCOMIS{_letter}", partial(_flags, _element), _element, is_float=True, sets_flags=True)


# Conversions


def _to_float(bits: int, value: Value) -> Value:
    return value.call(floats.convert(format_of(value.bits), format_of(bits)), bits)


def _from_integer(bits: int, is_signed: bool, value: Value) -> Value:
    return value.call(floats.from_integer(format_of(bits), value.bits, is_signed), bits)


def _to_integer(bits: int, is_signed: bool, truncates: bool, value: Value) -> Value:
    """What does not fit gives the lowest signed number, or the highest unsigned one."""
    value, format = value if truncates else _rounded(value), format_of(value.bits)
    wide = value.call(floats.to_integer(format, bits + 2, True), bits + 2)  # saturated, it is out of range too
    fits = integers.fits(wide, bits, is_signed) & ~float_bits.is_nan(value)
    return fits.select(value.call(floats.to_integer(format, bits, is_signed), bits), 1 << bits - 1 if is_signed else -1)


def _define_scalar(stem: str, source: int, convert: Compute) -> None:
    define(stem, _scalar(source, 1, convert), source, is_float=True)


def _define_packed(stem: str, source: int, target: int, convert: Compute) -> None:
    """The opcode's width is that of the wider side."""
    divisor = max(target // source, 1)

    def compute(bits: int, value: Value) -> Value:
        return padded(join([convert(element) for element in value.trunc(bits // divisor).split(source)]))

    define(stem, compute, memory_divisor=divisor, is_float=True)


for _letter, _element in _PRECISIONS.items():
    _other, _other_element = ("D", 64) if _letter == "S" else ("S", 32)
    _define_scalar(f"CVTS{_letter}2S{_other}", _element, partial(_to_float, _other_element))
    _define_packed(f"CVTP{_letter}2P{_other}", _element, _other_element, partial(_to_float, _other_element))
    for _sign, _is_signed in (("", True), ("U", False)):
        for _single, _packed, _bits in ((f"{_sign}SI", f"{_sign}DQ", 32), (f"{_sign}SI64", f"{_sign}QQ", 64)):
            _convert = partial(_from_integer, _element, _is_signed)
            _define_scalar(f"CVT{_single}2S{_letter}", _bits, _convert)
            _define_packed(f"CVT{_packed}2P{_letter}", _bits, _element, _convert)
            for _stem in ("CVT", "CVTT"):
                _convert = partial(_to_integer, _bits, _is_signed, _stem == "CVTT")
                _define_scalar(f"{_stem}S{_letter}2{_single}", _element, _convert)
                _define_packed(f"{_stem}P{_letter}2{_packed}", _element, _bits, _convert)
