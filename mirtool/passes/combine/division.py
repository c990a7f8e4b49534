"""Multiplication, division and remainder by constants. The elements of a constant vector may differ.

A multiplier stands in for a division.
Let m = floor(2^p / d) + 1 and e = m * d - 2^p. Then n * m / 2^p exceeds n / d by n * e / (d * 2^p). While n * e < 2^p
that is less than 1 / d, too little to reach the next integer, so both have the same floor.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mirtool.ir import Vector
from mirtool.semantics.value import signed
from mirtool.transform.combiner import Combiner
from mirtool.transform.powers_of_two import is_power_of_two, trailing_zeros
from mirtool.transform.rewrite import rule


class Reciprocal(NamedTuple):
    """n / d = (n * multiplier) >> (width + shift)"""

    multiplier: int
    shift: int


def reciprocal_at(divisor: int, width: int, shift: int) -> Reciprocal:
    return Reciprocal((1 << width + shift) // divisor + 1, shift)


def shortest_reciprocal(divisor: int, width: int, largest: int) -> Reciprocal:
    """For dividends up to `largest`. The multiplier can need one bit more than they do.

    Since it errs upwards, a negative dividend down to `-largest` gives one less than the quotient rounded to zero.
    """
    shift = 0
    while True:
        found = reciprocal_at(divisor, width, shift)
        scale = 1 << width + shift
        if (found.multiplier * divisor - scale) * largest < scale:
            return found
        shift += 1


def _each(at: Combiner, opcode: str, value: str, constants: Iterable[int], flags: Iterable[str] = ()) -> str:
    """An operation with a constant for each element. One that would change nothing is left out."""
    elements = list(constants)
    neutral = {"G_MUL": 1, "G_SHL": 0, "G_LSHR": 0, "G_ASHR": 0}.get(opcode)
    if all(element == neutral for element in elements):
        return value
    if not isinstance(at.type, Vector) or len(set(elements)) == 1:
        return at.emit(opcode, value, elements[0], flags=flags)
    scalars = [at.make_constant(element, at.type.element) for element in elements]
    return at.emit(opcode, value, at.merge(scalars, at.type), flags=flags)


def _powers_of_two(at: Combiner, register: str) -> list[int] | None:
    """The exponents."""
    values = at.constants(register)
    return list(map(trailing_zeros, values)) if values and all(map(is_power_of_two, values)) else None


def _divisors(at: Combiner, register: str) -> list[int] | None:
    """Signed for a signed operation. A division by zero is left alone."""
    values = at.constants(register)
    if not values or 0 in values or at.width == 1:
        return None
    return [signed(value, at.width) for value in values] if at.opcode in ("G_SDIV", "G_SREM") else values


def _wants_small_code(at: Combiner) -> bool:
    return "minsize" in at.function.ir.attributes


@rule("G_MUL")
def multiply_by_shift(at: Combiner, value: str, factor: str) -> str | None:
    """x * 2^k = x << k"""
    if (amounts := _powers_of_two(at, factor)) is None:
        return None
    kept = ("nuw",) if at.width - 1 in amounts else ("nuw", "nsw")  # as a signed factor, the top bit is negative
    return _each(at, "G_SHL", value, amounts, [flag for flag in at.flags if flag in kept])


@rule("G_UMULH")
def high_multiply_by_shift(at: Combiner, value: str, factor: str) -> str | None:
    """umulh x, 2^k = x >> (width - k), for k > 0"""
    if (amounts := _powers_of_two(at, factor)) is None or 0 in amounts:
        return None
    return _each(at, "G_LSHR", value, [at.width - amount for amount in amounts])


@rule("G_UDIV", "G_UREM")
def unsigned_power_of_two(at: Combiner, value: str, divisor: str) -> str | None:
    """x / 2^k = x >> k; x % 2^k = x & (2^k - 1)"""
    if (amounts := _powers_of_two(at, divisor)) is None:
        return None
    if at.opcode == "G_UREM":
        return _each(at, "G_AND", value, [(1 << amount) - 1 for amount in amounts])
    return _each(at, "G_LSHR", value, amounts, at.flags)


@rule("G_UDIV", "G_UREM")
def shifted_divisor(at: Combiner, value: str, divisor: str) -> str | None:
    """x / (1 << y) = x >> y; x % (2^k << y) = x & ((2^k << y) - 1)"""
    shift = at.match(divisor, "G_SHL")
    if not shift or (amounts := _powers_of_two(at, shift[0])) is None:
        return None
    if at.opcode == "G_UREM":
        return at.emit("G_AND", value, at.emit("G_ADD", divisor, -1))
    return None if any(amounts) else at.emit("G_LSHR", value, shift[1], flags=at.flags)


@rule("G_UDIV", "G_SDIV")
def exact_division(at: Combiner, value: str, divisor: str) -> str | None:
    """exact x / (odd * 2^k) = (x >> k) * the inverse of odd"""
    if "exact" not in at.flags or (divisors := _divisors(at, divisor)) is None:
        return None
    amounts = list(map(trailing_zeros, divisors))
    inverses = [pow(each >> amount, -1, 1 << at.width) for each, amount in zip(divisors, amounts, strict=True)]
    if _wants_small_code(at) and set(inverses) != {1}:
        return None
    shifted = _each(at, "G_ASHR" if at.opcode == "G_SDIV" else "G_LSHR", value, amounts, ["exact"])
    return _each(at, "G_MUL", shifted, inverses)


@rule("G_SDIV", "G_SREM")
def non_negative_division(at: Combiner, value: str, divisor: str) -> str | None:
    """x / C and x % C are unsigned if neither x nor C is negative"""
    divisors = _divisors(at, divisor)
    if divisors is None or min(divisors) < 0 or at.bits(value).possible >> at.width - 1:
        return None
    return at.emit("G_UDIV" if at.opcode == "G_SDIV" else "G_UREM", value, divisor, flags=at.flags)


@rule("G_SDIV", "G_SREM")
def signed_power_of_two(at: Combiner, value: str, divisor: str) -> str | int | None:
    """x / 2^k = (x + (2^k - 1 if x < 0)) >> k"""
    divisors = _divisors(at, divisor)
    if divisors is None or len(set(divisors)) != 1 or not is_power_of_two(abs(divisors[0])):
        return None
    amount, rounded = trailing_zeros(divisors[0]), value
    if amount:
        if _wants_small_code(at):
            return None
        sign = at.emit("G_ASHR", value, at.width - 1) if amount > 1 else value
        rounded = at.emit("G_ADD", value, at.emit("G_LSHR", sign, at.width - amount))
    if at.opcode == "G_SREM":
        return at.emit("G_SUB", value, at.emit("G_AND", rounded, -1 << amount)) if amount else 0
    quotient = _each(at, "G_ASHR", rounded, [amount])
    return at.emit("G_SUB", 0, quotient) if divisors[0] < 0 else quotient


@rule("G_UDIV")
def huge_divisor(at: Combiner, value: str, divisor: str) -> str | None:
    """x / C = (x >= C), if C has its top bit set"""
    known = at.constant(divisor)
    if known is None or not known >> at.width - 1:
        return None
    return at.resize(at.compare("uge", value, divisor), at.width, "G_ZEXT")


@rule("G_UDIV", "G_UREM", "G_SDIV", "G_SREM")
def divide_by_multiplying(at: Combiner, value: str, divisor: str) -> str | None:
    """x / C = the high half of x * 2^p / C; x % C = x - x / C * C"""
    divisors, is_signed = _divisors(at, divisor), at.opcode in ("G_SDIV", "G_SREM")
    if divisors is None or _wants_small_code(at) or not at.costs.multiplies_high(at.type, is_signed):
        return None
    divide = _signed_quotient if is_signed else _unsigned_quotient
    quotient = divide(at, value, divisors)
    return quotient if at.opcode.endswith("DIV") else at.emit("G_SUB", value, at.emit("G_MUL", quotient, divisor))


def _unsigned_quotient(at: Combiner, value: str, divisors: list[int]) -> str:
    width, largest = at.width, at.bits(value).possible
    # Dividing out the even part first leaves a shorter dividend, and so a shorter multiplier.
    for early in ([0] * len(divisors), list(map(trailing_zeros, divisors))):
        found = [shortest_reciprocal(d >> k, width, largest >> k) for d, k in zip(divisors, early, strict=True)]
        if all(each.multiplier <= at.all_ones for each in found):
            high = _each(at, "G_UMULH", _each(at, "G_LSHR", value, early), [each.multiplier for each in found])
            return _each(at, "G_LSHR", high, [each.shift for each in found])
    # The multiplier's extra bit adds x to the high half h. That sum could overflow, but h + (x - h) / 2 cannot.
    found = [reciprocal_at(each, width, (each - 1).bit_length()) for each in divisors]
    high = _each(at, "G_UMULH", value, [each.multiplier & at.all_ones for each in found])
    half = _each(at, "G_LSHR", at.emit("G_SUB", value, high), [min(each.shift, 1) for each in found])
    return _each(at, "G_LSHR", at.emit("G_ADD", half, high), [max(each.shift - 1, 0) for each in found])


def _signed_quotient(at: Combiner, value: str, divisors: list[int]) -> str:
    width, largest = at.width, 1 << at.width - at.sign_bits(value)
    found = [shortest_reciprocal(abs(each), width, largest) for each in divisors]
    is_long = any(each.multiplier >> width - 1 for each in found)
    if is_long:  # every multiplier is then read as 2^width too small, which adding x makes up for
        found = [reciprocal_at(abs(each), width, max((abs(each) - 1).bit_length() - 1, 0)) for each in divisors]
    high = _each(at, "G_SMULH", value, [each.multiplier & at.all_ones for each in found])
    floor = _each(at, "G_ASHR", at.emit("G_ADD", high, value) if is_long else high, [each.shift for each in found])
    if max(divisors) < 0:
        return at.emit("G_SUB", at.emit("G_ASHR", value, width - 1), floor)
    quotient = at.emit("G_ADD", floor, at.emit("G_LSHR", value, width - 1))
    return _each(at, "G_MUL", quotient, [-1 if each < 0 else 1 for each in divisors])
