"""Widening: extend the sources, compute in the wider type, and truncate the result.

Only the low bits of a wide value count. So a source gets arbitrary high bits unless they can reach the low ones, as in
a division or a comparison. Wrap flags are not carried over: they speak of the narrow value.
"""

from __future__ import annotations

from mirtool.ir import Imm, Operand, Predicate, Scalar, TypedFloat, TypedInt, Vector
from mirtool.semantics.floats import float_literal
from mirtool.semantics.value import ones, signed
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .parts import ANY, SIGN, ZERO, as_result, overflow_flag, rebuild, rebuild_phi, resized, wanted_width, widened
from .site import RESIZE, StepSite, expands

_EXTENSIONS = {
    **dict.fromkeys(["G_ADD", "G_SUB", "G_MUL", "G_AND", "G_OR", "G_XOR"], ANY),
    **dict.fromkeys(["G_SDIV", "G_SREM", "G_SDIVREM", "G_SMIN", "G_SMAX", "G_ABS", "G_ABDS"], SIGN),
    **dict.fromkeys(["G_UDIV", "G_UREM", "G_UDIVREM", "G_UMIN", "G_UMAX", "G_ABDU", "G_USUBSAT"], ZERO),
}
_WORD = 32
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


def _in_wide_type(at: StepSite, *sources: str | Operand) -> str:
    return rebuild(at, *sources, type=with_width(at.type, wanted_width(at)))


# What moves values without computing: constants, PHIs, selects, casts, pointers and vector elements


@expands(Action.WIDEN, "G_CONSTANT", "G_FCONSTANT")
def constant(at: StepSite, literal: TypedInt | TypedFloat) -> Replacement:
    """Sign-extended, which is what short immediates hold; but true stays 1."""
    value = (literal.value if isinstance(literal, TypedInt) else float_literal(literal)[0]) & ones(at.width)
    return as_result(at, at.make_constant(signed(value, at.width) if at.width > 1 else value, at.wanted))


@expands(Action.WIDEN, "G_IMPLICIT_DEF")
def undefined(at: StepSite) -> Replacement:
    return as_result(at, at.emit(at.opcode, type=with_width(at.type, wanted_width(at))))


@expands(Action.WIDEN, "G_FREEZE", "G_CONSTANT_FOLD_BARRIER")
def freeze(at: StepSite, value: str) -> Replacement:
    return as_result(at, at.emit(at.opcode, widened(at, value)))


@expands(Action.WIDEN, "G_PHI")
def phi(at: StepSite, *incoming: str | Operand) -> Replacement:
    (wide,) = rebuild_phi(at, [with_width(at.type, wanted_width(at))], lambda value: [widened(at, value)])
    return as_result(at, wide)


@expands(Action.WIDEN, "G_SELECT")
def select(at: StepSite, condition: str, if_set: str, if_clear: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, widened(at, condition, ZERO), if_set, if_clear)
    return as_result(at, at.select(condition, widened(at, if_set), widened(at, if_clear)))


@expands(Action.WIDEN, "G_BRCOND")
def branch(at: StepSite, condition: str, target: Operand) -> Replacement:
    at.emit_into(at.opcode, [], widened(at, condition, ZERO), target, flags=at.flags)
    return ()


@expands(Action.WIDEN, "G_BRJT")
def table_branch(at: StepSite, address: str, table: Operand, index: str) -> Replacement:
    at.emit_into(at.opcode, [], address, table, widened(at, index, ZERO), flags=at.flags)
    return ()


@expands(Action.WIDEN, ANY, ZERO, SIGN)
def extension(at: StepSite, value: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, widened(at, value, at.opcode))
    wide, width = widened(at, value), at.width_of(value)
    if at.opcode == ZERO:
        wide = at.emit("G_AND", wide, ones(width))
    elif at.opcode == SIGN:
        spare = wanted_width(at) - width
        wide = at.emit("G_ASHR", at.emit("G_SHL", wide, spare), spare)
    return as_result(at, wide, at.opcode)


@expands(Action.WIDEN, "G_TRUNC")
def truncation(at: StepSite, value: str) -> Replacement:
    return as_result(at, widened(at, value))


@expands(RESIZE, "G_PTRTOINT")
def pointer_to_integer(at: StepSite, pointer: str) -> Replacement:
    if at.step.type_index or wanted_width(at) < min(at.width, at.width_of(pointer)):
        return None
    return as_result(at, _in_wide_type(at, pointer), ZERO)


@expands(RESIZE, "G_INTTOPTR", "G_PTR_ADD", "G_PTRMASK")
def pointer_operand(at: StepSite, *sources: str) -> Replacement:
    *pointer, integer = sources
    if not at.step.type_index or wanted_width(at) < min(at.width, at.width_of(integer)):
        return None
    return rebuild(at, *pointer, widened(at, integer, SIGN if at.opcode == "G_PTR_ADD" else ZERO))


@expands(RESIZE, "G_EXTRACT_VECTOR_ELT")
def extract_element(at: StepSite, vector: str, index: str) -> Replacement:
    if at.step.type_index == 2:
        return rebuild(at, vector, widened(at, index, ZERO))
    if at.step.action is Action.NARROW:
        return None
    return as_result(at, at.emit(at.opcode, widened(at, vector), index, type=Scalar(wanted_width(at))))


@expands(RESIZE, "G_INSERT_VECTOR_ELT")
def insert_element(at: StepSite, vector: str, element: str, index: str) -> Replacement:
    if at.step.type_index == 2:
        return rebuild(at, vector, element, widened(at, index, ZERO))
    if at.step.action is Action.NARROW:
        return None
    return as_result(at, at.emit(at.opcode, widened(at, vector), widened(at, element), index))


@expands(Action.WIDEN, "G_BUILD_VECTOR", "G_CONCAT_VECTORS", "G_SHUFFLE_VECTOR", "G_SPLAT_VECTOR")
def vector_of_parts(at: StepSite, *sources: str | Operand) -> Replacement:
    wide = [widened(at, source) if isinstance(source, str) else source for source in sources]
    if at.opcode == "G_SPLAT_VECTOR" and at.step.type_index:  # a splat truncates its source
        return rebuild(at, *wide)
    return as_result(at, at.emit(at.opcode, *wide, type=with_width(at.type, wanted_width(at))))


@expands(Action.WIDEN, "G_BUILD_VECTOR_TRUNC")
def truncated_elements(at: StepSite, *elements: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, *(widened(at, element) for element in elements))
    wide = [resized(at, element, wanted_width(at)) for element in elements]
    return as_result(at, at.merge(wide, Vector(len(wide), Scalar(wanted_width(at)))))


# Integer operations


def _by_signedness(at: StepSite) -> str:
    return SIGN if at.opcode.startswith("G_S") else ZERO


def _keeping_order(at: StepSite, value: str, is_signed: bool) -> str:
    """Sign extension keeps the unsigned order too, and 64-bit targets mostly hold words that way already."""
    return widened(at, value, SIGN if is_signed or at.width_of(value) == _WORD else ZERO)


@expands(Action.WIDEN, *_EXTENSIONS)
def arithmetic(at: StepSite, *sources: str) -> Replacement:
    wide = [widened(at, source, _EXTENSIONS[at.opcode]) for source in sources]
    found = at.emit_many(at.opcode, [at.type_of(wide[0])] * len(at.results), *wide)
    return [as_result(at, value) for value in found]


@expands(Action.WIDEN, "G_ICMP")
def comparison(at: StepSite, predicate: Predicate, left: str, right: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, _in_wide_type(at, predicate, left, right))
    left, right = (_keeping_order(at, side, predicate.name.startswith("s")) for side in (left, right))
    return at.compare(predicate.name, left, right, at.type)


@expands(Action.WIDEN, "G_SCMP", "G_UCMP")
def three_way_comparison(at: StepSite, *sources: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, _in_wide_type(at, *sources))
    return rebuild(at, *(_keeping_order(at, side, at.opcode == "G_SCMP") for side in sources))


@expands(Action.WIDEN, "G_SEXT_INREG")
def sign_extension(at: StepSite, value: str, bits: Imm) -> Replacement:
    return as_result(at, at.emit(at.opcode, widened(at, value), bits))


def _widen_flag(at: StepSite, left: str, right: str, *carry: str) -> Replacement:
    flag_type = at.type_of(at.results[1])
    types = [at.type, with_width(flag_type, wanted_width(at))]
    value, flag = at.emit_many(at.opcode, types, left, right, *(widened(at, bit, ZERO) for bit in carry))
    return value, at.resize(flag, at.width_of(at.results[1]))


def _does_not_fit(at: StepSite, wide: str) -> str:
    if _by_signedness(at) == SIGN:
        return overflow_flag(at, "ne", wide, at.emit("G_SEXT_INREG", wide, Imm(at.width)))
    return overflow_flag(at, "ne", at.emit("G_LSHR", wide, at.width), 0)


@expands(Action.WIDEN, "G_UADDO", "G_USUBO", "G_SADDO", "G_SSUBO", "G_UADDE", "G_USUBE", "G_SADDE", "G_SSUBE")
def with_carry(at: StepSite, left: str, right: str, *carry: str) -> Replacement:
    if at.step.type_index:
        return _widen_flag(at, left, right, *carry)
    opcode = "G_ADD" if "ADD" in at.opcode else "G_SUB"
    if at.opcode in ("G_UADDO", "G_USUBO"):
        value = at.emit(opcode, left, right)
        return value, overflow_flag(at, "ult", *((value, left) if opcode == "G_ADD" else (left, right)))
    wide = at.emit(opcode, widened(at, left, _by_signedness(at)), widened(at, right, _by_signedness(at)))
    for bit in carry:
        wide = at.emit(opcode, wide, widened(at, at.resize(bit, 1), ZERO))
    return as_result(at, wide), _does_not_fit(at, wide)


@expands(Action.WIDEN, "G_UMULO", "G_SMULO")
def checked_product(at: StepSite, left: str, right: str) -> Replacement:
    if at.step.type_index:
        return _widen_flag(at, left, right)
    left, right = (widened(at, side, _by_signedness(at)) for side in (left, right))
    if wanted_width(at) >= 2 * at.width:
        product = at.emit("G_MUL", left, right)
        return as_result(at, product), _does_not_fit(at, product)
    product, overflow = at.emit_many(at.opcode, [at.type_of(left), at.type_of(at.results[1])], left, right)
    return as_result(at, product), at.emit("G_OR", overflow, _does_not_fit(at, product))


@expands(Action.WIDEN, "G_UMULH", "G_SMULH")
def high_product(at: StepSite, left: str, right: str) -> Replacement:
    extension, spare = _by_signedness(at), wanted_width(at) - at.width
    right = widened(at, right, extension)
    if spare >= at.width:
        return as_result(at, at.emit("G_LSHR", at.emit("G_MUL", widened(at, left, extension), right), at.width))
    return as_result(at, at.emit(at.opcode, at.emit("G_SHL", widened(at, left), spare), right))


@expands(Action.WIDEN, "G_UADDSAT", "G_SADDSAT", "G_SSUBSAT")
def saturating(at: StepSite, left: str, right: str) -> Replacement:
    """At the top of the wide type if the target saturates there; otherwise the exact result, clamped."""
    spare = wanted_width(at) - at.width
    if at.is_legal(at.opcode, with_width(at.type, wanted_width(at))):
        left, right = (at.emit("G_SHL", widened(at, side), spare) for side in (left, right))
        return as_result(at, at.emit("G_LSHR", at.emit(at.opcode, left, right), spare))
    left, right = (widened(at, side, _by_signedness(at)) for side in (left, right))
    exact = at.emit("G_SUB" if at.opcode == "G_SSUBSAT" else "G_ADD", left, right)
    return as_result(at, clamped(at, exact, at.width, is_signed=at.opcode != "G_UADDSAT"))


def clamped(at: StepSite, value: str, bits: int, *, is_signed: bool) -> str:
    """The nearest value that fits in `bits`."""
    if not is_signed:
        return at.emit("G_UMIN", value, ones(bits))
    return at.emit("G_SMAX", at.emit("G_SMIN", value, ones(bits - 1)), -(1 << bits - 1))


@expands(Action.WIDEN, "G_CTPOP", "G_CTLZ", "G_CTTZ", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF", "G_CTLS")
def bit_count(at: StepSite, value: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, _in_wide_type(at, value))
    width = at.width_of(value)
    spare = wanted_width(at) - width
    if at.opcode in ("G_CTLZ", "G_CTLS"):
        count = at.emit("G_SUB", at.emit(at.opcode, widened(at, value, ZERO if at.opcode == "G_CTLZ" else SIGN)), spare)
    elif at.opcode == "G_CTLZ_ZERO_UNDEF":
        count = at.emit(at.opcode, at.emit("G_SHL", widened(at, value), spare))
    elif at.opcode == "G_CTTZ":
        count = at.emit("G_CTTZ_ZERO_UNDEF", at.emit("G_OR", widened(at, value), 1 << width))
    else:
        count = at.emit(at.opcode, widened(at, value, ZERO if at.opcode == "G_CTPOP" else ANY))
    return as_result(at, count, ZERO)


@expands(Action.WIDEN, "G_BSWAP", "G_BITREVERSE")
def reversal(at: StepSite, value: str) -> Replacement:
    return as_result(at, at.emit("G_LSHR", at.emit(at.opcode, widened(at, value)), wanted_width(at) - at.width))


@expands(Action.WIDEN, "G_UBFX", "G_SBFX")
def bit_field(at: StepSite, value: str, *bounds: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, value, *(resized(at, bound, wanted_width(at), ZERO) for bound in bounds))
    return as_result(at, at.emit(at.opcode, widened(at, value), *bounds))


# Floats in a wider format, and the integer operands and results of float operations


def _extended(at: StepSite, value: str, bits: int | None = None) -> str:
    return at.emit("G_FPEXT", value, type=with_width(at.type_of(value), bits or wanted_width(at)))


def _rounded(at: StepSite, value: str) -> str:
    return at.emit("G_FPTRUNC", value, type=at.type)


@expands(Action.WIDEN, *_ROUNDED_ONCE_MORE.split())
def float_arithmetic(at: StepSite, *sources: str) -> Replacement:
    """The next format has over twice the precision, so rounding twice gives what rounding once would."""
    wide = [_extended(at, source) for source in sources]
    found = at.emit_many(at.opcode, [at.type_of(wide[0])] * len(at.results), *wide, flags=at.flags)
    return [_rounded(at, value) for value in found]


@expands(Action.WIDEN, "G_FMA")
def fused(at: StepSite, *sources: str) -> Replacement:
    """In single precision, a small addend could be lost before it breaks a tie between two halves."""
    if at.width != _HALF:
        return None
    left, right, addend = (_extended(at, source, _DOUBLE) for source in sources)
    return _rounded(at, at.emit(at.opcode, left, right, addend, flags=at.flags))


@expands(Action.WIDEN, "G_FMAD")
def unfused(at: StepSite, left: str, right: str, addend: str) -> Replacement:
    return at.emit("G_FADD", at.emit("G_FMUL", left, right, flags=at.flags), addend, flags=at.flags)


@expands(Action.WIDEN, "G_FNEG", "G_FABS")
def sign_change(at: StepSite, value: str) -> Replacement:
    """On the bits, since a conversion would change a NaN."""
    opcode, mask = ("G_XOR", -1 << at.width - 1) if at.opcode == "G_FNEG" else ("G_AND", ones(at.width - 1))
    return as_result(at, at.emit(opcode, widened(at, value), mask))


@expands(Action.WIDEN, "G_FCOPYSIGN")
def copy_sign(at: StepSite, magnitude: str, sign: str) -> Replacement:
    spare = wanted_width(at) - at.width_of(sign if at.step.type_index else magnitude)
    if at.step.type_index:
        return rebuild(at, magnitude, at.emit("G_SHL", widened(at, sign), spare))
    at_top = at.emit(at.opcode, at.emit("G_SHL", widened(at, magnitude), spare), sign)
    return as_result(at, at.emit("G_LSHR", at_top, spare))


@expands(Action.WIDEN, "G_FCMP")
def float_comparison(at: StepSite, predicate: Predicate, left: str, right: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, predicate, _extended(at, left), _extended(at, right))
    return as_result(at, _in_wide_type(at, predicate, left, right))


@expands(Action.WIDEN, "G_IS_FPCLASS")
def classification(at: StepSite, value: str, classes: Operand) -> Replacement:
    """Only the answer: a subnormal number is normal in a wider format."""
    return None if at.step.type_index else as_result(at, _in_wide_type(at, value, classes))


@expands(Action.WIDEN, "G_FPEXT")
def float_extension(at: StepSite, value: str) -> Replacement:
    return rebuild(at, _extended(at, value)) if at.step.type_index and wanted_width(at) < at.width else None


@expands(Action.WIDEN, "G_SITOFP", "G_UITOFP")
def from_integer(at: StepSite, value: str) -> Replacement:
    if at.step.type_index:
        return at.emit(at.opcode, widened(at, value, SIGN if at.opcode == "G_SITOFP" else ZERO), type=at.type)
    # An integer that single precision would round is infinite as a half either way.
    is_exact = at.width == _HALF or at.width_of(value) <= at.width
    return _rounded(at, _in_wide_type(at, value)) if is_exact else None


@expands(Action.WIDEN, *_TO_INTEGER, "G_FPTOSI_SAT", "G_FPTOUI_SAT")
def to_integer(at: StepSite, value: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, _extended(at, value))
    wide = _in_wide_type(at, value)
    if at.opcode.endswith("_SAT"):
        wide = clamped(at, wide, at.width, is_signed=at.opcode == "G_FPTOSI_SAT")
    return as_result(at, wide)


@expands(Action.NARROW, "G_FPTOSI", "G_FPTOUI")
def half_to_integer(at: StepSite, value: str) -> Replacement:
    if at.step.type_index or at.width_of(value) != _HALF or wanted_width(at) < _HALF_INTEGER_BITS:
        return None
    return as_result(at, _in_wide_type(at, value), SIGN if at.opcode == "G_FPTOSI" else ZERO)


@expands(Action.WIDEN, "G_FLDEXP", "G_FPOWI")
def with_exponent(at: StepSite, value: str, exponent: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, value, widened(at, exponent, SIGN))
    return _rounded(at, _in_wide_type(at, _extended(at, value), exponent))


@expands(Action.NARROW, "G_FLDEXP")
def narrow_exponent(at: StepSite, value: str, exponent: str) -> Replacement:
    """Sixteen bits of exponent already take any double to zero or infinity."""
    if not at.step.type_index or wanted_width(at) < _HALF or at.width > _DOUBLE:
        return None
    return rebuild(at, value, at.resize(clamped(at, exponent, wanted_width(at), is_signed=True), wanted_width(at)))


@expands(Action.WIDEN, "G_FFREXP")
def fraction_and_exponent(at: StepSite, value: str) -> Replacement:
    wide = with_width(at.type, wanted_width(at))
    if at.step.type_index:
        fraction, exponent = at.emit_many(at.opcode, [at.type, wide], value, flags=at.flags)
        return fraction, at.resize(exponent, at.width_of(at.results[1]))
    types = [wide, at.type_of(at.results[1])]
    fraction, exponent = at.emit_many(at.opcode, types, _extended(at, value), flags=at.flags)
    return _rounded(at, fraction), exponent
