"""Lowering of floats: an opcode is said with simpler ones, or with integer operations on its bits.

Constants are built as integer patterns. A conversion is made of other conversions, and still rounds only once.
"""

from __future__ import annotations

from functools import reduce
from itertools import groupby

from mirtool.ir import Imm, Predicate, Scalar, TypedFloat, element_of
from mirtool.semantics.floats import DOUBLE, HALF, SINGLE, Format, float_literal
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action, Query
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .lower_integers import negated_if, sign_mask
from .site import StepSite, expands

_QUAD = Format("fp128", 128, 112, None)
_FORMATS = {format.bits: format for format in (HALF, SINGLE, DOUBLE, _QUAD)}
# Their results are never signalling NaNs.
_QUIETING = (
    *("G_FADD", "G_FSUB", "G_FMUL", "G_FMA", "G_FMAD", "G_FDIV", "G_FSQRT", "G_FPEXT", "G_FPTRUNC"),
    *("G_SITOFP", "G_UITOFP", "G_FCANONICALIZE", "G_FMINNUM_IEEE", "G_FMAXNUM_IEEE"),
)
_WORD, _DOUBLE_WORD = 32, 64


def format_in(at: StepSite, register: str) -> Format | None:
    """The IEEE format of a register's elements, if they have one."""
    return None if str(element_of(at.type_of(register))).startswith("bf") else _FORMATS.get(at.width_of(register))


def compare_floats(at: StepSite, predicate: str, left: str, right: str | int) -> str:
    """An integer is a bit pattern."""
    if isinstance(right, int):
        right = at.make_constant(right, at.type_of(left))
    return at.emit("G_FCMP", Predicate(predicate, is_float=True), left, right, type=with_width(at.type_of(left), 1))


@expands(Action.LOWER, "G_FCONSTANT")
def constant_bits(at: StepSite, literal: TypedFloat) -> Replacement:
    try:
        return float_literal(literal)[0]
    except UnsupportedError:
        return None


# Signs


@expands(Action.LOWER, "G_FNEG")
def negate(at: StepSite, value: str) -> Replacement:
    return at.emit("G_XOR", value, 1 << (at.width - 1))


@expands(Action.LOWER, "G_FABS")
def magnitude(at: StepSite, value: str) -> Replacement:
    return at.emit("G_AND", value, ones(at.width - 1))


@expands(Action.LOWER, "G_FCOPYSIGN")
def copy_sign(at: StepSite, value: str, model: str) -> Replacement:
    if with_width(at.type_of(model), at.width) != with_width(at.type, at.width):
        return None
    excess = at.width_of(model) - at.width
    if excess > 0:
        model = at.resize(at.emit("G_LSHR", model, excess), at.width)
    elif excess < 0:
        model = at.emit("G_SHL", at.resize(model, at.width), -excess)
    return at.emit("G_OR", at.emit("G_AND", value, ones(at.width - 1)), at.emit("G_AND", model, 1 << (at.width - 1)))


# Arithmetic


@expands(Action.LOWER, "G_FSUB")
def subtract(at: StepSite, left: str, right: str) -> Replacement:
    return at.emit("G_FADD", left, at.emit("G_FNEG", right), flags=at.flags)


@expands(Action.LOWER, "G_FMAD")
def multiply_add(at: StepSite, left: str, right: str, addend: str) -> Replacement:
    return at.emit("G_FADD", at.emit("G_FMUL", left, right), addend)


@expands(Action.LOWER, "G_FSINCOS")
def sine_and_cosine(at: StepSite, angle: str) -> Replacement:
    return [at.emit(opcode, angle, flags=at.flags) for opcode in ("G_FSIN", "G_FCOS")]


# Minimum and maximum


def _quieted(at: StepSite, value: str) -> str:
    if "nnan" in at.flags or at.definition(value, *_QUIETING):
        return value
    literal, format = at.match(value, "G_FCONSTANT"), format_in(at, value)
    pattern = constant_bits(at, *literal) if literal else at.constant(value)
    if format and isinstance(pattern, int) and not format.is_nan(pattern):
        return value
    return at.emit("G_FCANONICALIZE", value)


def _is_maximum(at: StepSite) -> bool:
    return at.opcode.startswith("G_FMAX")


def _has_rule(at: StepSite, opcode: str) -> bool:
    step = at.policy.decide(Query(at.machine, opcode, (at.type,)))
    return step is not None and step.action not in (Action.LOWER, Action.LIBCALL)


def _extreme_by_comparing(at: StepSite, left: str, right: str) -> str:
    """`right` if either is a NaN. Equal values can differ only in the sign of a zero, which their bits settle."""
    winner = at.select(compare_floats(at, "ogt" if _is_maximum(at) else "olt", left, right), left, right)
    if "nsz" in at.flags:
        return winner
    tie = at.emit("G_AND" if _is_maximum(at) else "G_OR", left, right)
    return at.select(compare_floats(at, "oeq", left, right), tie, winner)


@expands(Action.LOWER, "G_FMINNUM", "G_FMAXNUM", "G_FMINIMUMNUM", "G_FMAXIMUMNUM")
def extreme_number(at: StepSite, left: str, right: str) -> Replacement:
    """A NaN loses; but to the IEEE opcodes only a quiet one does."""
    ieee = "G_FMAXNUM_IEEE" if _is_maximum(at) else "G_FMINNUM_IEEE"
    if _has_rule(at, ieee):
        return at.emit(ieee, _quieted(at, left), _quieted(at, right), flags=at.flags)
    if (format := format_in(at, left)) is None:
        return None
    chosen = at.select(compare_floats(at, "uno", right, right), left, _extreme_by_comparing(at, left, right))
    return at.select(compare_floats(at, "uno", chosen, chosen), format.nan, chosen)


@expands(Action.LOWER, "G_FMINIMUM", "G_FMAXIMUM")
def extreme(at: StepSite, left: str, right: str) -> Replacement:
    """Any NaN wins."""
    if (format := format_in(at, left)) is None:
        return None
    number = "G_FMAXNUM" if _is_maximum(at) else "G_FMINNUM"
    opcode = next((opcode for opcode in (f"{number}_IEEE", number) if at.is_legal(opcode, at.type)), None)
    chosen = at.emit(opcode, left, right) if opcode else _extreme_by_comparing(at, left, right)
    return chosen if "nnan" in at.flags else at.select(compare_floats(at, "uno", left, right), format.nan, chosen)


# Rounding to whole numbers


@expands(Action.LOWER, "G_FFLOOR", "G_FCEIL")
def floor_or_ceiling(at: StepSite, value: str) -> Replacement:
    if (format := format_in(at, value)) is None:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    predicate, step = ("olt", format.sign_bit | format.one) if at.opcode == "G_FFLOOR" else ("ogt", format.one)
    return at.select(compare_floats(at, predicate, value, whole), at.emit("G_FADD", whole, step), whole)


@expands(Action.LOWER, "G_INTRINSIC_ROUND")
def round_away(at: StepSite, value: str) -> Replacement:
    if (format := format_in(at, value)) is None:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    fraction = at.emit("G_FABS", at.emit("G_FSUB", value, whole))
    step = at.select(compare_floats(at, "oge", fraction, power_of_two(format, -1)), format.one, 0, at.type)
    return at.emit("G_FADD", whole, at.emit("G_FCOPYSIGN", step, value))


@expands(Action.LOWER, "G_FRINT", "G_FNEARBYINT")
def round_in_current_mode(at: StepSite, value: str) -> Replacement:
    return at.emit("G_INTRINSIC_ROUNDEVEN", value, flags=at.flags)


@expands(Action.LOWER, "G_INTRINSIC_ROUNDEVEN")
def round_to_even(at: StepSite, value: str) -> Replacement:
    """A sum with the first number that has no fraction bits is rounded to a whole number."""
    if at.is_legal("G_FRINT", at.type):
        return at.emit("G_FRINT", value, flags=at.flags)
    if (format := format_in(at, value)) is None:
        return None
    size, large = at.emit("G_FABS", value), power_of_two(format, format.fraction_bits)
    rounded = at.emit("G_FADD", at.emit("G_FADD", size, large), format.sign_bit | large)
    unchanged = at.emit("G_FADD", value, format.sign_bit)  # but for a NaN, which becomes quiet
    return at.select(compare_floats(at, "olt", size, large), at.emit("G_FCOPYSIGN", rounded, value), unchanged)


@expands(Action.LOWER, "G_FMODF")
def split_at_point(at: StepSite, value: str) -> Replacement:
    if (format := format_in(at, value)) is None:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    zero = at.emit("G_AND", value, format.sign_bit)
    return at.select(compare_floats(at, "oeq", value, whole), zero, at.emit("G_FSUB", value, whole)), whole


def power_of_two(format: Format, exponent: int) -> int:
    """The pattern of a normal number, or of infinity if it is too large."""
    return min((format.bias + exponent) << format.fraction_bits, format.infinity)


# Classes

_POSITIVE_CLASSES = (6, 7, 8, 9, 0, 1)  # the mask's bits for zero, subnormal, normal, infinite, signalling and quiet
_NEGATIVE_CLASSES = (5, 4, 3, 2, 0, 1)


@expands(Action.LOWER, "G_IS_FPCLASS")
def is_in_classes(at: StepSite, value: str, mask: Imm) -> Replacement:
    """Each class is a range of bit patterns, so the test is a few range checks."""
    if (format := format_in(at, value)) is None:
        return None
    positive, negative = ([mask.value >> bit & 1 for bit in bits] for bits in (_POSITIVE_CLASSES, _NEGATIVE_CLASSES))
    starts = [0, 1, 1 << format.fraction_bits, format.infinity, format.infinity + 1, format.nan]
    if positive == negative:
        value, wanted, end = at.emit("G_AND", value, format.sign_bit - 1), positive, format.sign_bit
    else:
        wanted, end = positive + negative, 2 * format.sign_bit
        starts += [format.sign_bit + start for start in starts]
    runs = [next(run) for _, run in groupby(zip(wanted, starts, strict=True), key=lambda pair: pair[0])]
    stops = [start for _, start in runs[1:]] + [end]
    inside, outside = (
        [range(start, stop) for (is_wanted, start), stop in zip(runs, stops, strict=True) if is_wanted == side]
        for side in (1, 0)
    )
    if not (inside and outside):
        return at.resize(at.make_constant(len(inside), with_width(at.type, 1)), at.width, "G_ZEXT")
    inverted = len(outside) < len(inside)
    tests = [_range_check(at, value, span, end, inverted) for span in (outside if inverted else inside)]
    return reduce(lambda first, second: at.emit("G_AND" if inverted else "G_OR", first, second), tests)


def _range_check(at: StepSite, value: str, span: range, end: int, inverted: bool) -> str:
    size = span.stop - span.start
    if size == 1:
        return at.compare("ne" if inverted else "eq", value, span.start, at.type)
    if span.stop == end:
        return at.compare("ult" if inverted else "uge", value, span.start, at.type)
    offset = at.emit("G_ADD", value, -span.start) if span.start else value
    return at.compare("uge" if inverted else "ult", offset, size, at.type)


# Conversions between integers and floats, and between formats


def _words(at: StepSite, value: str) -> list[str]:
    """Low, then high."""
    if isinstance(at.type_of(value), Scalar):
        return at.unmerge(value, Scalar(_WORD))
    return [at.resize(value, _WORD), at.resize(at.emit("G_LSHR", value, _WORD), _WORD)]


def _joined(at: StepSite, low: str, high: str) -> str:
    if isinstance(at.type_of(low), Scalar):
        return at.merge([low, high], Scalar(_DOUBLE_WORD))
    raised = at.emit("G_SHL", at.resize(high, _DOUBLE_WORD), _WORD)
    return at.emit("G_OR", raised, at.resize(low, _DOUBLE_WORD, "G_ZEXT"))


def _convert(at: StepSite, opcode: str, value: str, bits: int) -> str:
    return at.emit(opcode, value, type=with_width(at.type, bits))


def _sticky_high_word(at: StepSite, value: str) -> str:
    """The high word, made odd if the low one is not zero: enough to round correctly to fewer bits."""
    low, high = _words(at, value)
    return at.emit("G_OR", high, at.emit("G_UMIN", low, 1))


# From integers


@expands(Action.LOWER, "G_SITOFP", "G_UITOFP")
def from_integer(at: StepSite, value: str) -> Replacement:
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


def _from_unsigned_by_halving(at: StepSite, value: str) -> str:
    is_large = at.compare("slt", value, 0)
    half = at.emit("G_OR", at.emit("G_LSHR", value, 1), at.emit("G_AND", value, 1))
    converted = at.emit("G_SITOFP", at.select(is_large, half, value), type=at.type)
    return at.select(is_large, at.emit("G_FADD", converted, converted), converted)


def _word_to_double(at: StepSite, value: str, is_signed: bool) -> str:
    """As the low bits of 2**52, the word is added to that number."""
    bias = is_signed << (_WORD - 1)
    large = power_of_two(DOUBLE, DOUBLE.fraction_bits)
    low = at.emit("G_XOR", value, bias) if bias else value
    raised = _joined(at, low, at.make_constant(large >> _WORD, at.type_of(value)))
    return at.emit("G_FADD", raised, DOUBLE.sign_bit | large | bias)


def _double_word_to_single(at: StepSite, value: str) -> str:
    """Moves the leading one into the top bit, or the low word into the high one; converts that; and scales back."""
    zeros = at.emit("G_CTLZ", _words(at, value)[1])
    converted = at.emit("G_UITOFP", _sticky_high_word(at, at.emit("G_SHL", value, zeros)), type=at.type)
    if at.is_legal("G_FLDEXP", at.type, at.type_of(zeros)):
        return at.emit("G_FLDEXP", converted, at.emit("G_SUB", _WORD, zeros))
    scale = at.emit("G_SHL", at.emit("G_SUB", SINGLE.bias + _WORD, zeros), SINGLE.fraction_bits)
    return at.emit("G_FMUL", converted, scale)


def _scaled(at: StepSite, double: str, exponent: int) -> str:
    word = with_width(at.type, _WORD)
    if at.is_legal("G_FLDEXP", at.type_of(double), word):
        return at.emit("G_FLDEXP", double, at.make_constant(exponent, word))
    return at.emit("G_FMUL", double, power_of_two(DOUBLE, exponent))


# To integers


@expands(Action.LOWER, "G_FPTOSI", "G_FPTOUI")
def to_integer(at: StepSite, value: str) -> Replacement:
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


def _to_unsigned_by_signed(at: StepSite, value: str, format: Format) -> str:
    middle = power_of_two(format, at.width - 1)
    is_small = compare_floats(at, "olt", value, middle)
    reduced = at.select(is_small, value, at.emit("G_FADD", value, format.sign_bit | middle))
    top_bit = at.select(is_small, 0, 1 << (at.width - 1), at.type)
    return at.emit("G_XOR", at.emit("G_FPTOSI", reduced, type=at.type), top_bit)


def _to_double_word(at: StepSite, whole: str, format: Format, high_opcode: str) -> str:
    """Divides a whole number by 2**32. Every step is exact."""
    high = at.emit("G_FFLOOR", at.emit("G_FMUL", whole, power_of_two(format, -_WORD)))
    factor = format.sign_bit | power_of_two(format, _WORD)
    low = at.emit("G_FMA" if at.is_legal("G_FMA", at.type_of(whole)) else "G_FMAD", high, factor, whole)
    return _joined(at, _convert(at, "G_FPTOUI", low, _WORD), _convert(at, high_opcode, high, _WORD))


@expands(Action.LOWER, "G_FPTOSI_SAT", "G_FPTOUI_SAT")
def to_integer_saturating(at: StepSite, value: str) -> Replacement:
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
def round_to_integer(at: StepSite, value: str) -> Replacement:
    """Out of range, these give any number, but not poison."""
    whole = at.emit("G_INTRINSIC_ROUND" if at.opcode.endswith("ROUND") else "G_INTRINSIC_ROUNDEVEN", value)
    return at.emit("G_FREEZE", at.emit("G_FPTOSI", whole, type=at.type))


# Between formats


@expands(Action.LOWER, "G_FPTRUNC")
def double_to_half(at: StepSite, value: str) -> Replacement:
    """With its low word folded into one bit, a double in the range of halves fits a single exactly."""
    if format_in(at, value) is not DOUBLE or format_in(at, at.results[0]) is not HALF:
        return None
    high = _sticky_high_word(at, value)
    short = _joined(at, at.make_constant(0, at.type_of(high)), high)
    return _convert(at, "G_FPTRUNC", _convert(at, "G_FPTRUNC", short, SINGLE.bits), HALF.bits)


@expands(Action.LOWER, "G_FPEXT")
def extend_half(at: StepSite, value: str) -> Replacement:
    if format_in(at, value) is not HALF or at.width <= SINGLE.bits:
        return None
    return at.emit("G_FPEXT", _convert(at, "G_FPEXT", value, SINGLE.bits), type=at.type)
