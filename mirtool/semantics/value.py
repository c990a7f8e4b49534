"""The bit-vector algebra in which every opcode's meaning is written once.

A domain subclasses `Value`: integers for running and folding, solver terms for proofs. It supplies the abstract
methods, and may sharpen the others, whose defaults are expansions.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NoReturn

Binary = Literal["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "udiv", "urem"]
Comparison = Literal["eq", "ult", "slt"]


def ones(bits: int) -> int:
    return (1 << bits) - 1


def signed(value: int, bits: int) -> int:
    """The two's-complement reading of an unsigned value."""
    return value - (value >> (bits - 1) << bits)


class Value(ABC):
    """`bits` bits, any of which may be poison. On a GPU a value may differ from lane to lane.

    Both sides of an operation have one width, and a Python integer stands for a constant of that width. Every
    operation is total: a shift by the width or more shifts everything out, x / 0 is all ones, and x % 0 is x.
    `extract`, `concat` and the arms of `select` carry poison bit by bit; all else spreads it over the whole result.
    """

    __slots__ = ()
    bits: int

    @abstractmethod
    def constant(self, value: int, bits: int | None = None) -> Value:
        """A constant of this domain, by default as wide as this value. It wraps."""

    @abstractmethod
    def binary(self, operation: Binary, other: Value) -> Value: ...

    @abstractmethod
    def compare(self, comparison: Comparison, other: Value) -> Value:
        """One bit."""

    @abstractmethod
    def choose(self, if_set: Value, if_clear: Value) -> Value:
        """`select`, for arms that are values."""

    @abstractmethod
    def extract(self, low: int, bits: int) -> Value: ...

    @abstractmethod
    def concat(self, high: Value) -> Value:
        """This value in the low bits, and `high` above it."""

    @abstractmethod
    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Value:
        """`function(self, *others)` on unsigned integers, for what the algebra cannot say, such as floating point.

        Other domains take it as an unknown function that they know by identity, so make each function only once.
        """

    @abstractmethod
    def poison_if(self, condition: Value) -> Value:
        """All poison where the one-bit condition is set or poison."""

    @abstractmethod
    def is_poison(self) -> Value:
        """One bit, itself never poison: whether any bit is."""

    @abstractmethod
    def freeze(self, replacement: Value) -> Value:
        """This value, with the bits of `replacement` where it is poison."""

    def __bool__(self) -> NoReturn:
        raise TypeError("a value has no truth in Python: use `select`")

    def _like(self, other: Value | int) -> Value:
        if isinstance(other, int):
            return self.constant(other)
        assert other.bits == self.bits, f"{self.bits} bits meet {other.bits}"
        return other

    # Arithmetic and logic

    def __add__(self, other: Value | int) -> Value:
        return self.binary("add", self._like(other))

    def __sub__(self, other: Value | int) -> Value:
        return self.binary("sub", self._like(other))

    def __rsub__(self, other: int) -> Value:
        return self.constant(other) - self

    def __mul__(self, other: Value | int) -> Value:
        return self.binary("mul", self._like(other))

    def __and__(self, other: Value | int) -> Value:
        return self.binary("and", self._like(other))

    def __or__(self, other: Value | int) -> Value:
        return self.binary("or", self._like(other))

    def __xor__(self, other: Value | int) -> Value:
        return self.binary("xor", self._like(other))

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return 0 - self

    def shl(self, amount: Value | int) -> Value:
        return self.binary("shl", self._amount(amount))

    def lshr(self, amount: Value | int) -> Value:
        return self.binary("lshr", self._amount(amount))

    def ashr(self, amount: Value | int) -> Value:
        return self.binary("ashr", self._amount(amount))

    def _amount(self, amount: Value | int) -> Value:
        """A shift's amount is unsigned and may have any width."""
        if isinstance(amount, int):
            return self.constant(min(amount, self.bits))
        return (amount.umin(self.bits) if amount.bits > self.bits else amount).resize(self.bits)

    def udiv(self, other: Value | int) -> Value:
        return self.binary("udiv", self._like(other))

    def urem(self, other: Value | int) -> Value:
        return self.binary("urem", self._like(other))

    def sdiv(self, other: Value | int) -> Value:
        other = self._like(other)
        quotient = self.abs().udiv(other.abs())
        return (self.sign() ^ other.sign()).select(-quotient, quotient)

    def srem(self, other: Value | int) -> Value:
        remainder = self.abs().urem(self._like(other).abs())
        return self.sign().select(-remainder, remainder)

    def mul_high(self, other: Value | int, is_signed: bool) -> Value:
        wide = 2 * self.bits
        return (self.extend(wide, is_signed) * self._like(other).extend(wide, is_signed)).extract(self.bits, self.bits)

    # Comparisons give one bit

    def eq(self, other: Value | int) -> Value:
        return self.compare("eq", self._like(other))

    def ne(self, other: Value | int) -> Value:
        return ~self.eq(other)

    def ult(self, other: Value | int) -> Value:
        return self.compare("ult", self._like(other))

    def ugt(self, other: Value | int) -> Value:
        return self._like(other).ult(self)

    def ule(self, other: Value | int) -> Value:
        return ~self.ugt(other)

    def uge(self, other: Value | int) -> Value:
        return ~self.ult(other)

    def slt(self, other: Value | int) -> Value:
        return self.compare("slt", self._like(other))

    def sgt(self, other: Value | int) -> Value:
        return self._like(other).slt(self)

    def sle(self, other: Value | int) -> Value:
        return ~self.sgt(other)

    def sge(self, other: Value | int) -> Value:
        return ~self.slt(other)

    def select(self, if_set: Value | int, if_clear: Value | int) -> Value:
        """Of a one-bit value. At least one arm must be a value, which gives the width."""
        assert self.bits == 1
        model = if_clear if isinstance(if_set, int) else if_set
        assert isinstance(model, Value)
        return self.choose(model._like(if_set), model._like(if_clear))

    def umin(self, other: Value | int) -> Value:
        return self.ult(other).select(self, other)

    def umax(self, other: Value | int) -> Value:
        return self.ugt(other).select(self, other)

    def smin(self, other: Value | int) -> Value:
        return self.slt(other).select(self, other)

    def smax(self, other: Value | int) -> Value:
        return self.sgt(other).select(self, other)

    def abs(self) -> Value:
        return self.sign().select(-self, self)

    # Widths and parts

    def bit(self, position: int) -> Value:
        return self.extract(position, 1)

    def sign(self) -> Value:
        return self.bit(self.bits - 1)

    def trunc(self, bits: int) -> Value:
        return self.extract(0, bits)

    def zext(self, bits: int) -> Value:
        if bits == self.bits:
            return self
        return self.concat(self.constant(0, bits - self.bits)).poison_if(self.is_poison())

    def sext(self, bits: int) -> Value:
        if bits == self.bits:
            return self
        return self.concat(self.sign().select(self.constant(-1, bits - self.bits), 0))

    def extend(self, bits: int, is_signed: bool) -> Value:
        return self.sext(bits) if is_signed else self.zext(bits)

    def resize(self, bits: int, is_signed: bool = False) -> Value:
        """Truncate or extend."""
        return self.trunc(bits) if bits < self.bits else self.extend(bits, is_signed)

    def insert(self, low: int, part: Value) -> Value:
        above = low + part.bits
        result = self.trunc(low).concat(part) if low else part
        return result.concat(self.extract(above, self.bits - above)) if above < self.bits else result

    def split(self, bits: int) -> list[Value]:
        """Equal parts, lowest first."""
        return [self.extract(low, bits) for low in range(0, self.bits, bits)]

    # Rotations and counts

    def rotl(self, amount: Value | int) -> Value:
        """The amount counts modulo the width."""
        if isinstance(amount, int):
            amount = self.constant(amount % self.bits)
        steps = amount.zext(max(amount.bits, self.bits)).urem(self.bits).resize(self.bits)
        return self.shl(steps) | self.lshr(self.bits - steps)

    def reverse(self, unit: int = 1) -> Value:
        """The bits, or groups of `unit` bits, in the opposite order."""
        return join(self.split(unit)[::-1])

    def popcount(self) -> Value:
        return reduce(Value.__add__, (bit.zext(self.bits) for bit in self.split(1)))

    def clz(self) -> Value:
        """Leading zeros; the width for zero."""
        return self.reverse().ctz()

    def ctz(self) -> Value:
        """Trailing zeros; the width for zero."""
        count = self.constant(self.bits)
        for position in reversed(range(self.bits)):
            count = self.bit(position).select(position, count)
        return count


def join(parts: Sequence[Value]) -> Value:
    """The parts side by side, lowest first."""
    return reduce(lambda low, high: low.concat(high), parts)
