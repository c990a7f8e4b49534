"""The basic floating-point instructions, in the default rounding mode. The exception flags are not modelled."""

from __future__ import annotations

from mirtool.semantics import floats
from mirtool.semantics.floats import DOUBLE, SINGLE
from mirtool.semantics.value import Value

from .operands import PAIR, WORD
from .predicates import RELATIONS, predicate
from .table import SEMANTICS, Formula, define

_FORMATS = {"sf": SINGLE, "df": DOUBLE}
_INTEGER_BITS = {"w": WORD, "d": PAIR}
_ARITHMETIC = {"add": floats.add, "sub": floats.subtract, "mpy": floats.multiply}


def _is_nan(value: Value) -> Value:
    format = floats.format_of(value.bits)
    return (value & ~format.sign_bit).ugt(format.infinity)


def _default_nan(result: Value) -> Value:
    """Every NaN that Hexagon makes is all ones."""
    return _is_nan(result).select(-1, result)


def _rank(value: Value) -> Value:
    """A signed integer that orders as the number does. Both zeros have the same."""
    magnitude = value.trunc(value.bits - 1).zext(value.bits)
    return value.sign().select(-magnitude, magnitude)


@SEMANTICS.family(r"F2_(sf|df)(add|sub|mpy)")
def arithmetic(kind: str, operation: str) -> Formula:
    function = _ARITHMETIC[operation](_FORMATS[kind])
    return Formula(lambda left, right: _default_nan(left.call(function, left.bits, right)))


def _fused(total: Value, left: Value, right: Value) -> Value:
    return _default_nan(left.call(floats.fused_multiply_add(SINGLE), WORD, right, total))


define("F2_sffma", _fused)
define("F2_sffms", lambda total, left, right: _fused(total, left ^ SINGLE.sign_bit, right))


@SEMANTICS.family(r"F2_[sd]fcmp(eq|gt|ge|uo)")
def compare(relation: str) -> Formula:
    def compute(left: Value, right: Value) -> Value:
        unordered = _is_nan(left) | _is_nan(right)
        if relation == "uo":
            return predicate(unordered)
        return predicate(~unordered & RELATIONS[relation](_rank(left), _rank(right)))

    return Formula(compute)


@SEMANTICS.family(r"F2_conv_(sf|df)2(sf|df)")
def convert(source: str, target: str) -> Formula:
    function = floats.convert(_FORMATS[source], _FORMATS[target])
    return Formula(lambda value: _default_nan(value.call(function, _FORMATS[target].bits)))


@SEMANTICS.family(r"F2_conv_(u?)([wd])2(sf|df)")
def from_integer(unsigned: str, size: str, target: str) -> Formula:
    function = floats.from_integer(_FORMATS[target], _INTEGER_BITS[size], not unsigned)
    return Formula(lambda value: value.call(function, _FORMATS[target].bits))


@SEMANTICS.family(r"F2_conv_(sf|df)2(u?)([wd])_chop")
def to_integer(source: str, unsigned: str, size: str) -> Formula:
    bits = _INTEGER_BITS[size]
    function = floats.to_integer(_FORMATS[source], bits, not unsigned)
    return Formula(lambda value: _is_nan(value).select(-1, value.call(function, bits)))
