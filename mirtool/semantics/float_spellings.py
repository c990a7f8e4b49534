"""Conversions and roundings said in the algebra of bits, for a proof that must see into them.

A run calls the plain function, which is quicker, and most proofs take it for an unknown one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from .floats import Format, add, format_of
from .value import Value, ones

SPELLINGS: dict[Hashable, Callable[[Value], Value]] = {}  # by the function that `Value.call` is given


def _parts(value: Value) -> tuple[Format, Value, Value, int]:
    """The format, the magnitude, the biased exponent and the bias."""
    format, size = format_of(value.bits), value & ones(value.bits - 1)
    return format, size, size.lshr(format.fraction_bits), format.bias


def arithmetic(function: Hashable, result: Value, *sources: Value) -> Value:
    """What is known of the `result` of a sum or a product: it has only one NaN, and minus zero adds nothing."""
    format = format_of(result.bits)
    if function is add(format):
        for one, other in (sources, sources[::-1]):
            result = one.eq(format.sign_bit).select(other, result)
    return (result & ones(result.bits - 1)).ugt(format.infinity).select(format.nan, result)


def to_integer(bits: int, is_signed: bool, value: Value) -> Value:
    """Truncates and saturates; a NaN gives zero."""
    format, size, exponent, bias = _parts(value)
    digits = value.trunc(format.fraction_bits).concat(value.constant(1, 1))
    aligned = (
        digits.extract(digits.bits - bits, bits) if digits.bits >= bits else digits.zext(bits).shl(bits - digits.bits)
    )
    shift = (bias + bits - 1 - exponent).trunc((bits - 1).bit_length())
    whole = size.ult(format.one).select(0, aligned.lshr(shift))
    is_beyond = exponent.uge(bias + bits - is_signed) | size.eq(format.infinity)
    negative = is_beyond.select(1 << bits - 1, -whole) if is_signed else whole.constant(0)
    result = value.sign().select(negative, is_beyond.select(ones(bits - is_signed), whole))
    return size.ugt(format.infinity).select(0, result)


def to_integral(rounding: Callable[[float], int], value: Value) -> Value:
    """For `math.trunc`, `math.floor`, `math.ceil` and `round`. A carry out of the fraction raises the exponent."""
    format, size, exponent, bias = _parts(value)
    below_one = value.constant(ones(format.fraction_bits)).lshr(exponent - bias)
    if rounding is round:
        is_odd = (size & (below_one + 1)).ne(0) & below_one.ne(0)
        added, is_one = below_one.lshr(1) + is_odd.zext(value.bits), size.ugt(format.encode(0.5))
    else:
        grows = {math.trunc: value.constant(0, 1), math.floor: value.sign(), math.ceil: ~value.sign()}[rounding]
        added, is_one = grows.select(below_one, 0), grows & size.ne(0)
    whole = size.ult(format.one).select(is_one.select(value.constant(format.one), 0), (size + added) & ~below_one)
    return size.ugt(format.infinity).select(format.nan, whole | (value & format.sign_bit))


def widened(bits: int, value: Value) -> Value:
    """A NaN becomes quiet, and keeps its sign and its payload."""
    (format, size, exponent, bias), wide = _parts(value), format_of(bits)
    moved = size.zext(bits).shl(wide.fraction_bits - format.fraction_bits)
    rebias = wide.one - (bias << wide.fraction_bits)
    number = moved.constant(0)
    for top in range(format.fraction_bits):  # a subnormal number becomes normal
        steps = format.fraction_bits - top
        number = size.bit(top).select(moved.shl(steps) + (rebias - (steps << wide.fraction_bits)), number)
    number = exponent.eq(0).select(number, moved + rebias)
    special = size.eq(format.infinity).select(wide.infinity, moved | wide.nan)
    return size.uge(format.infinity).select(special, number).trunc(bits - 1).concat(value.sign())
