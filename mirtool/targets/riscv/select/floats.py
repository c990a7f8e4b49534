"""The F and D extensions. An opcode's name ends in the letter of its format."""

from __future__ import annotations

from mirtool.ir import Imm, Predicate, TypedFloat
from mirtool.semantics.floats import float_literal, format_of
from mirtool.semantics.value import ones, signed
from mirtool.transform.rewrite import Replacement, Site, rule

from .constants import build_constant, steps_for

_LETTERS = {32: "S", 64: "D"}
_MOVES_IN = {32: "FMV_W_X", 64: "FMV_D_X"}
_MOVES_OUT = {32: "FMV_X_W", 64: "FMV_X_D"}
_EXACT, _TOWARDS_ZERO, _DYNAMIC = 0, 1, 7  # rounding modes; an exact conversion has the first
_EXTREMES = {"G_FMINNUM": "FMIN", "G_FMINIMUMNUM": "FMIN", "G_FMAXNUM": "FMAX", "G_FMAXIMUMNUM": "FMAX"}
# By whether the product is negated, and whether the addend is.
_FUSED = {(False, False): "FMADD", (False, True): "FMSUB", (True, False): "FNMSUB", (True, True): "FNMADD"}
# An ordered predicate holds if any of its comparisons does. `True` swaps the two sides.
_COMPARISONS = {
    "oeq": [("FEQ", False)],
    "olt": [("FLT", False)],
    "ole": [("FLE", False)],
    "ogt": [("FLT", True)],
    "oge": [("FLE", True)],
    "one": [("FLT", False), ("FLT", True)],
}
_OPPOSITES = {"une": "oeq", "uge": "olt", "ugt": "ole", "ule": "ogt", "ult": "oge", "ueq": "one", "uno": "ord"}


def _emit(at: Site, pattern: str, bits: int, *sources: str | int) -> str | None:
    """The format's letter goes into the pattern. None for a format that is neither single nor double."""
    if bits not in _LETTERS:
        return None
    opcode = pattern.format(_LETTERS[bits])
    info = at.machine.opcode(opcode)
    assert info is not None
    flags = ["nofpexcept"] if info.may_raise_fp_exception else []
    return at.emit(opcode, *sources, type=info.operands[0].register_class, flags=flags)


# Constants


def _pattern(literal: TypedFloat) -> int:
    return signed(*float_literal(literal))


@rule("G_FCONSTANT")
def whole_float(at: Site, literal: TypedFloat) -> Replacement:
    """A whole number is converted, if it is shorter to build than the float's own bits."""
    if at.width != 64:
        return None
    value = format_of(64).decode(_pattern(literal) & ones(64))
    if not (0 < abs(value) < 1 << 31 and value.is_integer()):
        return None
    if len(steps_for(int(value), at.machine)) >= len(steps_for(_pattern(literal), at.machine)):
        return None
    return _emit(at, "FCVT_{}_W", 64, build_constant(at, int(value)), _EXACT)


@rule("G_FCONSTANT")
def float_constant(at: Site, literal: TypedFloat) -> Replacement:
    if at.width not in _MOVES_IN:
        return None
    pattern = _pattern(literal)
    return _emit(at, _MOVES_IN[at.width], at.width, build_constant(at, pattern) if pattern else "$x0")


# Arithmetic


@rule("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV", "G_FSQRT")
def float_arithmetic(at: Site, *sources: str) -> Replacement:
    return _emit(at, at.opcode.removeprefix("G_") + "_{}", at.width, *sources, _DYNAMIC)


def _without_negation(at: Site, value: str) -> tuple[str, bool]:
    found = at.match(value, "G_FNEG")
    return (found[0], True) if found else (value, False)


@rule("G_FMA")
def fused_multiply_add(at: Site, *sources: str) -> Replacement:
    """A negation of the result stays: it would give an exact zero the other sign."""
    values, (left, right, addend) = zip(*(_without_negation(at, source) for source in sources), strict=True)
    return _emit(at, _FUSED[left != right, addend] + "_{}", at.width, *values, _DYNAMIC)


@rule(*_EXTREMES)
def float_extreme(at: Site, left: str, right: str) -> Replacement:
    return _emit(at, _EXTREMES[at.opcode] + "_{}", at.width, left, right)


@rule("G_FCANONICALIZE")
def canonical_float(at: Site, value: str) -> Replacement:
    return _emit(at, "FMIN_{}", at.width, value, value)


# Signs


@rule("G_FNEG", "G_FABS")
def change_sign(at: Site, value: str) -> Replacement:
    return _emit(at, "FSGNJN_{}" if at.opcode == "G_FNEG" else "FSGNJX_{}", at.width, value, value)


@rule("G_FCOPYSIGN")
def copy_sign(at: Site, value: str, sign: str) -> Replacement:
    """The sign of another format goes through an integer register, since a conversion would clear that of a NaN."""
    bits = at.width_of(sign)
    if not {bits, at.width} <= _LETTERS.keys():
        return None
    sign, is_negated = _without_negation(at, sign)
    if bits != at.width:
        word = at.emit(_MOVES_OUT[bits], sign, type="gpr")  # a single comes sign-extended
        word = at.emit("SRLI", word, 32, type="gpr") if bits == 64 else word
        sign = at.emit(_MOVES_IN[at.width], word, type=f"fpr{at.width}")
    return _emit(at, "FSGNJN_{}" if is_negated else "FSGNJ_{}", at.width, value, sign)


# Comparisons and classes


def _ordered(at: Site, name: str, left: str, right: str) -> str:
    letter = _LETTERS[at.width_of(left)]
    if name == "ord":
        tests, join = [("FEQ", side, side) for side in dict.fromkeys((left, right))], "AND"
    else:
        tests = [(test, right, left) if swaps else (test, left, right) for test, swaps in _COMPARISONS[name]]
        join = "OR"
    found = [at.emit(f"{test}_{letter}", *sides, type="gpr", flags=["nofpexcept"]) for test, *sides in tests]
    return at.emit(join, *found, type="gpr") if found[1:] else found[0]


@rule("G_FCMP")
def float_comparison(at: Site, predicate: Predicate, left: str, right: str) -> Replacement:
    name = predicate.name
    if name in ("true", "false"):
        return build_constant(at, int(name == "true"))
    if at.width_of(left) not in _LETTERS:
        return None
    holds = _ordered(at, _OPPOSITES.get(name, name), left, right)
    return at.emit("XORI", holds, 1, type="gpr") if name in _OPPOSITES else holds


@rule("G_FCLASS")
def float_class(at: Site, value: str) -> Replacement:
    return _emit(at, "FCLASS_{}", at.width_of(value), value)


# Conversions


@rule("G_FPEXT", "G_FPTRUNC")
def change_format(at: Site, value: str) -> Replacement:
    source = _LETTERS.get(at.width_of(value))
    mode = _EXACT if at.opcode == "G_FPEXT" else _DYNAMIC
    return _emit(at, f"FCVT_{{}}_{source}", at.width, value, mode) if source else None


@rule("G_FPTOSI", "G_FPTOUI")
def float_to_integer(at: Site, value: str) -> Replacement:
    pattern = "FCVT_L_{}" if at.opcode == "G_FPTOSI" else "FCVT_LU_{}"
    return _emit(at, pattern, at.width_of(value), value, _TOWARDS_ZERO)


@rule("G_FCVT_W_RV64", "G_FCVT_WU_RV64")
def float_to_word(at: Site, value: str, mode: Imm) -> Replacement:
    return _emit(at, at.opcode.removeprefix("G_").replace("RV64", "{}"), at.width_of(value), value, mode.value)


def _extended_word(at: Site, value: str) -> tuple[str, bool] | None:
    """The register whose low word this one extends, and whether it does so by the sign."""
    if (found := at.match(value, "G_SEXT_INREG")) and found[1].value == 32:
        return found[0], True
    if (found := at.match(value, "G_SEXT", "G_ZEXT")) and at.width_of(found[0]) == 32:
        return found[0], at.definition(value, "G_SEXT") is not None
    return next(((word, False) for word, mask in at.each_order(value, "G_AND") if at.constant(mask) == ones(32)), None)


@rule("G_SITOFP", "G_UITOFP")
def word_to_float(at: Site, value: str) -> Replacement:
    found = _extended_word(at, value)
    if found is None or (found[1] and at.opcode == "G_UITOFP"):
        return None
    word, is_signed = found
    return _emit(at, "FCVT_{}_W" if is_signed else "FCVT_{}_WU", at.width, word, _EXACT if at.width == 64 else _DYNAMIC)


@rule("G_SITOFP", "G_UITOFP")
def integer_to_float(at: Site, value: str) -> Replacement:
    if at.width_of(value) != 64:
        return None
    return _emit(at, "FCVT_{}_L" if at.opcode == "G_SITOFP" else "FCVT_{}_LU", at.width, value, _DYNAMIC)
