"""Computes float operations in a wider format, and resizes their integer operands and results."""

from __future__ import annotations

from mirtool.ir import Operand, Predicate
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import SIGN, ZERO, as_result, rebuild, wanted_width, widened
from .widen_integers import clamped

_HALF, _DOUBLE = 16, 64
_HALF_INTEGER_BITS = 17  # with the sign
_ROUNDED_ONCE_MORE = """
    G_FADD G_FSUB G_FMUL G_FDIV G_FREM G_FSQRT G_FCANONICALIZE G_FMODF
    G_FMINNUM G_FMAXNUM G_FMINNUM_IEEE G_FMAXNUM_IEEE G_FMINIMUM G_FMAXIMUM G_FMINIMUMNUM G_FMAXIMUMNUM
    G_FCEIL G_FFLOOR G_FRINT G_FNEARBYINT G_INTRINSIC_TRUNC G_INTRINSIC_ROUND G_INTRINSIC_ROUNDEVEN
    G_FPOW G_FEXP G_FEXP2 G_FEXP10 G_FLOG G_FLOG2 G_FLOG10
    G_FSIN G_FCOS G_FSINCOS G_FTAN G_FASIN G_FACOS G_FATAN G_FATAN2 G_FSINH G_FCOSH G_FTANH
"""
_TO_INTEGER = ("G_FPTOSI", "G_FPTOUI", "G_LROUND", "G_LLROUND", "G_INTRINSIC_LRINT", "G_INTRINSIC_LLRINT")


def _extended(at: Site, value: str, bits: int | None = None) -> str:
    return at.emit("G_FPEXT", value, type=with_width(at.type_of(value), bits or wanted_width(at)))


def _rounded(at: Site, value: str) -> str:
    return at.emit("G_FPTRUNC", value, type=at.type)


def _in_wide_type(at: Site, *sources: str | Operand) -> str:
    return rebuild(at, *sources, type=with_width(at.type, wanted_width(at)))


@expands(Action.WIDEN, *_ROUNDED_ONCE_MORE.split())
def arithmetic(at: Site, *sources: str) -> Replacement:
    """The next format has over twice the precision, so rounding twice gives what rounding once would."""
    wide = [_extended(at, source) for source in sources]
    found = at.emit_many(at.opcode, [at.type_of(wide[0])] * len(at.results), *wide, flags=at.flags)
    return [_rounded(at, value) for value in found]


@expands(Action.WIDEN, "G_FMA")
def fused(at: Site, *sources: str) -> Replacement:
    """In single precision, a small addend could be lost before it breaks a tie between two halves."""
    if at.width != _HALF:
        return None
    left, right, addend = (_extended(at, source, _DOUBLE) for source in sources)
    return _rounded(at, at.emit(at.opcode, left, right, addend, flags=at.flags))


@expands(Action.WIDEN, "G_FMAD")
def unfused(at: Site, left: str, right: str, addend: str) -> Replacement:
    return at.emit("G_FADD", at.emit("G_FMUL", left, right, flags=at.flags), addend, flags=at.flags)


@expands(Action.WIDEN, "G_FNEG", "G_FABS")
def sign_change(at: Site, value: str) -> Replacement:
    """On the bits, since a conversion would change a NaN."""
    opcode, mask = ("G_XOR", -1 << at.width - 1) if at.opcode == "G_FNEG" else ("G_AND", ones(at.width - 1))
    return as_result(at, at.emit(opcode, widened(at, value), mask))


@expands(Action.WIDEN, "G_FCOPYSIGN")
def copy_sign(at: Site, magnitude: str, sign: str) -> Replacement:
    spare = wanted_width(at) - at.width_of(sign if at.step.type_index else magnitude)
    if at.step.type_index:
        return rebuild(at, magnitude, at.emit("G_SHL", widened(at, sign), spare))
    at_top = at.emit(at.opcode, at.emit("G_SHL", widened(at, magnitude), spare), sign)
    return as_result(at, at.emit("G_LSHR", at_top, spare))


@expands(Action.WIDEN, "G_FCMP")
def comparison(at: Site, predicate: Predicate, left: str, right: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, predicate, _extended(at, left), _extended(at, right))
    return as_result(at, _in_wide_type(at, predicate, left, right))


@expands(Action.WIDEN, "G_IS_FPCLASS")
def classification(at: Site, value: str, classes: Operand) -> Replacement:
    """Only the answer: a subnormal number is normal in a wider format."""
    return None if at.step.type_index else as_result(at, _in_wide_type(at, value, classes))


@expands(Action.WIDEN, "G_FPEXT")
def extension(at: Site, value: str) -> Replacement:
    return rebuild(at, _extended(at, value)) if at.step.type_index and wanted_width(at) < at.width else None


@expands(Action.WIDEN, "G_SITOFP", "G_UITOFP")
def from_integer(at: Site, value: str) -> Replacement:
    if at.step.type_index:
        return at.emit(at.opcode, widened(at, value, SIGN if at.opcode == "G_SITOFP" else ZERO), type=at.type)
    # An integer that single precision would round is infinite as a half either way.
    is_exact = at.width == _HALF or at.width_of(value) <= at.width
    return _rounded(at, _in_wide_type(at, value)) if is_exact else None


@expands(Action.WIDEN, *_TO_INTEGER, "G_FPTOSI_SAT", "G_FPTOUI_SAT")
def to_integer(at: Site, value: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, _extended(at, value))
    wide = _in_wide_type(at, value)
    if at.opcode.endswith("_SAT"):
        wide = clamped(at, wide, at.width, is_signed=at.opcode == "G_FPTOSI_SAT")
    return as_result(at, wide)


@expands(Action.NARROW, "G_FPTOSI", "G_FPTOUI")
def half_to_integer(at: Site, value: str) -> Replacement:
    if at.step.type_index or at.width_of(value) != _HALF or wanted_width(at) < _HALF_INTEGER_BITS:
        return None
    return as_result(at, _in_wide_type(at, value), SIGN if at.opcode == "G_FPTOSI" else ZERO)


@expands(Action.WIDEN, "G_FLDEXP", "G_FPOWI")
def with_exponent(at: Site, value: str, exponent: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, value, widened(at, exponent, SIGN))
    return _rounded(at, _in_wide_type(at, _extended(at, value), exponent))


@expands(Action.NARROW, "G_FLDEXP")
def narrow_exponent(at: Site, value: str, exponent: str) -> Replacement:
    """Sixteen bits of exponent already take any double to zero or infinity."""
    if not at.step.type_index or wanted_width(at) < _HALF or at.width > _DOUBLE:
        return None
    return rebuild(at, value, at.resize(clamped(at, exponent, wanted_width(at), is_signed=True), wanted_width(at)))


@expands(Action.WIDEN, "G_FFREXP")
def fraction_and_exponent(at: Site, value: str) -> Replacement:
    wide = with_width(at.type, wanted_width(at))
    if at.step.type_index:
        fraction, exponent = at.emit_many(at.opcode, [at.type, wide], value, flags=at.flags)
        return fraction, at.resize(exponent, at.width_of(at.results[1]))
    types = [wide, at.type_of(at.results[1])]
    fraction, exponent = at.emit_many(at.opcode, types, _extended(at, value), flags=at.flags)
    return _rounded(at, fraction), exponent
