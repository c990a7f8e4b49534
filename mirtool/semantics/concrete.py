"""The domain of plain integers. One value holds a whole wave, so an operation costs one Python call, not 64."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import cast

from .value import Binary, Comparison, Value, ones, signed

Lanes = Sequence[int]

_WRAPPING: dict[str, Callable[[int, int], int]] = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_EXACT: dict[str, Callable[[int, int], int]] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ON_NUMBERS: dict[str, Callable[[int, int, int], int]] = {  # also of the width; the results still have to wrap
    "add": lambda left, right, bits: left + right,
    "sub": lambda left, right, bits: left - right,
    "mul": lambda left, right, bits: left * right,
    "and": lambda left, right, bits: left & right,
    "or": lambda left, right, bits: left | right,
    "xor": lambda left, right, bits: left ^ right,
    "shl": lambda value, amount, bits: value << amount if amount < bits else 0,
    "lshr": lambda value, amount, bits: value >> amount if amount < bits else 0,
    "ashr": lambda value, amount, bits: signed(value, bits) >> min(amount, bits),
    "udiv": lambda value, divisor, bits: value // divisor if divisor else -1,
    "urem": lambda value, divisor, bits: value % divisor if divisor else value,
}


_FOR_WAVES: dict[Callable[..., int], Callable[..., Lanes]] = {}


def for_waves(function: Callable[..., int], on_lanes: Callable[..., Lanes]) -> Callable[..., int]:
    """Gives a function for `Value.call` a faster twin, which takes equally long lists and gives unsigned numbers."""
    _FOR_WAVES[function] = on_lanes
    return function


def shortcut(on_lanes: Callable[..., Lanes | None]) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """The same for a function that is said in the algebra, of values as wide as its result, which depends on them all.

    The twin takes the width first, and gives None for numbers that it leaves to the function.
    """

    def decorate(function: Callable[..., Value]) -> Callable[..., Value]:
        @wraps(function)
        def either(first: Value, *others: Value) -> Value:
            if type(first) is Concrete or (others and type(others[0]) is Concrete):
                values = cast("tuple[Concrete, ...]", (first, *others))
                lanes = on_lanes(first.bits, *_spread([value.lanes for value in values]))
                if lanes is not None:
                    return values[0]._result(first.bits, lanes, *others)
            return function(first, *others)

        return either

    return decorate


def _spread(inputs: Sequence[Lanes]) -> list[Lanes]:
    """A single lane stands for the same number in every lane."""
    count = max(map(len, inputs))
    return [lanes if len(lanes) == count else [lanes[0]] * count for lanes in inputs]


def _across(function: Callable[..., int], *inputs: Lanes) -> list[int]:
    return list(map(function, *_spread(inputs)))


def _with_number(operation: Binary, lanes: Lanes, number: int, bits: int) -> Lanes | None:
    """The common operations whose right side is the same in every lane."""
    mask = (1 << bits) - 1
    if operation == "and":
        return [lane & number for lane in lanes]
    if operation in ("add", "sub"):
        step = number if operation == "add" else -number
        return [lane + step & mask for lane in lanes]
    if operation == "shl" and number < bits:
        return [lane << number & mask for lane in lanes]
    if operation == "lshr" and number < bits:
        return [lane >> number for lane in lanes]
    return None


class Concrete(Value):
    """`lanes` has one unsigned number for a scalar, or one for each lane. `poison` has the poison bits, if any.

    `marks` is a set of bits that a result inherits from all that it was computed from, but not from the arm that a
    select left aside. They let a checker follow where a value goes.
    """

    __slots__ = ("bits", "lanes", "marks", "poison")

    def __init__(self, bits: int, lanes: Lanes, poison: Lanes | None = None, marks: int = 0) -> None:
        self.bits = bits
        self.lanes = lanes
        self.marks = marks
        self.poison = poison if poison is not None and any(poison) else None

    @classmethod
    def of(cls, value: int, bits: int) -> Concrete:
        return Scalar(bits, value & (1 << bits) - 1)

    def __repr__(self) -> str:
        return f"Concrete({self.bits}, {self.numbers()})"

    def lane(self, index: int) -> int:
        return self.lanes[index if len(self.lanes) > 1 else 0]

    def poison_bits(self, index: int) -> int:
        return 0 if self.poison is None else self.poison[index if len(self.poison) > 1 else 0]

    def numbers(self, lane_count: int = 1) -> list[int | None]:
        """Each lane's number, or None where any bit is poison."""
        count = max(lane_count, len(self.lanes), len(self.poison or ()))
        return [None if self.poison_bits(index) else self.lane(index) for index in range(count)]

    def _result(self, bits: int, lanes: Lanes, *others: Value) -> Concrete:
        marks, sources = self.marks, [self.poison] if self.poison else []
        value: Concrete
        for value in others:  # type: ignore[assignment]
            marks |= value.marks
            if value.poison:
                sources.append(value.poison)
        poison = _across(lambda *each: ones(bits) * any(each), *sources) if sources else None
        return concrete(bits, lanes, poison, marks)

    def marked(self, marks: int) -> Concrete:
        return Concrete(self.bits, self.lanes, self.poison, self.marks | marks) if marks & ~self.marks else self

    def constant(self, value: int, bits: int | None = None) -> Concrete:
        return Concrete.of(value, self.bits if bits is None else bits)

    def binary(self, operation: Binary, other: Value) -> Concrete:
        left, right, bits, mask = self.lanes, cast(Concrete, other).lanes, self.bits, ones(self.bits)
        lanes = _with_number(operation, left, right[0], bits) if len(right) == 1 else None
        if lanes is not None:
            return self._result(bits, lanes, other)
        if operation in _EXACT:
            lanes = _across(_EXACT[operation], left, right)
        elif operation in _WRAPPING:
            lanes = [lane & mask for lane in _across(_WRAPPING[operation], left, right)]
        else:
            lanes = [lane & mask for lane in _across(_ON_NUMBERS[operation], left, right, (bits,))]
        return self._result(bits, lanes, other)

    def compare(self, comparison: Comparison, other: Value) -> Concrete:
        left, right = self.lanes, cast(Concrete, other).lanes
        if comparison == "slt":
            sign = 1 << (self.bits - 1)
            left, right = [lane ^ sign for lane in left], [lane ^ sign for lane in right]
        pairs = zip(*_spread((left, right)), strict=True)
        if comparison == "eq":
            return self._result(1, [1 if own == given else 0 for own, given in pairs], other)
        return self._result(1, [1 if own < given else 0 for own, given in pairs], other)

    def choose(self, if_set: Value, if_clear: Value) -> Value:
        first, second = cast(Concrete, if_set), cast(Concrete, if_clear)
        if all(self.lanes) or not any(self.lanes):
            chosen = first if self.lanes[0] else second
        else:
            poison = None
            if first.poison or second.poison:
                poison = _across(_pick, self.lanes, first.poison or (0,), second.poison or (0,))
            arms = zip(*_spread((self.lanes, first.lanes, second.lanes)), strict=True)
            lanes = [set_lane if flag else clear_lane for flag, set_lane, clear_lane in arms]
            chosen = Concrete(first.bits, lanes, poison, first.marks | second.marks)
        chosen = chosen.marked(self.marks)
        return chosen.poison_if(self.is_poison()) if self.poison else chosen

    def extract(self, low: int, bits: int) -> Concrete:
        assert low >= 0 and bits > 0 and low + bits <= self.bits, f"bits {low} to {low + bits} of {self.bits}"
        if bits == self.bits:
            return self
        mask = ones(bits)
        poison = self.poison and [lane >> low & mask for lane in self.poison]
        if not low:
            lanes = [lane & mask for lane in self.lanes]
        elif low + bits == self.bits:
            lanes = [lane >> low for lane in self.lanes]
        else:
            lanes = [lane >> low & mask for lane in self.lanes]
        return concrete(bits, lanes, poison, self.marks)

    def concat(self, high: Value) -> Concrete:
        above, shift = cast(Concrete, high), self.bits

        def side_by_side(low_lanes: Lanes, high_lanes: Lanes) -> Lanes:
            return _across(operator.or_, low_lanes, [lane << shift for lane in high_lanes])

        poison = side_by_side(self.poison or (0,), above.poison or (0,)) if self.poison or above.poison else None
        return concrete(shift + above.bits, side_by_side(self.lanes, above.lanes), poison, self.marks | above.marks)

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Concrete:
        inputs = _spread([self.lanes, *[cast(Concrete, other).lanes for other in others]])
        if on_lanes := _FOR_WAVES.get(function):
            return self._result(bits, on_lanes(*inputs), *others)
        mask = ones(bits)
        return self._result(bits, [lane & mask for lane in map(function, *inputs)], *others)

    def poison_if(self, condition: Value) -> Concrete:
        flag, mask = cast(Concrete, condition), ones(self.bits)
        if not (flag.poison or any(flag.lanes)):
            return self
        inputs = self.poison or (0,), flag.lanes, flag.poison or (0,)
        poison = _across(lambda own, *flags: mask if any(flags) else own, *inputs)
        return Concrete(self.bits, self.lanes, poison, self.marks | flag.marks)

    def is_poison(self) -> Concrete:
        return concrete(1, [int(lane != 0) for lane in self.poison or (0,)], None, self.marks if self.poison else 0)

    def freeze(self, replacement: Value) -> Concrete:
        if self.poison is None:
            return self
        inputs = self.lanes, cast(Concrete, replacement).lanes, self.poison
        lanes = _across(lambda own, other, poison: own & ~poison | other & poison, *inputs)
        return concrete(self.bits, lanes, None, self.marks)

    # Python's integers do these faster than their expansions.

    def zext(self, bits: int) -> Concrete:
        assert bits >= self.bits
        return self if bits == self.bits else self._result(bits, self.lanes)

    def sext(self, bits: int) -> Concrete:
        assert bits >= self.bits
        return self if bits == self.bits else self.call(lambda lane: signed(lane, self.bits), bits)

    def popcount(self) -> Concrete:
        return self.call(int.bit_count, self.bits)

    def clz(self) -> Concrete:
        return self.call(lambda lane: self.bits - lane.bit_length(), self.bits)

    def ctz(self) -> Concrete:
        return self.call(lambda lane: (lane & -lane).bit_length() - 1 if lane else self.bits, self.bits)

    def reverse(self, unit: int = 1) -> Value:
        if unit > 1:
            return super().reverse(unit)
        return self.call(lambda lane: int(f"{lane:0{self.bits}b}"[::-1], 2), self.bits)


class Scalar(Concrete):
    """One number with no poison and no marks: nearly every value of a CPU. The base deals with all others."""

    __slots__ = ("number",)
    marks = 0
    poison = None

    def __init__(self, bits: int, number: int) -> None:
        self.bits = bits
        self.number = number

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return Scalar, (self.bits, self.number)

    @property
    def lanes(self) -> Lanes:  # type: ignore[override]
        return [self.number]

    def lane(self, index: int) -> int:
        return self.number

    def constant(self, value: int, bits: int | None = None) -> Concrete:
        bits = self.bits if bits is None else bits
        return Scalar(bits, value & (1 << bits) - 1)

    def __add__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, (self.number + other) & (1 << bits) - 1)
        return super().__add__(other)

    def __sub__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, (self.number - other) & (1 << bits) - 1)
        return super().__sub__(other)

    def __mul__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, (self.number * other) & (1 << bits) - 1)
        return super().__mul__(other)

    def __and__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, self.number & other)
        return super().__and__(other)

    def __or__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, (self.number | other) & (1 << bits) - 1)
        return super().__or__(other)

    def __xor__(self, other: Value | int) -> Value:
        bits = self.bits
        if type(other) is Scalar and other.bits == bits:
            other = other.number
        if type(other) is int:
            return Scalar(bits, (self.number ^ other) & (1 << bits) - 1)
        return super().__xor__(other)

    def __invert__(self) -> Value:
        return Scalar(self.bits, self.number ^ (1 << self.bits) - 1)

    def binary(self, operation: Binary, other: Value) -> Concrete:
        if type(other) is not Scalar:
            return super().binary(operation, other)
        return Scalar(self.bits, _ON_NUMBERS[operation](self.number, other.number, self.bits) & (1 << self.bits) - 1)

    def compare(self, comparison: Comparison, other: Value) -> Concrete:
        if type(other) is not Scalar:
            return super().compare(comparison, other)
        if comparison == "eq":
            return _BITS[self.number == other.number]
        sign = 1 << self.bits - 1 if comparison == "slt" else 0
        return _BITS[self.number ^ sign < other.number ^ sign]

    def eq(self, other: Value | int) -> Value:
        if type(other) is int:
            return _BITS[self.number == other & (1 << self.bits) - 1]
        return self.compare("eq", self._like(other))

    def ult(self, other: Value | int) -> Value:
        if type(other) is Scalar and other.bits == self.bits:
            return _BITS[self.number < other.number]
        return super().ult(other)

    def shl(self, amount: Value | int) -> Value:
        steps = amount.number if type(amount) is Scalar else amount
        if type(steps) is int and 0 <= steps < self.bits:
            return Scalar(self.bits, self.number << steps & (1 << self.bits) - 1)
        return super().shl(amount)

    def lshr(self, amount: Value | int) -> Value:
        steps = amount.number if type(amount) is Scalar else amount
        if type(steps) is int and 0 <= steps < self.bits:
            return Scalar(self.bits, self.number >> steps)
        return super().lshr(amount)

    def popcount(self) -> Concrete:
        return Scalar(self.bits, self.number.bit_count())

    def trunc(self, bits: int) -> Value:
        assert 0 < bits <= self.bits, f"{bits} bits of {self.bits}"
        return self if bits == self.bits else Scalar(bits, self.number & (1 << bits) - 1)

    def choose(self, if_set: Value, if_clear: Value) -> Value:
        return if_set if self.number else if_clear

    def extract(self, low: int, bits: int) -> Concrete:
        assert low >= 0 and bits > 0 and low + bits <= self.bits, f"bits {low} to {low + bits} of {self.bits}"
        return self if bits == self.bits else Scalar(bits, self.number >> low & (1 << bits) - 1)

    def bit(self, position: int) -> Value:
        assert position < self.bits
        return _BITS[self.number >> position & 1]

    def sign(self) -> Value:
        return _BITS[self.number >> self.bits - 1]

    def concat(self, high: Value) -> Concrete:
        if type(high) is not Scalar:
            return super().concat(high)
        return Scalar(self.bits + high.bits, self.number | high.number << self.bits)

    def insert(self, low: int, part: Value) -> Value:
        if type(part) is not Scalar or low + part.bits > self.bits:
            return super().insert(low, part)
        return Scalar(self.bits, self.number & ~((1 << part.bits) - 1 << low) | part.number << low)

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Concrete:
        numbers = [other.number for other in others if type(other) is Scalar]
        if len(numbers) < len(others):
            return super().call(function, bits, *others)
        return Scalar(bits, function(self.number, *numbers) & (1 << bits) - 1)

    def poison_if(self, condition: Value) -> Concrete:
        return self if type(condition) is Scalar and not condition.number else super().poison_if(condition)

    def is_poison(self) -> Concrete:
        return _BITS[0]

    def zext(self, bits: int) -> Concrete:
        assert bits >= self.bits
        return self if bits == self.bits else Scalar(bits, self.number)

    def sext(self, bits: int) -> Concrete:
        number, own = self.number, self.bits
        assert bits >= own
        return Scalar(bits, number | (1 << bits) - (1 << own) if number >> own - 1 else number)


_BITS = Scalar(1, 0), Scalar(1, 1)


def concrete(bits: int, lanes: Lanes, poison: Lanes | None = None, marks: int = 0) -> Concrete:
    """A `Scalar` where one will do."""
    if len(lanes) == 1 and not marks and not (poison and any(poison)):
        return Scalar(bits, lanes[0])
    return Concrete(bits, lanes, poison, marks)


def _pick(condition: int, if_set: int, if_clear: int) -> int:
    return if_set if condition else if_clear
