"""Conversions between integers and floats, and between formats, in terms of other conversions. Each rounds once."""

from __future__ import annotations

from mirtool.ir import Scalar
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import DOUBLE, HALF, SINGLE, Format
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .lower_arithmetic import negated_if, sign_mask
from .lower_floats import compare_floats, format_in, power_of_two

_WORD, _DOUBLE_WORD = 32, 64


def _words(at: Site, value: str) -> list[str]:
    """Low, then high."""
    if isinstance(at.type_of(value), Scalar):
        return at.unmerge(value, Scalar(_WORD))
    return [at.resize(value, _WORD), at.resize(at.emit("G_LSHR", value, _WORD), _WORD)]


def _joined(at: Site, low: str, high: str) -> str:
    if isinstance(at.type_of(low), Scalar):
        return at.merge([low, high], Scalar(_DOUBLE_WORD))
    raised = at.emit("G_SHL", at.resize(high, _DOUBLE_WORD), _WORD)
    return at.emit("G_OR", raised, at.resize(low, _DOUBLE_WORD, "G_ZEXT"))


def _convert(at: Site, opcode: str, value: str, bits: int) -> str:
    return at.emit(opcode, value, type=with_width(at.type, bits))


def _sticky_high_word(at: Site, value: str) -> str:
    """The high word, made odd if the low one is not zero: enough to round correctly to fewer bits."""
    low, high = _words(at, value)
    return at.emit("G_OR", high, at.emit("G_UMIN", low, 1))


# From integers


@expands(Action.LOWER, "G_SITOFP", "G_UITOFP")
def from_integer(at: Site, value: str) -> Replacement:
    format, bits, is_signed = format_in(at, at.results[0]), at.width_of(value), at.opcode == "G_SITOFP"
    if format is None:
        return None
    if bits == 1:
        return at.select(value, format.one | format.sign_bit * is_signed, 0, at.type)
    if bits not in (_WORD, _DOUBLE_WORD):
        if bits > _DOUBLE_WORD:
            return None
        wide = at.resize(value, _WORD if bits < _WORD else _DOUBLE_WORD, "G_SEXT" if is_signed else "G_ZEXT")
        return at.emit("G_SITOFP", wide, type=at.type)
    if format is HALF:  # an integer that a single must round is beyond every half
        return _convert(at, "G_FPTRUNC", _convert(at, at.opcode, value, SINGLE.bits), HALF.bits)
    if format not in (SINGLE, DOUBLE):
        return None
    if not is_signed and bits > format.fraction_bits + 3 and at.is_legal("G_SITOFP", at.type, at.type_of(value)):
        return _from_unsigned_by_halving(at, value)
    if bits == _WORD:
        exact = _word_to_double(at, value, is_signed)
        return exact if format is DOUBLE else _convert(at, "G_FPTRUNC", exact, SINGLE.bits)
    if format is DOUBLE:
        low, high = _words(at, value)
        scaled = _scaled(at, at.emit(at.opcode, high, type=at.type), _WORD)
        return at.emit("G_FADD", scaled, at.emit("G_UITOFP", low, type=at.type))
    if not is_signed:
        return _double_word_to_single(at, value)
    sign = sign_mask(at, _words(at, value)[1])
    size = _double_word_to_single(at, negated_if(at, _joined(at, sign, sign), value))
    return at.emit("G_OR", size, at.emit("G_AND", sign, SINGLE.sign_bit))


def _from_unsigned_by_halving(at: Site, value: str) -> str:
    is_large = at.compare("slt", value, 0)
    half = at.emit("G_OR", at.emit("G_LSHR", value, 1), at.emit("G_AND", value, 1))
    converted = at.emit("G_SITOFP", at.select(is_large, half, value), type=at.type)
    return at.select(is_large, at.emit("G_FADD", converted, converted), converted)


def _word_to_double(at: Site, value: str, is_signed: bool) -> str:
    """As the low bits of 2**52, the word is added to that number."""
    bias = is_signed << (_WORD - 1)
    large = power_of_two(DOUBLE, DOUBLE.fraction_bits)
    low = at.emit("G_XOR", value, bias) if bias else value
    raised = _joined(at, low, at.make_constant(large >> _WORD, at.type_of(value)))
    return at.emit("G_FADD", raised, DOUBLE.sign_bit | large | bias)


def _double_word_to_single(at: Site, value: str) -> str:
    """Moves the leading one into the top bit, or the low word into the high one; converts that; and scales back."""
    zeros = at.emit("G_CTLZ", _words(at, value)[1])
    converted = at.emit("G_UITOFP", _sticky_high_word(at, at.emit("G_SHL", value, zeros)), type=at.type)
    if at.is_legal("G_FLDEXP", at.type, at.type_of(zeros)):
        return at.emit("G_FLDEXP", converted, at.emit("G_SUB", _WORD, zeros))
    scale = at.emit("G_SHL", at.emit("G_SUB", SINGLE.bias + _WORD, zeros), SINGLE.fraction_bits)
    return at.emit("G_FMUL", converted, scale)


def _scaled(at: Site, double: str, exponent: int) -> str:
    word = with_width(at.type, _WORD)
    if at.is_legal("G_FLDEXP", at.type_of(double), word):
        return at.emit("G_FLDEXP", double, at.make_constant(exponent, word))
    return at.emit("G_FMUL", double, power_of_two(DOUBLE, exponent))


# To integers


@expands(Action.LOWER, "G_FPTOSI", "G_FPTOUI")
def to_integer(at: Site, value: str) -> Replacement:
    format, bits, is_signed = format_in(at, value), at.width, at.opcode == "G_FPTOSI"
    if format is None or bits > _DOUBLE_WORD:
        return None
    if bits not in (_WORD, _DOUBLE_WORD):
        return at.resize(_convert(at, "G_FPTOSI", value, _WORD if bits < _WORD else _DOUBLE_WORD), bits)
    if format is HALF:
        word = _convert(at, at.opcode, _convert(at, "G_FPEXT", value, SINGLE.bits), _WORD)
        return at.resize(word, bits, "G_SEXT" if is_signed else "G_ZEXT")
    if not is_signed and (bits == _WORD or at.is_legal("G_FPTOSI", at.type, at.type_of(value))):
        return _to_unsigned_by_signed(at, value, format)
    if bits == _WORD:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    if not is_signed or format is not SINGLE:
        return _to_double_word(at, whole, format, at.opcode)
    # The low word of a negative number has more digits than a single holds.
    sign = sign_mask(at, value)
    return negated_if(at, _joined(at, sign, sign), _to_double_word(at, at.emit("G_FABS", whole), format, "G_FPTOUI"))


def _to_unsigned_by_signed(at: Site, value: str, format: Format) -> str:
    middle = power_of_two(format, at.width - 1)
    is_small = compare_floats(at, "olt", value, middle)
    reduced = at.select(is_small, value, at.emit("G_FADD", value, format.sign_bit | middle))
    top_bit = at.select(is_small, 0, 1 << (at.width - 1), at.type)
    return at.emit("G_XOR", at.emit("G_FPTOSI", reduced, type=at.type), top_bit)


def _to_double_word(at: Site, whole: str, format: Format, high_opcode: str) -> str:
    """Divides a whole number by 2**32. Every step is exact."""
    high = at.emit("G_FFLOOR", at.emit("G_FMUL", whole, power_of_two(format, -_WORD)))
    factor = format.sign_bit | power_of_two(format, _WORD)
    low = at.emit("G_FMA" if at.is_legal("G_FMA", at.type_of(whole)) else "G_FMAD", high, factor, whole)
    return _joined(at, _convert(at, "G_FPTOUI", low, _WORD), _convert(at, high_opcode, high, _WORD))


@expands(Action.LOWER, "G_FPTOSI_SAT", "G_FPTOUI_SAT")
def to_integer_saturating(at: Site, value: str) -> Replacement:
    """The plain conversion is poison only where a select does not take it."""
    if (format := format_in(at, value)) is None:
        return None
    is_signed = at.opcode == "G_FPTOSI_SAT"
    digits = at.width - is_signed
    limit = power_of_two(format, digits)
    plain = at.emit(at.opcode.removesuffix("_SAT"), value, type=at.type)
    capped = at.select(compare_floats(at, "oge", value, limit), ones(digits), plain)
    if not is_signed:
        return at.select(compare_floats(at, "ogt", value, 0), capped, 0)
    clamped = at.select(compare_floats(at, "ole", value, format.sign_bit | limit), 1 << digits, capped)
    return at.select(compare_floats(at, "uno", value, value), 0, clamped)


@expands(Action.LOWER, "G_LROUND", "G_LLROUND", "G_INTRINSIC_LRINT", "G_INTRINSIC_LLRINT")
def round_to_integer(at: Site, value: str) -> Replacement:
    """Out of range, these give any number, but not poison."""
    whole = at.emit("G_INTRINSIC_ROUND" if at.opcode.endswith("ROUND") else "G_INTRINSIC_ROUNDEVEN", value)
    return at.emit("G_FREEZE", at.emit("G_FPTOSI", whole, type=at.type))


# Between formats


@expands(Action.LOWER, "G_FPTRUNC")
def double_to_half(at: Site, value: str) -> Replacement:
    """With its low word folded into one bit, a double in the range of halves fits a single exactly."""
    if format_in(at, value) is not DOUBLE or format_in(at, at.results[0]) is not HALF:
        return None
    high = _sticky_high_word(at, value)
    short = _joined(at, at.make_constant(0, at.type_of(high)), high)
    return _convert(at, "G_FPTRUNC", _convert(at, "G_FPTRUNC", short, SINGLE.bits), HALF.bits)


@expands(Action.LOWER, "G_FPEXT")
def extend_half(at: Site, value: str) -> Replacement:
    if format_in(at, value) is not HALF or at.width <= SINGLE.bits:
        return None
    return at.emit("G_FPEXT", _convert(at, "G_FPEXT", value, SINGLE.bits), type=at.type)
