"""Floating-point opcodes in terms of simpler ones, or of their bits. Constants are built as integer patterns."""

from __future__ import annotations

from functools import reduce
from itertools import groupby

from mirtool.ir import Imm, Predicate, TypedFloat, element_of
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics import floats
from mirtool.semantics.floats import Format, float_literal
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action, Query
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

_QUAD = Format("fp128", 128, 112, None)
_FORMATS = {format.bits: format for format in (floats.HALF, floats.SINGLE, floats.DOUBLE, _QUAD)}
# Their results are never signalling NaNs.
_QUIETING = (
    *("G_FADD", "G_FSUB", "G_FMUL", "G_FMA", "G_FMAD", "G_FDIV", "G_FSQRT", "G_FPEXT", "G_FPTRUNC"),
    *("G_SITOFP", "G_UITOFP", "G_FCANONICALIZE", "G_FMINNUM_IEEE", "G_FMAXNUM_IEEE"),
)


def format_in(at: Site, register: str) -> Format | None:
    """The IEEE format of a register's elements, if they have one."""
    return None if str(element_of(at.type_of(register))).startswith("bf") else _FORMATS.get(at.width_of(register))


def compare_floats(at: Site, predicate: str, left: str, right: str | int) -> str:
    """An integer is a bit pattern."""
    if isinstance(right, int):
        right = at.make_constant(right, at.type_of(left))
    return at.emit("G_FCMP", Predicate(predicate, is_float=True), left, right, type=with_width(at.type_of(left), 1))


@expands(Action.LOWER, "G_FCONSTANT")
def constant_bits(at: Site, literal: TypedFloat) -> Replacement:
    try:
        return float_literal(literal)[0]
    except UnsupportedError:
        return None


# Signs


@expands(Action.LOWER, "G_FNEG")
def negate(at: Site, value: str) -> Replacement:
    return at.emit("G_XOR", value, 1 << (at.width - 1))


@expands(Action.LOWER, "G_FABS")
def magnitude(at: Site, value: str) -> Replacement:
    return at.emit("G_AND", value, ones(at.width - 1))


@expands(Action.LOWER, "G_FCOPYSIGN")
def copy_sign(at: Site, value: str, model: str) -> Replacement:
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
def subtract(at: Site, left: str, right: str) -> Replacement:
    return at.emit("G_FADD", left, at.emit("G_FNEG", right), flags=at.flags)


@expands(Action.LOWER, "G_FMAD")
def multiply_add(at: Site, left: str, right: str, addend: str) -> Replacement:
    return at.emit("G_FADD", at.emit("G_FMUL", left, right), addend)


@expands(Action.LOWER, "G_FSINCOS")
def sine_and_cosine(at: Site, angle: str) -> Replacement:
    return [at.emit(opcode, angle, flags=at.flags) for opcode in ("G_FSIN", "G_FCOS")]


# Minimum and maximum


def _quieted(at: Site, value: str) -> str:
    if "nnan" in at.flags or at.definition(value, *_QUIETING):
        return value
    literal, format = at.match(value, "G_FCONSTANT"), format_in(at, value)
    pattern = constant_bits(at, *literal) if literal else at.constant(value)
    if format and isinstance(pattern, int) and not format.is_nan(pattern):
        return value
    return at.emit("G_FCANONICALIZE", value)


def _is_maximum(at: Site) -> bool:
    return at.opcode.startswith("G_FMAX")


def _has_rule(at: Site, opcode: str) -> bool:
    step = at.decide(Query(at.machine, opcode, (at.type,)))
    return step is not None and step.action not in (Action.LOWER, Action.LIBCALL)


def _extreme_by_comparing(at: Site, left: str, right: str) -> str:
    """`right` if either is a NaN. Equal values can differ only in the sign of a zero, which their bits settle."""
    winner = at.select(compare_floats(at, "ogt" if _is_maximum(at) else "olt", left, right), left, right)
    if "nsz" in at.flags:
        return winner
    tie = at.emit("G_AND" if _is_maximum(at) else "G_OR", left, right)
    return at.select(compare_floats(at, "oeq", left, right), tie, winner)


@expands(Action.LOWER, "G_FMINNUM", "G_FMAXNUM", "G_FMINIMUMNUM", "G_FMAXIMUMNUM")
def extreme_number(at: Site, left: str, right: str) -> Replacement:
    """A NaN loses; but to the IEEE opcodes only a quiet one does."""
    ieee = "G_FMAXNUM_IEEE" if _is_maximum(at) else "G_FMINNUM_IEEE"
    if _has_rule(at, ieee):
        return at.emit(ieee, _quieted(at, left), _quieted(at, right), flags=at.flags)
    if (format := format_in(at, left)) is None:
        return None
    chosen = at.select(compare_floats(at, "uno", right, right), left, _extreme_by_comparing(at, left, right))
    return at.select(compare_floats(at, "uno", chosen, chosen), format.nan, chosen)


@expands(Action.LOWER, "G_FMINIMUM", "G_FMAXIMUM")
def extreme(at: Site, left: str, right: str) -> Replacement:
    """Any NaN wins."""
    if (format := format_in(at, left)) is None:
        return None
    number = "G_FMAXNUM" if _is_maximum(at) else "G_FMINNUM"
    opcode = next((opcode for opcode in (f"{number}_IEEE", number) if at.is_legal(opcode, at.type)), None)
    chosen = at.emit(opcode, left, right) if opcode else _extreme_by_comparing(at, left, right)
    return chosen if "nnan" in at.flags else at.select(compare_floats(at, "uno", left, right), format.nan, chosen)


# Rounding to whole numbers


@expands(Action.LOWER, "G_FFLOOR", "G_FCEIL")
def floor_or_ceiling(at: Site, value: str) -> Replacement:
    if (format := format_in(at, value)) is None:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    predicate, step = ("olt", format.sign_bit | format.one) if at.opcode == "G_FFLOOR" else ("ogt", format.one)
    return at.select(compare_floats(at, predicate, value, whole), at.emit("G_FADD", whole, step), whole)


@expands(Action.LOWER, "G_INTRINSIC_ROUND")
def round_away(at: Site, value: str) -> Replacement:
    if (format := format_in(at, value)) is None:
        return None
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    fraction = at.emit("G_FABS", at.emit("G_FSUB", value, whole))
    step = at.select(compare_floats(at, "oge", fraction, power_of_two(format, -1)), format.one, 0, at.type)
    return at.emit("G_FADD", whole, at.emit("G_FCOPYSIGN", step, value))


@expands(Action.LOWER, "G_FRINT", "G_FNEARBYINT")
def round_in_current_mode(at: Site, value: str) -> Replacement:
    return at.emit("G_INTRINSIC_ROUNDEVEN", value, flags=at.flags)


@expands(Action.LOWER, "G_INTRINSIC_ROUNDEVEN")
def round_to_even(at: Site, value: str) -> Replacement:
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
def split_at_point(at: Site, value: str) -> Replacement:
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
def is_in_classes(at: Site, value: str, mask: Imm) -> Replacement:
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


def _range_check(at: Site, value: str, span: range, end: int, inverted: bool) -> str:
    size = span.stop - span.start
    if size == 1:
        return at.compare("ne" if inverted else "eq", value, span.start, at.type)
    if span.stop == end:
        return at.compare("ult" if inverted else "uge", value, span.start, at.type)
    offset = at.emit("G_ADD", value, -span.start) if span.start else value
    return at.compare("uge" if inverted else "ult", offset, size, at.type)
