"""Partly known values: the transfer function of each operation of the algebra."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from operator import itemgetter
from typing import NamedTuple, cast

from mirtool.semantics.value import Binary, Comparison, Value, ones, signed


class Ref(NamedTuple):
    """A bit of a register."""

    register: str
    position: int


Bit = int | Ref

Source = str | int  # a register, or the number of a bit that has no register yet
Links = dict[tuple[Source, int], int]
"""For (source, distance), the mask of the bits `i` that equal the source's bit `i + distance`. Never changed."""

_NO_LINKS: Links = {}
_unnamed = count()


def positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _trailing_ones(mask: int) -> int:
    return (~mask & (mask + 1)).bit_length() - 1


def _within(links: Links, mask: int) -> Links:
    return {key: kept for key, bits in links.items() if (kept := bits & mask)} if mask else _NO_LINKS


def _united(first: Links, second: Links) -> Links:
    if not (first and second):
        return first or second
    return first | {key: mask | first.get(key, 0) for key, mask in second.items()}


class Bits(Value):
    """Each bit is in `zeros`, in `ones`, in one of the `links`, or unknown. Poison counts as any value one likes."""

    __slots__ = ("bits", "links", "ones", "zeros")

    def __init__(self, bits: int, zeros: int = 0, ones: int = 0, links: Links = _NO_LINKS) -> None:
        self.bits = bits
        self.zeros = zeros
        self.ones = ones
        self.links = links

    @staticmethod
    def of(value: int, bits: int) -> Bits:
        mask = (1 << bits) - 1
        return Bits(bits, ~value & mask, value & mask)

    @staticmethod
    def at_most(limit: int, bits: int) -> Bits:
        return Bits(bits, ones(bits) & ~ones(limit.bit_length()))

    @property
    def possible(self) -> int:
        """The bits that may be set, and so the greatest value."""
        return (1 << self.bits) - 1 ^ self.zeros

    @property
    def value(self) -> int | None:
        return self.ones if self.zeros | self.ones == (1 << self.bits) - 1 else None

    @property
    def is_blank(self) -> bool:
        """Whether no bit is constant, and none repeats the sign."""
        return not (self.zeros or self.ones) and self.sign_bits() == 1

    def says_the_same(self, other: Bits) -> bool:
        return self.zeros == other.zeros and self.ones == other.ones and self.links == other.links

    # Links

    def _origin(self, position: int) -> tuple[Source, int] | None:
        for (source, distance), mask in self.links.items():
            if mask >> position & 1:
                return source, position + distance
        return None

    def _spread(self, position: int, mask: int) -> Links:
        """Links that put a bit that is not constant in every place of the mask."""
        source, origin = self._origin(position) or (next(_unnamed), 0)
        return {(source, origin - place): 1 << place for place in positions(mask)}

    def _equal_bits(self, other: Bits) -> int:
        equal = self.zeros & other.zeros | self.ones & other.ones
        for key, mask in self.links.items():
            equal |= mask & other.links.get(key, 0)
        return equal

    def keeping(self, mask: int) -> Bits:
        """Only what is known of some bits."""
        return Bits(self.bits, self.zeros & mask, self.ones & mask, _within(self.links, mask))

    def referring_to(self, allowed: Callable[[str], bool]) -> Bits:
        """Without the links to other registers."""
        links = {key: mask for key, mask in self.links.items() if isinstance(key[0], int) or allowed(key[0])}
        if len(links) == len(self.links):
            return self
        return Bits(self.bits, self.zeros, self.ones, links).with_sign_bits(self.sign_bits())

    def held_in(self, register: str) -> Bits:
        """Every bit that is neither constant nor another register's becomes a bit of this one."""
        links: Links = {}
        homes: dict[Source, int] = {}
        rest = ones(self.bits) ^ (self.zeros | self.ones)
        if not self.links:
            return Bits(self.bits, self.zeros, self.ones, {(register, 0): rest}) if rest else self
        for (source, distance), mask in sorted(self.links.items(), key=itemgetter(1)):
            if isinstance(source, int):
                place = mask.bit_length() - 1  # an unnamed source has one bit, so the mask has one too
                source, distance = register, homes.setdefault(source, place) - place
            links[source, distance] = links.get((source, distance), 0) | mask
            rest &= ~mask
        if rest:
            links[register, 0] = links.get((register, 0), 0) | rest
        return Bits(self.bits, self.zeros, self.ones, links)

    def cell(self) -> tuple[Bit, ...]:
        """Of a value that is held in a register."""
        cell: list[Bit] = [self.ones >> place & 1 for place in range(self.bits)]
        for (source, distance), mask in self.links.items():
            for place in positions(mask):
                cell[place] = Ref(cast(str, source), place + distance)
        return tuple(cell)

    def sign_bits(self) -> int:
        """How many of the top bits are equal."""
        top = self.bits - 1
        if (self.zeros | self.ones) >> top:
            return self.bits - (ones(self.bits) ^ max(self.zeros, self.ones)).bit_length()
        origin = self._origin(top) if len(self.links) > 1 else None
        place = top - 1
        while origin and place >= 0 and self.links.get((origin[0], origin[1] - place), 0) >> place & 1:
            place -= 1
        return top - place

    def with_sign_bits(self, run: int) -> Bits:
        """With the knowledge that the top `run` bits are equal."""
        if run <= 1 or run <= self.sign_bits():
            return self
        low = max(self.bits - run, 0)
        below, top = self.keeping(ones(low)), ones(self.bits) ^ ones(low)
        if self.zeros & top:
            return Bits(self.bits, below.zeros | top, below.ones, below.links)
        if self.ones & top:
            return Bits(self.bits, below.zeros, below.ones | top, below.links)
        return Bits(self.bits, below.zeros, below.ones, _united(below.links, self._spread(low, top)))

    def _shared_sign_bits(self, other: Bits) -> int:
        run = self.sign_bits()
        return run if run == 1 else min(run, other.sign_bits())

    def meet(self, other: Bits) -> Bits:
        """What holds for both."""
        return self.keeping(self._equal_bits(other)).with_sign_bits(self._shared_sign_bits(other))

    # The algebra

    def constant(self, value: int, bits: int | None = None) -> Bits:
        return Bits.of(value, self.bits if bits is None else bits)

    def binary(self, operation: Binary, other: Value) -> Bits:
        return _BINARY[operation](self, cast(Bits, other))

    def compare(self, comparison: Comparison, other: Value) -> Bits:
        left, right = self, cast(Bits, other)
        differing = ones(self.bits) ^ left._equal_bits(right)
        if not differing:
            return Bits.of(comparison == "eq", 1)
        if comparison == "eq":
            if left.zeros & right.ones or left.ones & right.zeros:
                return Bits.of(0, 1)
            is_one_bit_test = differing.bit_count() == 1 and differing & right.ones
            return left.extract(differing.bit_length() - 1, 1) if is_one_bit_test else Bits(1)
        if comparison == "slt" and right.value == 0:
            return left.extract(self.bits - 1, 1)
        (least, most), (other_least, other_most) = left._range(comparison == "slt"), right._range(comparison == "slt")
        return Bits(1, int(least >= other_most), int(most < other_least))

    def _range(self, is_signed: bool) -> tuple[int, int]:
        if not is_signed:
            return self.ones, self.possible
        sign, limit = 1 << self.bits - 1, 1 << self.bits - self.sign_bits()
        least = signed(self.ones | self.possible & sign, self.bits)
        most = signed(self.possible & ~sign | self.ones & sign, self.bits)
        return max(least, -limit), min(most, limit - 1)

    def choose(self, if_set: Value, if_clear: Value) -> Bits:
        first, second = cast(Bits, if_set), cast(Bits, if_clear)
        if self.ones or self.zeros:
            return first if self.ones else second
        result = first.keeping(first._equal_bits(second))
        if like_condition := first.ones & second.zeros:
            result.links = _united(result.links, self._spread(0, like_condition))
        return result.with_sign_bits(first._shared_sign_bits(second))

    def extract(self, low: int, bits: int) -> Bits:
        if bits == self.bits:
            return self
        mask = (1 << bits) - 1
        links = {(source, far + low): kept for (source, far), at in self.links.items() if (kept := at >> low & mask)}
        return Bits(bits, self.zeros >> low & mask, self.ones >> low & mask, links)

    def concat(self, high: Value) -> Bits:
        top, low = cast(Bits, high), self.bits
        moved = {(source, distance - low): mask << low for (source, distance), mask in top.links.items()}
        links = _united(self.links, moved)
        return Bits(low + top.bits, self.zeros | top.zeros << low, self.ones | top.ones << low, links)

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Bits:
        values = [cast(Bits, argument).value for argument in (self, *others)]
        return Bits(bits) if None in values else Bits.of(function(*values), bits)

    def poison_if(self, condition: Value) -> Bits:
        return self

    def is_poison(self) -> Bits:
        return Bits(1)

    def freeze(self, replacement: Value) -> Bits:
        """What was known held only where the value was not poison."""
        return Bits(self.bits)

    # Sharper or quicker than their expansions

    def zext(self, bits: int) -> Bits:
        return Bits(bits, self.zeros | ones(bits) ^ ones(self.bits), self.ones, self.links)

    def sext(self, bits: int) -> Bits:
        return Bits(bits, self.zeros, self.ones, self.links).with_sign_bits(bits - self.bits + 1)

    def umin(self, other: Value | int) -> Bits:
        limit = min(self.possible, cast(Bits, self._like(other)).possible)
        return _and(cast(Bits, super().umin(other)), Bits.of(ones(limit.bit_length()), self.bits))

    def popcount(self) -> Bits:
        return self._between(self.ones.bit_count(), self.possible.bit_count())

    def clz(self) -> Bits:
        return self._between(self.bits - self.possible.bit_length(), self.bits - self.ones.bit_length())

    def ctz(self) -> Bits:
        return self._between(_trailing_ones(self.zeros), _trailing_ones(ones(self.bits) ^ self.ones))

    def _between(self, least: int, most: int) -> Bits:
        return Bits.of(least, self.bits).keeping(~ones((least ^ most).bit_length()))


def _bitwise(left: Bits, right: Bits, zeros: int, set_bits: int, from_left: int, from_right: int) -> Bits:
    links = _united(_within(left.links, from_left), _within(right.links, from_right))
    return Bits(left.bits, zeros, set_bits, links).with_sign_bits(left._shared_sign_bits(right))


def _and(left: Bits, right: Bits) -> Bits:
    from_left = right.ones | left._equal_bits(right)
    return _bitwise(left, right, left.zeros | right.zeros, left.ones & right.ones, from_left, left.ones)


def _or(left: Bits, right: Bits) -> Bits:
    from_left = right.zeros | left._equal_bits(right)
    return _bitwise(left, right, left.zeros & right.zeros, left.ones | right.ones, from_left, left.zeros)


def _xor(left: Bits, right: Bits) -> Bits:
    differing = left.zeros & right.ones | left.ones & right.zeros
    return _bitwise(left, right, left._equal_bits(right), differing, right.zeros, left.zeros)


def _add(left: Bits, right: Bits, carry: int = 0) -> Bits:
    """Carries grow with the operands, so the least and the greatest sum bound each of them."""
    least, most = left.ones + right.ones + carry, left.possible + right.possible + carry
    carried, not_carried = least ^ left.ones ^ right.ones, ~(most ^ left.possible ^ right.possible)
    known = (left.zeros | left.ones) & (right.zeros | right.ones) & (carried | not_carried)
    links = _united(
        _within(left.links, right.zeros & not_carried | right.ones & carried),
        _within(right.links, left.zeros & not_carried | left.ones & carried),
    )
    return Bits(left.bits, known & ~least, known & least, links).with_sign_bits(left._shared_sign_bits(right) - 1)


def _sub(left: Bits, right: Bits) -> Bits:
    if left._equal_bits(right) == ones(left.bits):
        return left.constant(0)
    difference = _add(left, Bits(right.bits, right.ones, right.zeros), 1)
    return difference.with_sign_bits(left._shared_sign_bits(right) - 1)


def _mul(left: Bits, right: Bits) -> Bits:
    bits = left.bits
    for factor, other in ((right.value, left), (left.value, right)):
        if factor is not None and factor.bit_count() == 1:
            return _shift_left(other, factor.bit_length() - 1)
    # The low bits of a product depend on low bits alone, and each factor's trailing zeros shift the other's up.
    exact = min(
        _trailing_ones(left.zeros | left.ones) + _trailing_ones(right.zeros),
        _trailing_ones(right.zeros | right.ones) + _trailing_ones(left.zeros),
    )
    low = Bits.of(left.ones * right.ones, bits).keeping(ones(exact))
    product = Bits(bits, low.zeros | Bits.at_most(left.possible * right.possible, bits).zeros, low.ones)
    return product.with_sign_bits(left.sign_bits() + right.sign_bits() - bits - 1)


def _udiv(left: Bits, right: Bits) -> Bits:
    divisor = right.value
    if divisor is not None and divisor.bit_count() == 1:
        return _shift_right(left, divisor.bit_length() - 1)
    most = left.possible // right.ones if right.ones else ones(left.bits)
    return left._between(left.ones // right.possible if right.possible else most, most)


def _urem(left: Bits, right: Bits) -> Bits:
    dividend, divisor = left.value, right.value
    if divisor == 0 or left.possible < right.ones:
        return left
    if dividend is not None and divisor is not None:
        return left.constant(dividend % divisor)
    low = left.keeping(ones(_trailing_ones(right.zeros)))
    limit = min(left.possible, right.possible - 1) if right.ones else left.possible
    return Bits(left.bits, low.zeros | Bits.at_most(limit, left.bits).zeros, low.ones, low.links)


def _shift_left(value: Bits, steps: int) -> Bits:
    return Bits.of(0, steps).concat(value.extract(0, value.bits - steps))


def _shift_right(value: Bits, steps: int) -> Bits:
    return value.extract(steps, value.bits - steps).zext(value.bits)


def _shift_right_signed(value: Bits, steps: int) -> Bits:
    steps = min(steps, value.bits - 1)
    return value.extract(steps, value.bits - steps).sext(value.bits)


def _by_any_amount(shift: Callable[[Bits, int], Bits]) -> Callable[[Bits, Bits], Bits]:
    def transfer(value: Bits, amount: Bits) -> Bits:
        bits = value.bits
        least, most = min(amount.ones, bits), min(amount.possible, bits)
        if least == most:
            return shift(value, least)
        plain = Bits(bits, value.zeros, value.ones)
        if shift is _shift_right_signed and not (value.zeros | value.ones) >> bits - 1:
            return Bits(bits).with_sign_bits(value.sign_bits() + least)
        result = shift(plain, least)
        if plain.zeros or plain.ones:  # otherwise a longer shift only knows more
            for steps in range(least + 1, most + 1):
                if steps == bits or not (steps & amount.zeros or ~steps & amount.ones):
                    other = shift(plain, steps)
                    result = Bits(bits, result.zeros & other.zeros, result.ones & other.ones)
        return result

    return transfer


_BINARY: dict[str, Callable[[Bits, Bits], Bits]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "and": _and,
    "or": _or,
    "xor": _xor,
    "shl": _by_any_amount(_shift_left),
    "lshr": _by_any_amount(_shift_right),
    "ashr": _by_any_amount(_shift_right_signed),
    "udiv": _udiv,
    "urem": _urem,
}
