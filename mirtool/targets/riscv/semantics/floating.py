"""The F and D extensions. Every NaN that they make is the canonical one, as with the generic opcodes.

Conversions take any rounding mode, and arithmetic only the nearest even. The dynamic mode counts as that one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from mirtool.ir import Function, Instruction
from mirtool.semantics import floats
from mirtool.semantics.floats import DOUBLE, SINGLE, Format
from mirtool.semantics.generic import float_bits
from mirtool.semantics.generic.float_bits import negate
from mirtool.semantics.generic.floating import round_away
from mirtool.semantics.generic.operands import require
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join, ones, signed

from .operands import SEMANTICS, XLEN, get, get_float, put, put_float

_NEAREST_EVEN, _TOWARDS_ZERO, _DOWN, _UP, _NEAREST_AWAY, _DYNAMIC = 0, 1, 2, 3, 4, 7
_TO_INTEGRAL: dict[int, Callable[[float], int]] = {
    _NEAREST_EVEN: round,
    _TOWARDS_ZERO: math.trunc,
    _DOWN: math.floor,
    _UP: math.ceil,
    _NEAREST_AWAY: round_away,
}
_FORMATS = {"S": SINGLE, "D": DOUBLE}
_INTEGER_BITS = {"W": 32, "L": 64}
_ARITHMETIC = {
    "ADD": floats.add,
    "SUB": floats.subtract,
    "MUL": floats.multiply,
    "DIV": floats.divide,
    "SQRT": floats.square_root,
}
_WITHOUT_ROUNDING: dict[str, Callable[[Value, Value], Value]] = {
    "SGNJ": float_bits.copy_sign,
    "SGNJN": lambda a, b: float_bits.copy_sign(a, negate(b)),
    "SGNJX": lambda a, b: a ^ (b & (1 << (b.bits - 1))),
    "MIN": lambda a, b: float_bits.extreme_number(False, a, b),
    "MAX": lambda a, b: float_bits.extreme_number(True, a, b),
}


def _sets_mode(function: Function) -> bool:
    return any(
        written.name == "$frm" and not inst.info.is_call for inst in function.instructions() for written in inst.defs
    )


def _rounding(state: State, inst: Instruction) -> int:
    mode = immediate(inst, len(inst.info.operands) - 1)
    if mode == _DYNAMIC:
        require(not state.function.analysis(_sets_mode), "the function changes the rounding mode")
        return _NEAREST_EVEN
    require(mode in _TO_INTEGRAL, f"there is no rounding mode {mode}")
    return mode


def _sources(state: State, inst: Instruction, format: Format, count: int) -> list[Value]:
    return [get_float(state, inst, position, format.bits) for position in range(1, count + 1)]


def _compute(state: State, inst: Instruction, function: Callable[..., int], first: Value, *others: Value) -> None:
    require(_rounding(state, inst) == _NEAREST_EVEN, "arithmetic is modelled only when it rounds to the nearest even")
    put_float(state, inst.reg(0), first.call(function, first.bits, *others))


@SEMANTICS.family(rf"F({'|'.join(_ARITHMETIC)})_([SD])")
def arithmetic(name: str, letter: str) -> Meaning:
    format, count = _FORMATS[letter], 1 if name == "SQRT" else 2
    function = _ARITHMETIC[name](format)
    return lambda state, inst: _compute(state, inst, function, *_sources(state, inst, format, count))


@SEMANTICS.family(r"F(N?)M(ADD|SUB)_([SD])")
def fused(negated: str, name: str, letter: str) -> Meaning:
    format, subtracts = _FORMATS[letter], (name == "SUB") != bool(negated)

    def meaning(state: State, inst: Instruction) -> None:
        left, right, addend = _sources(state, inst, format, 3)
        terms = negate(left) if negated else left, right, negate(addend) if subtracts else addend
        _compute(state, inst, floats.fused_multiply_add(format), *terms)

    return meaning


@SEMANTICS.family(rf"F({'|'.join(_WITHOUT_ROUNDING)})_([SD])")
def without_rounding(name: str, letter: str) -> Meaning:
    operation, format = _WITHOUT_ROUNDING[name], _FORMATS[letter]
    return lambda state, inst: put_float(state, inst.reg(0), operation(*_sources(state, inst, format, 2)))


@SEMANTICS.family(r"(?:PseudoQuiet)?F(EQ|LT|LE)_([SD])")
def compare(name: str, letter: str) -> Meaning:
    predicate, format = f"o{name.lower()}", _FORMATS[letter]
    return lambda state, inst: put(
        state, inst.operands[0], float_bits.compare(predicate, *_sources(state, inst, format, 2)).zext(XLEN)
    )


def classify(value: Value) -> Value:
    """One bit for each class from minus infinity up to plus infinity, then the signalling and the quiet NaN."""
    return join([float_bits.is_in_classes(value, 1 << (bit + 2) % 10) for bit in range(10)])


@SEMANTICS.family(r"FCLASS_([SD])")
def classification(letter: str) -> Meaning:
    bits = _FORMATS[letter].bits
    return lambda state, inst: put(state, inst.operands[0], classify(get_float(state, inst, 1, bits)).zext(XLEN))


@SEMANTICS.family(r"FMV_X_([WD])")
def move_to_integer(size: str) -> Meaning:
    return lambda state, inst: put(state, inst.operands[0], state.read(inst.operands[1], 32 if size == "W" else 64))


@SEMANTICS.family(r"FMV_([WD])_X")
def move_from_integer(size: str) -> Meaning:
    bits = 32 if size == "W" else 64
    return lambda state, inst: put_float(state, inst.reg(0), get(state, inst.operands[1]).trunc(bits))


# Conversions


def _integral(value: Value, mode: int) -> Value:
    return value.call(floats.to_integral(floats.format_of(value.bits), _TO_INTEGRAL[mode]), value.bits)


def to_integer(value: Value, bits: int, is_signed: bool, mode: int) -> Value:
    """It saturates, and takes a NaN for the largest number."""
    mode = _NEAREST_EVEN if mode == _DYNAMIC else mode
    require(mode in _TO_INTEGRAL)
    whole = value if mode == _TOWARDS_ZERO else _integral(value, mode)
    result = whole.call(floats.to_integer(floats.format_of(value.bits), bits, is_signed), bits)
    return float_bits.is_nan(value).select(ones(bits - is_signed), result)


@SEMANTICS.family(r"FCVT_([WL])(U?)_([SD])")
def convert_to_integer(size: str, unsigned: str, letter: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        value = get_float(state, inst, 1, _FORMATS[letter].bits)
        put(state, inst.operands[0], to_integer(value, _INTEGER_BITS[size], not unsigned, _rounding(state, inst)))

    return meaning


def _rounded(format: Format, exact: Fraction, mode: int) -> int:
    """For a number that is not zero. Patterns are ordered as their sizes are, so the neighbours differ by one."""
    size, is_negative = abs(exact), exact < 0
    below = min(format.round(size.numerator, size.denominator), format.infinity - 1)
    below -= Fraction(format.decode(below)) > size
    rest = size - Fraction(format.decode(below))
    if mode == _NEAREST_AWAY:
        step = Fraction(2) ** (max(below >> format.fraction_bits, 1) - format.bias - format.fraction_bits)
        grows = 2 * rest >= step
    else:
        grows = rest > 0 and mode == (_DOWN if is_negative else _UP)
    return format.sign_bit * is_negative | below + grows


@cache
def _from_integer(format: Format, bits: int, is_signed: bool, mode: int) -> Callable[..., int]:
    if mode == _NEAREST_EVEN or bits <= format.fraction_bits:
        return floats.from_integer(format, bits, is_signed)
    return lambda value: value and _rounded(format, Fraction(signed(value, bits) if is_signed else value), mode)


@cache
def _between_formats(source: Format, target: Format, mode: int) -> Callable[..., int]:
    nearest = floats.convert(source, target)

    def directed(pattern: int) -> int:
        value = source.decode(pattern)
        return _rounded(target, Fraction(value), mode) if value and math.isfinite(value) else nearest(pattern)

    return nearest if mode == _NEAREST_EVEN or target.bits > source.bits else directed


@SEMANTICS.family(r"FCVT_([SD])_([WL])(U?)")
def convert_from_integer(letter: str, size: str, unsigned: str) -> Meaning:
    format, bits = _FORMATS[letter], _INTEGER_BITS[size]

    def meaning(state: State, inst: Instruction) -> None:
        function = _from_integer(format, bits, not unsigned, _rounding(state, inst))
        put_float(state, inst.reg(0), get(state, inst.operands[1]).trunc(bits).call(function, format.bits))

    return meaning


@SEMANTICS.family(r"FCVT_([SD])_([SD])")
def convert(target_letter: str, source_letter: str) -> Meaning:
    source, target = _FORMATS[source_letter], _FORMATS[target_letter]

    def meaning(state: State, inst: Instruction) -> None:
        function = _between_formats(source, target, _rounding(state, inst))
        put_float(state, inst.reg(0), get_float(state, inst, 1, source.bits).call(function, target.bits))

    return meaning


@SEMANTICS.family(r"PseudoFROUND_([SD])")
def round_to_integral(letter: str) -> Meaning:
    """By way of an integer as wide as the float, for a value whose size is below the second source."""
    format = _FORMATS[letter]

    def meaning(state: State, inst: Instruction) -> None:
        value, limit = _sources(state, inst, format, 2)
        mode = _rounding(state, inst)
        whole = to_integer(value, format.bits, True, mode).call(
            _from_integer(format, format.bits, True, mode), format.bits
        )
        is_small = float_bits.compare("olt", float_bits.magnitude(value), limit)
        put_float(state, inst.reg(0), is_small.select(float_bits.copy_sign(whole, value), value))

    return meaning
