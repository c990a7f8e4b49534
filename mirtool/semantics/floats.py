"""IEEE 754 arithmetic on bit patterns, rounded to nearest even. Pass these functions to `Value.call`.

Every NaN that an operation makes is the format's one quiet NaN. The common operations have twins for a whole wave,
which convert all lanes in one call of `struct` and give the same bits.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

from mirtool.ir import TypedFloat
from mirtool.llvm_ir.spelling import FLOAT_BITS, float_pattern

from .concrete import Lanes, for_waves
from .state import UnsupportedError
from .value import ones, signed

_UNSIGNED_CODES = {16: "H", 32: "I", 64: "Q"}


def may_have_nan(numbers: Sequence[float]) -> bool:
    return math.isnan(sum(numbers))


@cache
def _rows(format: Format, count: int) -> tuple[struct.Struct, struct.Struct]:
    """Layouts of so many lanes, as patterns and as numbers."""
    return struct.Struct(f"<{count}{_UNSIGNED_CODES[format.bits]}"), struct.Struct(f"<{count}{format.code}")


class Format:
    def __init__(self, name: str, bits: int, fraction_bits: int, code: str | None) -> None:
        self.name = name
        self.code = code
        self.bits = bits
        self.fraction_bits = fraction_bits
        self.bias = ones(bits - fraction_bits - 2)
        self.sign_bit = 1 << (bits - 1)
        self.infinity = ones(bits - 1 - fraction_bits) << fraction_bits
        self.quiet_bit = 1 << (fraction_bits - 1)
        self.nan = self.infinity | self.quiet_bit
        self.one = self.bias << fraction_bits
        self._struct = struct.Struct(f"<{code}") if code else None

    def __repr__(self) -> str:
        return self.name

    def decode(self, pattern: int) -> float:
        """Exact: a Python float holds every value of these formats."""
        if self._struct is None:
            return SINGLE.decode(pattern << (SINGLE.bits - self.bits))
        value: float = self._struct.unpack(pattern.to_bytes(self.bits // 8, "little"))[0]
        return value

    def encode(self, value: float) -> int:
        if value != value:
            return self.nan
        if self._struct is not None:
            try:
                return int.from_bytes(self._struct.pack(value), "little")
            except OverflowError:
                value *= math.inf
        if math.isinf(value) or not value:
            return self.sign_bit * (math.copysign(1, value) < 0) | self.infinity * bool(value)
        return self.round(*value.as_integer_ratio())

    def decode_all(self, patterns: Lanes) -> Sequence[float]:
        if self.code is None:
            return SINGLE.decode_all([pattern << (SINGLE.bits - self.bits) for pattern in patterns])
        as_patterns, as_numbers = _rows(self, len(patterns))
        return as_numbers.unpack(as_patterns.pack(*patterns))

    def encode_all(self, numbers: Sequence[float]) -> Lanes:
        if self.code is not None and not may_have_nan(numbers):
            as_patterns, as_numbers = _rows(self, len(numbers))
            try:
                return list(as_patterns.unpack(as_numbers.pack(*numbers)))
            except OverflowError:
                pass
        return list(map(self.encode, numbers))

    def round(self, numerator: int, denominator: int = 1) -> int:
        """The pattern nearest to an exact fraction, whose denominator is positive."""
        if not numerator:
            return 0
        sign, size = self.sign_bit * (numerator < 0), abs(numerator)
        exponent = size.bit_length() - denominator.bit_length()
        if size << max(-exponent, 0) < denominator << max(exponent, 0):
            exponent -= 1
        exponent = max(exponent, 1 - self.bias)
        scale = self.fraction_bits - exponent
        divisor = denominator << max(-scale, 0)
        significand, rest = divmod(size << max(scale, 0), divisor)
        significand += 2 * rest + (significand & 1) > divisor
        # The significand's leading one, and any carry out of it, add to the exponent field.
        return sign | min(((exponent + self.bias - 1) << self.fraction_bits) + significand, self.infinity)

    def is_nan(self, pattern: int) -> bool:
        return pattern & ~self.sign_bit > self.infinity


HALF = Format("half", 16, 10, "e")
SINGLE = Format("float", 32, 23, "f")
DOUBLE = Format("double", 64, 52, "d")
BFLOAT = Format("bfloat", 16, 7, None)


def format_of(bits: int) -> Format:
    found = {16: HALF, 32: SINGLE, 64: DOUBLE}.get(bits)
    if found is None:
        raise UnsupportedError(f"{bits}-bit floating point is not modelled")
    return found


@cache
def lifted(format: Format, function: Callable[..., float]) -> Callable[..., int]:
    """A function of Python floats as one of patterns. Rounding twice is harmless for +, -, *, / and square roots."""
    decode, encode = format.decode, format.encode
    return for_waves(
        lambda *patterns: encode(function(*map(decode, patterns))),
        lambda *inputs: format.encode_all(list(map(function, *map(format.decode_all, inputs)))),
    )


def add(format: Format) -> Callable[..., int]:
    return lifted(format, operator.add)


def subtract(format: Format) -> Callable[..., int]:
    return lifted(format, operator.sub)


def multiply(format: Format) -> Callable[..., int]:
    return lifted(format, operator.mul)


@cache
def commuting_functions() -> frozenset[Callable[..., int]]:
    """Their first two inputs may change places."""
    operations = add, multiply, fused_multiply_add
    return frozenset(operation(format_of(bits)) for operation in operations for bits in (16, 32, 64))


def divide(format: Format) -> Callable[..., int]:
    return lifted(format, _divide)


def square_root(format: Format) -> Callable[..., int]:
    return lifted(format, _square_root)


def _divide(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _square_root(value: float) -> float:
    return math.nan if value < 0 else math.sqrt(value)


@cache
def fused_multiply_add(format: Format) -> Callable[..., int]:
    def fused(*patterns: int) -> int:
        first, second, addend = map(format.decode, patterns)
        if not (math.isfinite(first) and math.isfinite(second) and first and second):
            return format.encode(first * second + addend)
        if not math.isfinite(addend):
            return format.encode(addend)
        (a, a_unit), (b, b_unit), (c, c_unit) = (value.as_integer_ratio() for value in (first, second, addend))
        return format.round(a * b * c_unit + c * a_unit * b_unit, a_unit * b_unit * c_unit)

    # A double holds the product of narrower floats exactly. Rounding the sum twice can go wrong only where the first
    # rounding lands halfway between two results. Those lanes, and subnormal ones, are done exactly.
    halfway = 1 << DOUBLE.fraction_bits >> format.fraction_bits + 1
    dropped, least_normal = 2 * halfway - 1, 2.0 ** (1 - format.bias)

    def fused_lanes(*inputs: Lanes) -> Lanes:
        sums = [a * b + c for a, b, c in zip(*map(format.decode_all, inputs), strict=True)]
        results, wide = list(format.encode_all(sums)), DOUBLE.encode_all(sums)
        for lane, total in enumerate(sums):
            if wide[lane] & dropped == halfway or (-least_normal < total < least_normal and total):
                results[lane] = fused(*(lanes[lane] for lanes in inputs))
        return results

    return fused if format is DOUBLE else for_waves(fused, fused_lanes)


@cache
def scale(format: Format, exponent_bits: int) -> Callable[..., int]:
    """ldexp: times two to the power of a signed integer."""

    def scaled(pattern: int, exponent: int) -> int:
        value = format.decode(pattern)
        if not (value and math.isfinite(value)):
            return format.encode(value)
        reach = 4 * format.bias
        exact = Fraction(value) * Fraction(2) ** max(-reach, min(reach, signed(exponent, exponent_bits)))
        return format.round(exact.numerator, exact.denominator)

    def scaled_lanes(patterns: Lanes, exponents: Lanes) -> Lanes:
        """The product is exact in a double."""
        reach = 4 * format.bias
        factors = {each: 2.0 ** max(-reach, min(reach, signed(each, exponent_bits))) for each in set(exponents)}
        pairs = zip(format.decode_all(patterns), exponents, strict=True)
        return format.encode_all([value * factors[exponent] for value, exponent in pairs])

    return scaled if format is DOUBLE else for_waves(scaled, scaled_lanes)


@cache
def exponent_of(format: Format) -> Callable[..., int]:
    """frexp's second result."""
    return lambda pattern: math.frexp(format.decode(pattern))[1]


@cache
def to_integral(format: Format, rounding: Callable[[float], int]) -> Callable[..., int]:
    """`rounding` is `math.floor`, `math.ceil`, `math.trunc`, `round` or the like."""
    return lifted(format, lambda value: math.copysign(rounding(value), value) if math.isfinite(value) else value)


@cache
def convert(source: Format, target: Format) -> Callable[..., int]:
    return lambda pattern: target.encode(source.decode(pattern))


@cache
def from_integer(format: Format, bits: int, is_signed: bool) -> Callable[..., int]:
    return lambda value: format.round(signed(value, bits) if is_signed else value)


@cache
def to_integer(format: Format, bits: int, is_signed: bool) -> Callable[..., int]:
    """Truncates and saturates; a NaN gives zero."""
    lowest, highest = (-(1 << (bits - 1)), ones(bits - 1)) if is_signed else (0, ones(bits))

    def converted(pattern: int) -> int:
        value = format.decode(pattern)
        return 0 if value != value else int(max(lowest, min(highest, value)))

    return converted


def float_literal(constant: TypedFloat) -> tuple[int, int]:
    """The bits of a literal, and their number."""
    pattern = float_pattern(constant.type, constant.literal)
    if pattern is None:
        raise UnsupportedError(f"the constant {constant} is not modelled")
    return pattern, FLOAT_BITS[constant.type]
