"""Floats: what the hardware has, and the rest built from its approximations.

Those have no double precision and no denormals, so a small source is scaled first and the result scaled back. Division
and square roots are then refined until they round correctly, unless `afn` allows less.
"""

from __future__ import annotations

import math

from mirtool.ir import Imm, Intrinsic, Scalar
from mirtool.machine import Machine
from mirtool.passes.legalize.lower_floats import extreme_number
from mirtool.passes.legalize.lower_integers import negated_if
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.floats import SINGLE, float_literal, format_of
from mirtool.targets.amdgpu.float_mode import declared_mode
from mirtool.transform.policy import (
    S1,
    S16,
    S32,
    S64,
    Policy,
    custom,
    fit,
    legal,
    lower,
    only,
    scalarize,
    when,
    widen_half,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement

from .shorthands import (
    PREFIX,
    V2S16,
    call,
    choose,
    compute,
    has_halves,
    holds,
    in_pairs,
    in_single_precision,
    packed,
    residual,
    scale_if,
    sign_of,
)

_ALWAYS_LOWERED = (
    *("G_FCOPYSIGN", "G_INTRINSIC_ROUND", "G_FRINT", "G_FNEARBYINT", "G_FPOWI", "G_FMODF", "G_FSINCOS"),
    *("G_LROUND", "G_LLROUND", "G_INTRINSIC_LRINT", "G_INTRINSIC_LLRINT", "G_FPTOSI_SAT", "G_FPTOUI_SAT"),
)
_ROUNDINGS = ("G_FFLOOR", "G_FCEIL", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUNDEVEN")
_FIRST_TO_ROUND_DOUBLES = 7
_FIRST_WITH_SOUND_SCALE_FLAG = 7
_FIRST_WITH_SOUND_FREXP = 7
_ZERO_OR_PLUS_INFINITY = 0x260  # as a mask of G_IS_FPCLASS
_LEAST_EXPONENT = -126  # of a normal single
_BEYOND_ALL_EXPONENTS = 200.0
_BITS_PER_DIGIT = {
    "G_FLOG": math.log2(math.e),
    "G_FEXP": math.log2(math.e),
    "G_FLOG10": math.log2(10),
    "G_FEXP10": math.log2(10),
}
_FORMATS = (S16, S32, S64)


# What the hardware has, or a generic step brings there


def float_rules(policy: Policy, machine: Machine) -> None:
    halves = [S16] * has_halves(machine)
    floats = (*halves, S32, S64)
    usual = (legal(*floats), *packed(machine), widen_half(S32))
    policy.on("G_FADD", "G_FMUL", "G_FMA", "G_FCANONICALIZE", "G_FMINNUM_IEEE", "G_FMAXNUM_IEEE")(*usual)
    policy.on("G_STRICT_FADD", "G_STRICT_FMUL", "G_STRICT_FMA")(*usual)
    policy.on("G_FNEG", "G_FABS")(legal(S16, S32, S64, V2S16), in_pairs(), scalarize())
    if machine.has("vop3p"):
        policy.on("G_FSUB")(only(lower, V2S16), in_pairs())
    policy.on("G_FSUB", "G_STRICT_FSUB")(legal(*halves, S32), only(lower, S64), scalarize(), widen_half(S32))
    unfused = [*halves * (machine.generation <= 9), *[S32] * machine.has("mad-mac-f32-insts")]
    policy.on("G_FMAD")(only(custom(_keep_if_flushing), *unfused), scalarize(), lower)

    pairs = [V2S16] * machine.has("vop3p")
    policy.on("G_FMINNUM", "G_FMAXNUM", "G_FMINIMUMNUM", "G_FMAXIMUMNUM")(
        only(custom(min_or_max), *floats, *pairs), *usual[1:]
    )
    propagating = usual if machine.has("ieee-minimum-maximum-insts") else (scalarize(), lower)
    policy.on("G_FMINIMUM", "G_FMAXIMUM")(*propagating)

    rounded = floats if machine.has("ci-insts") else (S32,)
    policy.on("G_FFLOOR", "G_FCEIL", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUNDEVEN")(
        legal(*rounded), scalarize(), widen_half(S32)
    )
    policy.on("G_FSQRT", "G_FLOG2", "G_FEXP2")(legal(*halves), scalarize(), widen_half(S32))
    policy.on("G_FLDEXP", "G_STRICT_FLDEXP")(
        legal((S32, S32), (S64, S32), *((half, half) for half in halves)), scalarize()
    )
    policy.on("G_FLDEXP")(only(custom(_fit_exponent), *floats), widen_half(S32))
    policy.on("G_FCMP", "G_IS_FPCLASS")(legal(*((S1, type) for type in floats)), scalarize())
    policy.on("G_FCMP")(widen_half(S32, 1))
    policy.on("G_IS_FPCLASS")(lower)
    policy.on("G_FCONSTANT")(legal(S16, S32, S64))
    policy.on("G_FCOPYSIGN")(only(lower, (V2S16, V2S16)), when(lambda query: len(set(query.types)) == 1, in_pairs()))
    policy.on(*_ALWAYS_LOWERED)(scalarize(), lower)
    _add_conversions(policy, halves)


def _add_conversions(policy: Policy, halves: list[Scalar]) -> None:
    same = [(half, half) for half in halves]
    policy.on("G_FPTRUNC")(legal((S32, S64), (S16, S32)), scalarize(), lower)
    policy.on("G_FPEXT")(legal((S64, S32), (S32, S16)), only(custom(_extend_twice), (S64, S16)), scalarize())
    policy.on("G_INTRINSIC_FPTRUNC_ROUND")(legal((S16, S32), (S32, S64)), scalarize())
    policy.on("G_SITOFP", "G_UITOFP")(
        legal((S32, S32), (S64, S32), (S16, S32), *same),
        scalarize(),
        when(lambda query: query.types[1] == S1, lower),
        when(lambda query: query.width(1) < 64, fit(32, 64, index=1)),
        widen_half(S32),
    )
    policy.on("G_FPTOSI", "G_FPTOUI")(
        legal((S32, S32), (S32, S64), (S32, S16), *same),
        scalarize(),
        when(lambda query: query.width() < 64, fit(32, 64)),
        widen_half(S32, 1),
    )


def _extend_twice(at: StepSite, value: str) -> Replacement:
    return at.emit("G_FPEXT", at.emit("G_FPEXT", value, type=S32, flags=at.flags), type=S64, flags=at.flags)


def _fit_exponent(at: StepSite, value: str, exponent: str) -> Replacement:
    """An exponent that is too wide is clamped: the result has overflowed or vanished long before."""
    bits = 16 if at.width == 16 else 32
    if at.width_of(exponent) > bits:
        limit = 1 << bits - 1
        exponent = at.emit("G_SMIN", at.emit("G_SMAX", exponent, -limit), limit - 1)
    return at.emit("G_FLDEXP", value, at.resize(exponent, bits, "G_SEXT"), flags=at.flags)


def _keep_if_flushing(at: StepSite, left: str, right: str, addend: str) -> Replacement:
    """The hardware's unfused multiply-add always flushes denormals."""
    mode = declared_mode(at.function)
    if mode is not None and at.width in mode.flushed_inputs & mode.flushed_outputs:
        return IN_PLACE
    return at.emit("G_FADD", at.emit("G_FMUL", left, right, flags=at.flags), addend, flags=at.flags)


def min_or_max(at: StepSite, left: str, right: str) -> Replacement:
    """In IEEE mode a signalling NaN would win over a number, so it is made quiet first."""
    mode = declared_mode(at.function)
    if mode is None:
        return None
    if not mode.ieee and at.opcode in ("G_FMINNUM", "G_FMAXNUM"):
        return IN_PLACE
    return extreme_number(at, left, right)


def float_expansion_rules(policy: Policy, machine: Machine) -> None:
    halves = [S16] if machine.has("16-bit-insts") else []
    policy.on("G_FDIV")(scalarize(), only(custom(_divide), *halves, S32, S64), only(custom(in_single_precision), S16))
    policy.on("G_FSQRT")(only(custom(_single_root), S32), only(custom(_double_root), S64))
    if machine.generation < _FIRST_TO_ROUND_DOUBLES:
        policy.on(*_ROUNDINGS)(only(custom(_round_double), S64))
    policy.on("G_FFREXP")(scalarize(), only(custom(_split_exponent), S16, S32, S64))


# Division


def _divide(at: StepSite, dividend: str, divisor: str) -> str | None:
    if "afn" in at.flags and at.width < 64:
        inverse = call(at, "rcp", divisor)
        return inverse if _is_one(at, dividend) else at.emit("G_FMUL", dividend, inverse, flags=at.flags)
    mode = declared_mode(at.function)
    if at.width == 16:
        quotient = _half_quotient(at, dividend, divisor)
    elif at.width == 64:
        quotient = _scaled_quotient(at, dividend, divisor)
    elif mode is None or _has_dynamic_mode(at):
        return None
    elif 32 in mode.flushed_outputs:
        quotient = _flushed_quotient(at, dividend, divisor)
    elif 32 in mode.flushed_inputs:
        return None
    else:
        quotient = _scaled_quotient(at, dividend, divisor)
    # It gives the results for zeros, infinities and NaNs, whatever the steps before it made of them.
    return call(at, "div.fixup", quotient, divisor, dividend)


def _is_one(at: StepSite, value: str) -> bool:
    found = at.match(value, "G_FCONSTANT")
    return found is not None and float_literal(found[0])[0] == format_of(at.width).one


def _has_dynamic_mode(at: StepSite) -> bool:
    attributes = at.function.ir.attributes
    return "dynamic" in (attributes.get("denormal-fp-math-f32") or attributes.get("denormal-fp-math", ""))


def _half_quotient(at: StepSite, *halves: str) -> str:
    """A quotient of halves is never so near a tie that the error of one corrected single could cross it."""
    dividend, divisor = (at.emit("G_FPEXT", half, type=S32) for half in halves)
    inverse = call(at, "rcp", divisor)
    quotient = at.emit("G_FMUL", dividend, inverse)
    corrected = at.emit("G_FMA", residual(at, dividend, divisor, quotient), inverse, quotient)
    return at.emit("G_FPTRUNC", corrected, type=S16)


def _last_step(at: StepSite, dividend: str, divisor: str) -> tuple[str, str, str]:
    """The sources of the fused multiply-add that gives the correctly rounded quotient.

    Newton's step cannot mend the reciprocal of a significand of all ones. Like llc, this trusts the hardware there.
    """
    inverse = call(at, "rcp", divisor)
    for _ in range(at.width // 32):
        inverse = at.emit("G_FMA", residual(at, 1.0, divisor, inverse), inverse, inverse)
    quotient = at.emit("G_FMUL", dividend, inverse)
    if at.width == 32:
        quotient = at.emit("G_FMA", residual(at, dividend, divisor, quotient), inverse, quotient)
    return residual(at, dividend, divisor, quotient), inverse, quotient


def _scaled_quotient(at: StepSite, dividend: str, divisor: str) -> str:
    """The hardware scales the operands so that no step overflows, and says whether the last must undo that."""
    scale = Intrinsic(PREFIX + "div.scale")
    below, _ = at.emit_many("G_INTRINSIC", [at.type, S1], scale, dividend, divisor, Imm(0))
    above, is_scaled = at.emit_many("G_INTRINSIC", [at.type, S1], scale, dividend, divisor, Imm(-1))
    if at.width == 64 and at.machine.generation < _FIRST_WITH_SOUND_SCALE_FLAG:
        is_scaled = at.emit("G_XOR", _same_high_word(at, dividend, above), _same_high_word(at, divisor, below))
    return call(at, "div.fmas", *_last_step(at, above, below), is_scaled)


def _same_high_word(at: StepSite, first: str, second: str) -> str:
    return at.compare("eq", at.unmerge(first, S32)[1], at.unmerge(second, S32)[1])


def _flushed_quotient(at: StepSite, dividend: str, divisor: str) -> str:
    """The hardware's scaling leaves denormal residuals, which this mode would lose. Significands leave none."""
    above, below = (call(at, "frexp.mant", value) for value in (dividend, divisor))
    exponent = at.emit("G_SUB", *(call(at, "frexp.exp", value) for value in (dividend, divisor)))
    return at.emit("G_FLDEXP", at.emit("G_FMA", *_last_step(at, above, below)), exponent)


# Square roots. A small source is scaled up first, so that no residual is denormal.


def _single_root(at: StepSite, value: str) -> str:
    """The estimate or one of its neighbours. For a zero, an infinity or a NaN, neither comparison holds."""
    if "afn" in at.flags:
        return call(at, "sqrt", value)
    is_small = holds(at, "olt", value, 2.0**-64)
    square = scale_if(at, is_small, value, 96)
    estimate = call(at, "sqrt", square)
    below, above = at.emit("G_ADD", estimate, -1), at.emit("G_ADD", estimate, 1)
    root = at.select(holds(at, "ole", residual(at, square, below, estimate), 0.0), below, estimate)
    root = at.select(holds(at, "ogt", residual(at, square, above, estimate), 0.0), above, root)
    return scale_if(at, is_small, root, -48)


def _double_root(at: StepSite, value: str) -> str:
    """One of Goldschmidt's steps on the root and half its reciprocal, then two of Newton's on the root."""
    is_small = holds(at, "olt", value, 2.0**-768)
    square = scale_if(at, is_small, value, 256)
    inverse = call(at, "rsq", square)
    root, half_inverse = at.emit("G_FMUL", square, inverse), compute(at, "G_FMUL", inverse, 0.5)
    error = residual(at, 0.5, half_inverse, root)
    root, half_inverse = (at.emit("G_FMA", each, error, each) for each in (root, half_inverse))
    for _ in range(2):
        root = at.emit("G_FMA", residual(at, square, root, root), half_inverse, root)
    is_own_root = at.emit("G_IS_FPCLASS", square, Imm(_ZERO_OR_PLUS_INFINITY), type=S1)
    return at.select(is_own_root, square, scale_if(at, is_small, root, -128))


# Rounding and exponents


def _round_double(at: StepSite, value: str) -> str:
    """Adding 2**52 leaves no bits for a fraction. Larger numbers have none."""
    size = at.emit("G_FABS", value)
    nearest = compute(at, "G_FSUB", compute(at, "G_FADD", size, 2.0**52), 2.0**52)
    whole = at.select(holds(at, "olt", size, 2.0**52), nearest, size)
    if at.opcode == "G_INTRINSIC_TRUNC":
        whole = at.select(holds(at, "ogt", whole, size), compute(at, "G_FSUB", whole, 1.0), whole)
    elif at.opcode != "G_INTRINSIC_ROUNDEVEN":
        predicate, step = ("ogt", -1.0) if at.opcode == "G_FFLOOR" else ("olt", 1.0)
        whole = at.emit("G_FCOPYSIGN", whole, value)
        whole = at.select(holds(at, predicate, whole, value), compute(at, "G_FADD", whole, step), whole)
    return at.emit("G_FCOPYSIGN", whole, value)


def _split_exponent(at: StepSite, value: str) -> list[str]:
    is_widened = at.width == 16 and not at.machine.has("16-bit-insts")
    if is_widened:
        value = at.emit("G_FPEXT", value, type=S32)
    significand = call(at, "frexp.mant", value)
    exponent = call(at, "frexp.exp", value, type=S16 if at.width_of(value) == 16 else S32)
    if at.machine.generation < _FIRST_WITH_SOUND_FREXP:
        significand = at.select(holds(at, "olt", at.emit("G_FABS", value), math.inf), significand, value)
    if is_widened:
        significand = at.emit("G_FPTRUNC", significand, type=S16)
    return [significand, at.resize(exponent, at.width_of(at.results[1]), "G_SEXT")]


# Logarithms, powers and sines


def transcendental_rules(policy: Policy, machine: Machine) -> None:
    if machine.has("16-bit-insts"):
        policy.on("G_FLOG2", "G_FEXP2")(legal(S16))
    for opcodes, expansion in (
        (["G_FLOG2"], _binary_logarithm),
        (["G_FLOG", "G_FLOG10"], _logarithm),
        (["G_FEXP2"], _power_of_two),
        (["G_FEXP", "G_FEXP10"], _exponential),
        (["G_FPOW"], _power),
        (["G_FSIN", "G_FCOS"], _sine),
    ):
        policy.on(*opcodes)(scalarize(), only(custom(in_single_precision), S16), only(custom(expansion), S32))


def _binary_logarithm(at: StepSite, value: str) -> str:
    mode = declared_mode(at.function)
    if mode is not None and 32 in mode.flushed_inputs:
        return call(at, "log", value)
    is_small = holds(at, "olt", value, 2.0**_LEAST_EXPONENT)
    return at.emit("G_FSUB", call(at, "log", scale_if(at, is_small, value, 32)), choose(at, is_small, 32.0, 0.0))


def _power_of_two(at: StepSite, exponent: str) -> str:
    mode = declared_mode(at.function)
    if mode is not None and 32 in mode.flushed_outputs:
        return call(at, "exp2", exponent)
    is_small = holds(at, "olt", exponent, float(_LEAST_EXPONENT))
    raised = at.emit("G_FADD", exponent, choose(at, is_small, 64.0, 0.0))
    return scale_if(at, is_small, call(at, "exp2", raised), -64)


def _long_product(at: StepSite, value: str, factor: float) -> tuple[str, str]:
    """The rounded product of a finite value, and what it lacks of the exact one."""
    head = SINGLE.decode(SINGLE.encode(factor))
    product = compute(at, "G_FMUL", value, head)
    lost = compute(at, "G_FMA", value, head, at.emit("G_FNEG", product))
    return product, compute(at, "G_FMA", value, factor - head, lost)


def _logarithm(at: StepSite, value: str) -> str:
    binary, factor = _binary_logarithm(at, value), 1 / _BITS_PER_DIGIT[at.opcode]
    if "afn" in at.flags:
        return compute(at, "G_FMUL", binary, factor)
    is_finite = holds(at, "olt", at.emit("G_FABS", binary), math.inf)
    return at.select(is_finite, at.emit("G_FADD", *_long_product(at, binary, factor)), binary)


def _exponential(at: StepSite, value: str) -> str:
    """The whole part of the binary exponent is taken out first, so that the fraction keeps all its bits."""
    factor = _BITS_PER_DIGIT[at.opcode]
    if "afn" in at.flags:
        return _power_of_two(at, compute(at, "G_FMUL", value, factor))
    exponent, lost = _long_product(at, value, factor)
    whole = at.emit("G_INTRINSIC_ROUNDEVEN", exponent)
    fraction = at.emit("G_FADD", at.emit("G_FSUB", exponent, whole), lost)
    power = at.emit("G_FLDEXP", call(at, "exp2", fraction), at.emit("G_FPTOSI", whole))
    is_in_range = holds(at, "olt", at.emit("G_FABS", exponent), _BEYOND_ALL_EXPONENTS)
    return at.select(is_in_range, power, call(at, "exp2", exponent))


def _power(at: StepSite, base: str, exponent: str) -> str:
    """The legacy product of zero and anything is zero, which makes the zeroth power of anything 1."""
    return _power_of_two(at, call(at, "fmul.legacy", _binary_logarithm(at, base), exponent))


def _sine(at: StepSite, angle: str) -> str:
    turns = compute(at, "G_FMUL", angle, 1 / math.tau)
    if at.machine.has("trig-reduced-range"):
        turns = call(at, "fract", turns)
    return call(at, "sin" if at.opcode == "G_FSIN" else "cos", turns)


# Conversions to and from 64-bit integers, and from doubles to halves


def conversion_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_SITOFP", "G_UITOFP")(only(custom(_from_integer), *((format, S64) for format in _FORMATS)))
    policy.on("G_FPTOSI", "G_FPTOUI")(only(custom(_to_integer), *((S64, format) for format in _FORMATS)))
    policy.on("G_FPTRUNC")(only(custom(_double_to_half), (S16, S64)))


def _from_integer(at: StepSite, value: str) -> str:
    if at.width == 16:  # a single is exact for every integer that does not overflow a half
        return at.emit("G_FPTRUNC", at.emit(at.opcode, value, type=S32), type=S16)
    if at.width == 64:
        low, high = at.unmerge(value, S32)
        upper = at.emit("G_FLDEXP", at.emit(at.opcode, high, type=S64), at.make_constant(32, S32))
        return at.emit("G_FADD", upper, at.emit("G_UITOFP", low, type=S64))
    if at.opcode == "G_UITOFP":
        return _single_from_unsigned(at, value)
    size = _single_from_unsigned(at, negated_if(at, sign_of(at, value), value))
    return at.emit("G_OR", size, at.emit("G_AND", at.unmerge(value, S32)[1], 1 << 31))


def _single_from_unsigned(at: StepSite, value: str) -> str:
    """The leading 32 bits round as the whole does, if their last also says whether any later one is set."""
    shift = at.emit("G_CTLZ", at.unmerge(value, S32)[1])
    low, high = at.unmerge(at.emit("G_SHL", value, shift), S32)
    leading = at.emit("G_OR", high, at.emit("G_UMIN", low, 1))
    return at.emit("G_FLDEXP", at.emit("G_UITOFP", leading), at.emit("G_SUB", 32, shift))


def _to_integer(at: StepSite, value: str) -> str:
    is_signed, bits = at.opcode == "G_FPTOSI", at.width_of(value)
    if bits == 16:
        return at.resize(at.emit(at.opcode, value, type=S32), at.width, "G_SEXT" if is_signed else "G_ZEXT")
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    if is_signed and bits == 32:  # the low word of a negative number may need more bits than a single has
        sign = at.merge([sign_of(at, value)] * 2, S64)
        return negated_if(at, sign, _in_words(at, "G_FPTOUI", at.emit("G_FABS", whole)))
    return _in_words(at, at.opcode, whole)


def _in_words(at: StepSite, convert_high: str, whole: str) -> str:
    high = at.emit("G_FFLOOR", compute(at, "G_FMUL", whole, 2.0**-32))
    low = compute(at, "G_FMA", high, -(2.0**32), whole)
    return at.merge([at.emit("G_FPTOUI", low, type=S32), at.emit(convert_high, high, type=S32)], S64)


def _double_to_half(at: StepSite, value: str) -> str:
    """Through the single that is rounded to odd, which a second rounding cannot mistake for a tie."""
    nearest = at.emit("G_FPTRUNC", value, type=S32)
    rounded, exact = at.emit("G_FABS", at.emit("G_FPEXT", nearest, type=S64)), at.emit("G_FABS", value)
    toward_zero = at.select(holds(at, "ogt", rounded, exact), at.emit("G_ADD", nearest, -1), nearest)
    odd = at.select(holds(at, "one", rounded, exact), at.emit("G_OR", toward_zero, 1), nearest)
    return at.emit("G_FPTRUNC", odd, type=S16)
