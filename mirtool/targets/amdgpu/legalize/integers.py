"""Integers: the hardware computes in 32 bits, in 16 on later GPUs, and little in 64. It cannot divide."""

from __future__ import annotations

from mirtool.ir import Imm, Scalar, TypedFloat
from mirtool.machine import Machine
from mirtool.passes.legalize.lower_integers import negated_if
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.floats import SINGLE, float_literal
from mirtool.semantics.value import ones
from mirtool.transform.policy import (
    S1,
    S16,
    S32,
    S64,
    S128,
    Policy,
    Query,
    custom,
    fit,
    legal,
    lower,
    only,
    scalarize,
    split,
    up_to,
    when,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement

from .floats import min_or_max
from .shorthands import (
    V2S16,
    V2S32,
    V4S16,
    arithmetic,
    compute,
    has_halves,
    in_pairs,
    is_plain_pointer,
    packed,
    resize,
    sign_of,
)

_ALWAYS_LOWERED = (
    *("G_SADDO", "G_SSUBO", "G_SADDE", "G_SSUBE", "G_SSHLSAT", "G_USHLSAT"),
    *("G_ROTL", "G_ROTR", "G_SCMP", "G_UCMP", "G_ABDS", "G_ABDU"),
)
_DIVISIONS = ("G_UDIV", "G_UREM", "G_UDIVREM", "G_SDIV", "G_SREM", "G_SDIVREM")
_ROUNDING = 2.0**-24  # the relative error of one rounding; the hardware's reciprocal may be off by two
_CORRECTIONS = 2
_NEVER_SIGNALLING = ("G_FADD", "G_FSUB", "G_FMUL", "G_FMA", "G_FCANONICALIZE", "G_SITOFP", "G_UITOFP")


# Arithmetic, logic, shifts, comparisons and bit counts


def integer_rules(policy: Policy, machine: Machine) -> None:
    _add_arithmetic(policy, machine)
    _add_bit_operations(policy, machine)
    _add_bit_counts(policy, machine)
    compared = (*[16] * has_halves(machine), 32, 64)
    policy.on("G_ICMP")(
        legal(*((S1, Scalar(bits)) for bits in compared), (S32, S32), (S32, S64)),
        when(lambda query: is_plain_pointer(query, 1), legal(S1, S32)),
        scalarize(),
        fit(32, 64, index=1),
    )
    policy.on(*_ALWAYS_LOWERED)(scalarize(), lower)


def _add_arithmetic(policy: Policy, machine: Machine) -> None:
    if machine.generation >= 12:
        policy.on("G_ADD", "G_SUB", "G_MUL")(legal(S64))
    if machine.has("ci-insts"):
        policy.on("G_MUL")(only(custom(_multiply), S64), only(fit(64), S128))
        policy.on("G_UMULH")(only(custom(_multiply_high), S64))
    policy.on("G_ADD", "G_SUB", "G_MUL")(*arithmetic(machine))
    policy.on("G_UMULH")(only(fit(32), S64))
    policy.on("G_UMULH", "G_SMULH")(legal(S32), scalarize(), lower)
    policy.on("G_UMULO", "G_SMULO")(scalarize(), up_to(16, fit(32)), lower)
    carries = legal((S32, S1), (S32, S32))
    policy.on("G_UADDO", "G_USUBO", "G_UADDE", "G_USUBE")(carries, scalarize(), fit(32))
    policy.on("G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX", "G_ABS")(
        *(up_to(32, clause) for clause in arithmetic(machine)), scalarize(), lower
    )
    for opcodes, feature in (("G_UADDSAT", "G_USUBSAT"), "int-clamp-insts"), (("G_SADDSAT", "G_SSUBSAT"), "vop3p"):
        clamping = arithmetic(machine) if machine.has(feature) else []
        policy.on(*opcodes)(*(up_to(32, clause) for clause in clamping), scalarize(), lower)


def _add_bit_operations(policy: Policy, machine: Machine) -> None:
    policy.on("G_AND", "G_OR", "G_XOR")(
        legal(S1, S16, S32, S64, V2S16, V4S16, V2S32),
        in_pairs(),
        when(lambda query: query.width() == 32, split(2)),
        scalarize(),
        fit(32, 64),
    )
    shifts = policy.on("G_SHL", "G_LSHR", "G_ASHR")
    shifts(legal((S32, S32), (S64, S32)), *packed(machine, (V2S16, V2S16)))
    if has_halves(machine):
        shifts(legal((S16, S16)), up_to(16, fit(16)), only(resize(16, 1), S16))
    shifts(up_to(32, fit(32)), resize(32, 1), fit(32, 64))
    policy.on("G_SEXT_INREG")(legal(S32, S64))
    if machine.has("vop3p"):
        policy.on("G_SEXT_INREG")(only(lower, V2S16), in_pairs())
    policy.on("G_SEXT_INREG")(scalarize(), up_to(64, fit(32, 64)), lower)
    policy.on("G_SBFX", "G_UBFX")(legal((S32, S32), (S64, S32)), scalarize(), resize(32, 1), up_to(64, fit(32, 64)))
    policy.on("G_FSHR")(legal((S32, S32)), only(resize(32, 1), S32))
    if machine.has("vop3p"):
        policy.on("G_FSHL", "G_FSHR")(only(lower, V2S16), in_pairs())
    policy.on("G_FSHL", "G_FSHR")(scalarize(), lower)
    if has_halves(machine):
        policy.on("G_BSWAP")(legal(S16, V2S16), in_pairs())
    policy.on("G_BSWAP")(legal(S32), scalarize(), fit(32))
    policy.on("G_BITREVERSE")(legal(S32, S64), scalarize(), fit(32, 64))


def _add_bit_counts(policy: Policy, machine: Machine) -> None:
    forms = (S32, S32), (S32, S64)
    counts = ("G_CTPOP", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")
    policy.on(*counts)(legal(*forms))
    if not machine.has("int-clamp-insts"):  # llc would join the two halves' searches with a saturating addition
        policy.on("G_CTLZ", "G_CTTZ")(only(fit(32, index=1), (S32, S64)))
    policy.on("G_CTLZ", "G_CTTZ")(only(custom(_count_zeros), *forms))
    policy.on(*counts, "G_CTLZ", "G_CTTZ")(scalarize(), when(_has_other_count, custom(_count_in_a_word)))
    policy.on(*counts, "G_CTLZ", "G_CTTZ")(fit(32, 64, index=1))


def _has_other_count(query: Query) -> bool:
    return query.types[0] != S32


def _count_in_a_word(at: StepSite, value: str) -> Replacement:
    return at.resize(at.emit(at.opcode, value, type=S32), at.width, "G_ZEXT")


def _count_zeros(at: StepSite, value: str) -> Replacement:
    """The hardware's searches give all ones for zero."""
    search = "G_AMDGPU_FFBH_U32" if at.opcode == "G_CTLZ" else "G_AMDGPU_FFBL_B32"
    return at.emit("G_UMIN", at.emit(search, value, type=S32), at.width_of(value))


def _halves(at: StepSite, value: str) -> tuple[str, str | None]:
    """The high half is None where it is plainly zero."""
    constant = at.constant(value)
    if constant is not None:
        return at.make_constant(constant, S32), at.make_constant(constant >> 32, S32) if constant >> 32 else None
    low, high = at.unmerge(value, S32)
    extended, merged = at.match(value, "G_ZEXT"), at.match(value, "G_MERGE_VALUES")
    is_short = (extended and at.width_of(extended[0]) <= 32) or (
        merged and len(merged) == 2 and at.constant(merged[1]) == 0
    )
    return low, None if is_short else high


def _multiply_add(at: StepSite, left: str, right: str, addend: str | int) -> str:
    return at.emit_many("G_AMDGPU_MAD_U64_U32", [S64, S1], left, right, addend)[0]


def _multiply(at: StepSite, left: str, right: str) -> Replacement:
    """One whole product of the low halves. The two cross products reach only the high half."""
    (left_low, left_high), (right_low, right_high) = _halves(at, left), _halves(at, right)
    product = _multiply_add(at, left_low, right_low, 0)
    crossed = [(low, high) for low, high in ((left_low, right_high), (right_low, left_high)) if high]
    if not crossed:
        return product
    low, high = at.unmerge(product, S32)
    if at.machine.generation >= 11:  # there the multiply-add cannot overwrite its own sources
        for pair in crossed:
            high = at.emit("G_ADD", high, at.emit("G_MUL", *pair))
    else:
        total = at.resize(high, 64)
        for pair in crossed:
            total = _multiply_add(at, *pair, total)
        high = at.unmerge(total, S32)[0]
    return at.merge([low, high], S64)


def _multiply_high(at: StepSite, left: str, right: str) -> Replacement:
    """Long multiplication. A product of halves plus two more halves always fits 64 bits."""
    (left_low, left_high), (right_low, right_high) = at.unmerge(left, S32), at.unmerge(right, S32)

    def extended(half: str) -> str:
        return at.resize(half, 64, "G_ZEXT")

    carried = extended(at.emit("G_UMULH", left_low, right_low))
    middle, first_carry = at.unmerge(_multiply_add(at, left_high, right_low, carried), S32)
    _, second_carry = at.unmerge(_multiply_add(at, left_low, right_high, extended(middle)), S32)
    return at.emit("G_ADD", _multiply_add(at, left_high, right_high, extended(first_carry)), extended(second_carry))


# Division, by a fixed-point reciprocal. For n bits, it starts as a single-precision estimate that is never above
# 2**n / divisor. Newton's steps keep it so, and bring it within 2 of that. The quotient is then at most 2 too small.


def division_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*_DIVISIONS)(scalarize(), when(lambda query: query.bits() <= 64, custom(_divide)))


def _divide(at: StepSite, *sources: str) -> list[str]:
    is_signed = at.opcode.startswith("G_S")
    bits = 32 if at.width <= 32 else 64
    operands = [at.resize(source, bits, "G_SEXT" if is_signed else "G_ZEXT") for source in sources]
    signs = [sign_of(at, operand) for operand in operands] if is_signed else []
    if is_signed:
        operands = [negated_if(at, sign, operand) for sign, operand in zip(signs, operands, strict=True)]
    quotient, remainder = _divide_unsigned(at, *operands)
    results = []
    if "DIV" in at.opcode:
        results.append(negated_if(at, at.emit("G_XOR", *signs), quotient) if is_signed else quotient)
    if "REM" in at.opcode:
        results.append(negated_if(at, signs[0], remainder) if is_signed else remainder)
    return [at.resize(result, at.width) for result in results]


def _divide_unsigned(at: StepSite, dividend: str, divisor: str) -> tuple[str, str]:
    """A result that the opcode does not ask for is left inexact."""
    bits = at.width_of(divisor)
    reciprocal = _estimate_word(at, divisor) if bits == 32 else _estimate_pair(at, divisor)
    negated = at.emit("G_SUB", 0, divisor)
    for _ in range(bits // 32):
        shortfall = at.emit("G_MUL", negated, reciprocal)
        reciprocal = at.emit("G_ADD", reciprocal, at.emit("G_UMULH", reciprocal, shortfall))
    quotient = at.emit("G_UMULH", dividend, reciprocal)
    remainder = at.emit("G_SUB", dividend, at.emit("G_MUL", quotient, divisor))
    for corrections_left in reversed(range(_CORRECTIONS)):
        is_short = at.compare("uge", remainder, divisor)
        if "DIV" in at.opcode:
            quotient = at.select(is_short, at.emit("G_ADD", quotient, 1), quotient)
        if "REM" in at.opcode or corrections_left:
            remainder = at.select(is_short, at.emit("G_SUB", remainder, divisor), remainder)
    return quotient, remainder


def _estimate_word(at: StepSite, divisor: str) -> str:
    inverse = at.emit("G_AMDGPU_RCP_IFLAG", at.emit("G_UITOFP", divisor))
    return at.emit("G_FPTOUI", compute(at, "G_FMUL", inverse, 2.0**32 * (1 - 4 * _ROUNDING)))


def _estimate_pair(at: StepSite, divisor: str) -> str:
    low, high = (at.emit("G_UITOFP", word) for word in at.unmerge(divisor, S32))
    inverse = at.emit("G_AMDGPU_RCP_IFLAG", compute(at, "G_FMA", high, 2.0**32, low))
    in_words = compute(at, "G_FMUL", inverse, 2.0**32 * (1 - 6 * _ROUNDING))
    whole = at.emit("G_INTRINSIC_TRUNC", in_words)
    rest = compute(at, "G_FMUL", at.emit("G_FSUB", in_words, whole), 2.0**32)
    return at.merge([at.emit("G_FPTOUI", rest), at.emit("G_FPTOUI", whole)], S64)


# Legal forms that llc-22's later passes get wrong, said in another way. Its combiner turns a 64-bit shift and a mask
# into a bit-field extraction, which for a width of 32 becomes a `V_BFE` that reads the width as 0. And its bank
# combiner often crashes on a maximum followed by a minimum.


def detour_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_AND")(only(custom(_mask_by_halves), S64))
    policy.on("G_LSHR", "G_ASHR")(only(custom(_high_half), (S64, S32)))
    policy.on("G_SEXT_INREG")(only(custom(_extend_low_half), S64))
    policy.on("G_UBFX", "G_SBFX")(only(custom(_word_field), (S64, S32)))
    policy.on("G_FMINNUM")(only(custom(_clamp), S32))


def _extended(at: StepSite, word: str, is_signed: bool) -> str:
    return at.merge([word, at.emit("G_ASHR", word, 31) if is_signed else at.make_constant(0, S32)], S64)


def _mask_by_halves(at: StepSite, left: str, right: str) -> Replacement:
    value, constant = (left, right) if at.constant(right) is not None else (right, left)
    mask = at.constant(constant)
    if mask is None or mask.bit_length() < 32:
        return IN_PLACE

    def masked(half: str, bits: int) -> str:
        if bits == ones(32):
            return half
        return at.emit("G_AND", half, bits) if bits else at.make_constant(0, S32)

    low, high = at.unmerge(value, S32)
    return at.merge([masked(low, mask & ones(32)), masked(high, mask >> 32)], S64)


def _high_half(at: StepSite, value: str, amount: str) -> Replacement:
    return _extended(at, at.unmerge(value, S32)[1], at.opcode == "G_ASHR") if at.constant(amount) == 32 else IN_PLACE


def _extend_low_half(at: StepSite, value: str, width: Imm) -> Replacement:
    return _extended(at, at.resize(value, 32), is_signed=True) if width.value == 32 else IN_PLACE


def _word_field(at: StepSite, value: str, start: str, width: str) -> Replacement:
    if at.constant(width) != 32:
        return IN_PLACE
    return _extended(at, at.resize(at.emit("G_LSHR", value, start), 32), at.opcode == "G_SBFX")


def _is_single(at: StepSite, register: str, pattern: int) -> bool:
    found = at.match(register, "G_FCONSTANT")
    return found is not None and isinstance(found[0], TypedFloat) and float_literal(found[0]) == (pattern, 32)


def _clamp(at: StepSite, left: str, right: str) -> Replacement:
    """min(max(x, 0.0), 1.0) is the median of the three, unless x is a signalling NaN."""
    for inner, one in (left, right), (right, left):
        for value, zero in at.each_order(inner, "G_FMAXNUM", "G_FMAXNUM_IEEE"):
            is_clamp = _is_single(at, zero, 0) and _is_single(at, one, SINGLE.one)
            if is_clamp and at.definition(value, *_NEVER_SIGNALLING):
                # llc forgets that a converted byte is a number, and crashes on a median that may signal.
                flags = ["nnan"] if at.definition(value, "G_SITOFP", "G_UITOFP") else []
                return at.emit("G_AMDGPU_FMED3", value, zero, one, flags=flags)
    return min_or_max(at, left, right)
