"""What can be said of floating-point numbers in the algebra of bits: classes, order, minimum and maximum."""

from __future__ import annotations

import operator
from functools import reduce

from mirtool.semantics.floats import format_of
from mirtool.semantics.value import Value, ones

from .operands import require

_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def magnitude(value: Value) -> Value:
    return value & ones(value.bits - 1)


def negate(value: Value) -> Value:
    return value ^ (1 << (value.bits - 1))


def copy_sign(value: Value, model: Value) -> Value:
    return model.sign().select(negate(magnitude(value)), magnitude(value))


def is_nan(value: Value) -> Value:
    return magnitude(value).ugt(format_of(value.bits).infinity)


def is_infinite(value: Value) -> Value:
    return magnitude(value).eq(format_of(value.bits).infinity)


def is_signalling(value: Value) -> Value:
    return is_nan(value) & (value & format_of(value.bits).quiet_bit).eq(0)


def is_below_normal(value: Value) -> Value:
    """Zero or subnormal."""
    return (value & format_of(value.bits).infinity).eq(0)


def nan_if(condition: Value, value: Value) -> Value:
    return condition.select(format_of(value.bits).nan, value)


def is_in_classes(value: Value, mask: int) -> Value:
    """The mask's bits are: signalling NaN, quiet NaN, then the classes from minus infinity up to plus infinity."""
    require(isinstance(mask, int))
    zero, small, negative = magnitude(value).eq(0), is_below_normal(value), value.sign()
    normal = ~(small | is_nan(value) | is_infinite(value))
    sizes = [zero, small & ~zero, normal, is_infinite(value)]
    classes = [is_signalling(value), is_nan(value) & ~is_signalling(value)]
    classes += [size & negative for size in reversed(sizes)] + [size & ~negative for size in sizes]
    return reduce(operator.or_, (test for bit, test in enumerate(classes) if mask >> bit & 1), zero & 0)


def rank(value: Value) -> Value:
    """A signed integer that is ordered as the float is. Both zeros give 0."""
    size = magnitude(value)
    return value.sign().select(-size, size)


def compare(predicate: str, left: Value, right: Value) -> Value:
    require(isinstance(predicate, str))
    unordered = is_nan(left) | is_nan(right)
    plain = {"false": unordered & 0, "true": unordered | 1, "uno": unordered, "ord": ~unordered}
    if predicate in plain:
        return plain[predicate]
    kind, relation = predicate[0], predicate[1:]
    require(kind in "ou" and relation in _RELATIONS)
    holds: Value = getattr(rank(left), relation if relation in ("eq", "ne") else f"s{relation}")(rank(right))
    return holds | unordered if kind == "u" else holds & ~unordered


def extreme_number(is_maximum: bool, left: Value, right: Value) -> Value:
    """A NaN loses to a number. Minus zero is the smaller zero, also where an opcode leaves that open."""
    first, second = (value.sign().select(~magnitude(value), value) for value in (left, right))
    left_wins = first.sgt(second) if is_maximum else first.slt(second)
    chosen = ((left_wins & ~is_nan(left)) | is_nan(right)).select(left, right)
    return nan_if(is_nan(chosen), chosen)


def extreme_quiet_number(is_maximum: bool, left: Value, right: Value) -> Value:
    """IEEE 754-2008's minNum and maxNum: only a quiet NaN loses."""
    return nan_if(is_signalling(left) | is_signalling(right), extreme_number(is_maximum, left, right))


def extreme(is_maximum: bool, left: Value, right: Value) -> Value:
    """Any NaN wins."""
    return nan_if(is_nan(left) | is_nan(right), extreme_number(is_maximum, left, right))
