"""The conversions that the hardware lacks: to and from 64-bit integers, and from doubles to halves."""

from __future__ import annotations

from mirtool.machine import Machine
from mirtool.passes.legalize.actions.lower_arithmetic import negated_if
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import S16, S32, S64, Policy, custom, only

from .arithmetic import compute, holds, sign_of

_FORMATS = (S16, S32, S64)


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_SITOFP", "G_UITOFP")(only(custom(_from_integer), *((format, S64) for format in _FORMATS)))
    policy.on("G_FPTOSI", "G_FPTOUI")(only(custom(_to_integer), *((S64, format) for format in _FORMATS)))
    policy.on("G_FPTRUNC")(only(custom(_double_to_half), (S16, S64)))


def _from_integer(at: Site, value: str) -> str:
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


def _single_from_unsigned(at: Site, value: str) -> str:
    """The leading 32 bits round as the whole does, if their last also says whether any later one is set."""
    shift = at.emit("G_CTLZ", at.unmerge(value, S32)[1])
    low, high = at.unmerge(at.emit("G_SHL", value, shift), S32)
    leading = at.emit("G_OR", high, at.emit("G_UMIN", low, 1))
    return at.emit("G_FLDEXP", at.emit("G_UITOFP", leading), at.emit("G_SUB", 32, shift))


def _to_integer(at: Site, value: str) -> str:
    is_signed, bits = at.opcode == "G_FPTOSI", at.width_of(value)
    if bits == 16:
        return at.resize(at.emit(at.opcode, value, type=S32), at.width, "G_SEXT" if is_signed else "G_ZEXT")
    whole = at.emit("G_INTRINSIC_TRUNC", value)
    if is_signed and bits == 32:  # the low word of a negative number may need more bits than a single has
        sign = at.merge([sign_of(at, value)] * 2, S64)
        return negated_if(at, sign, _in_words(at, "G_FPTOUI", at.emit("G_FABS", whole)))
    return _in_words(at, at.opcode, whole)


def _in_words(at: Site, convert_high: str, whole: str) -> str:
    high = at.emit("G_FFLOOR", compute(at, "G_FMUL", whole, 2.0**-32))
    low = compute(at, "G_FMA", high, -(2.0**32), whole)
    return at.merge([at.emit("G_FPTOUI", low, type=S32), at.emit(convert_high, high, type=S32)], S64)


def _double_to_half(at: Site, value: str) -> str:
    """Through the single that is rounded to odd, which a second rounding cannot mistake for a tie."""
    nearest = at.emit("G_FPTRUNC", value, type=S32)
    rounded, exact = at.emit("G_FABS", at.emit("G_FPEXT", nearest, type=S64)), at.emit("G_FABS", value)
    toward_zero = at.select(holds(at, "ogt", rounded, exact), at.emit("G_ADD", nearest, -1), nearest)
    odd = at.select(holds(at, "one", rounded, exact), at.emit("G_OR", toward_zero, 1), nearest)
    return at.emit("G_FPTRUNC", odd, type=S16)
