"""Integer division, which the hardware lacks, by a fixed-point reciprocal.

For n bits, the reciprocal starts as a single-precision estimate that is never above 2**n / divisor. Newton's steps keep
it so, and bring it within 2 of that. The quotient that it gives is then at most 2 too small.
"""

from __future__ import annotations

from mirtool.machine import Machine
from mirtool.passes.legalize.actions.lower_arithmetic import negated_if
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import S32, S64, Policy, custom, scalarize, when

from .arithmetic import compute, sign_of

_OPCODES = ("G_UDIV", "G_UREM", "G_UDIVREM", "G_SDIV", "G_SREM", "G_SDIVREM")
_ROUNDING = 2.0**-24  # the relative error of one rounding; the hardware's reciprocal may be off by two
_CORRECTIONS = 2


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*_OPCODES)(scalarize(), when(lambda query: query.bits() <= 64, custom(_divide)))


def _divide(at: Site, *sources: str) -> list[str]:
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


def _divide_unsigned(at: Site, dividend: str, divisor: str) -> tuple[str, str]:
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


def _estimate_word(at: Site, divisor: str) -> str:
    inverse = at.emit("G_AMDGPU_RCP_IFLAG", at.emit("G_UITOFP", divisor))
    return at.emit("G_FPTOUI", compute(at, "G_FMUL", inverse, 2.0**32 * (1 - 4 * _ROUNDING)))


def _estimate_pair(at: Site, divisor: str) -> str:
    low, high = (at.emit("G_UITOFP", word) for word in at.unmerge(divisor, S32))
    inverse = at.emit("G_AMDGPU_RCP_IFLAG", compute(at, "G_FMA", high, 2.0**32, low))
    in_words = compute(at, "G_FMUL", inverse, 2.0**32 * (1 - 6 * _ROUNDING))
    whole = at.emit("G_INTRINSIC_TRUNC", in_words)
    rest = compute(at, "G_FMUL", at.emit("G_FSUB", in_words, whole), 2.0**32)
    return at.merge([at.emit("G_FPTOUI", rest), at.emit("G_FPTOUI", whole)], S64)
