"""Floating-point division and square roots, rounded correctly unless `afn` allows less; rounding; exponents."""

from __future__ import annotations

import math

from mirtool.ir import Imm, Intrinsic
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import float_literal, format_of
from mirtool.targets.amdgpu.float_mode import declared_mode
from mirtool.transform.policy import S1, S16, S32, S64, Policy, custom, only, scalarize

from .arithmetic import PREFIX, call, compute, holds, in_single_precision, residual, scale_if

_ROUNDINGS = ("G_FFLOOR", "G_FCEIL", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUNDEVEN")
_FIRST_TO_ROUND_DOUBLES = 7
_FIRST_WITH_SOUND_SCALE_FLAG = 7
_FIRST_WITH_SOUND_FREXP = 7
_ZERO_OR_PLUS_INFINITY = 0x260  # as a mask of G_IS_FPCLASS


def add_rules(policy: Policy, machine: Machine) -> None:
    halves = [S16] if machine.has("16-bit-insts") else []
    policy.on("G_FDIV")(scalarize(), only(custom(_divide), *halves, S32, S64), only(custom(in_single_precision), S16))
    policy.on("G_FSQRT")(only(custom(_single_root), S32), only(custom(_double_root), S64))
    if machine.generation < _FIRST_TO_ROUND_DOUBLES:
        policy.on(*_ROUNDINGS)(only(custom(_round_double), S64))
    policy.on("G_FFREXP")(scalarize(), only(custom(_split_exponent), S16, S32, S64))


# Division


def _divide(at: Site, dividend: str, divisor: str) -> str | None:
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


def _is_one(at: Site, value: str) -> bool:
    found = at.match(value, "G_FCONSTANT")
    return found is not None and float_literal(found[0])[0] == format_of(at.width).one


def _has_dynamic_mode(at: Site) -> bool:
    attributes = at.function.ir.attributes
    return "dynamic" in (attributes.get("denormal-fp-math-f32") or attributes.get("denormal-fp-math", ""))


def _half_quotient(at: Site, *halves: str) -> str:
    """A quotient of halves is never so near a tie that the error of one corrected single could cross it."""
    dividend, divisor = (at.emit("G_FPEXT", half, type=S32) for half in halves)
    inverse = call(at, "rcp", divisor)
    quotient = at.emit("G_FMUL", dividend, inverse)
    corrected = at.emit("G_FMA", residual(at, dividend, divisor, quotient), inverse, quotient)
    return at.emit("G_FPTRUNC", corrected, type=S16)


def _last_step(at: Site, dividend: str, divisor: str) -> tuple[str, str, str]:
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


def _scaled_quotient(at: Site, dividend: str, divisor: str) -> str:
    """The hardware scales the operands so that no step overflows, and says whether the last must undo that."""
    scale = Intrinsic(PREFIX + "div.scale")
    below, _ = at.emit_many("G_INTRINSIC", [at.type, S1], scale, dividend, divisor, Imm(0))
    above, is_scaled = at.emit_many("G_INTRINSIC", [at.type, S1], scale, dividend, divisor, Imm(-1))
    if at.width == 64 and at.machine.generation < _FIRST_WITH_SOUND_SCALE_FLAG:
        is_scaled = at.emit("G_XOR", _same_high_word(at, dividend, above), _same_high_word(at, divisor, below))
    return call(at, "div.fmas", *_last_step(at, above, below), is_scaled)


def _same_high_word(at: Site, first: str, second: str) -> str:
    return at.compare("eq", at.unmerge(first, S32)[1], at.unmerge(second, S32)[1])


def _flushed_quotient(at: Site, dividend: str, divisor: str) -> str:
    """The hardware's scaling leaves denormal residuals, which this mode would lose. Significands leave none."""
    above, below = (call(at, "frexp.mant", value) for value in (dividend, divisor))
    exponent = at.emit("G_SUB", *(call(at, "frexp.exp", value) for value in (dividend, divisor)))
    return at.emit("G_FLDEXP", at.emit("G_FMA", *_last_step(at, above, below)), exponent)


# Square roots. A small source is scaled up first, so that no residual is denormal.


def _single_root(at: Site, value: str) -> str:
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


def _double_root(at: Site, value: str) -> str:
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


def _round_double(at: Site, value: str) -> str:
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


def _split_exponent(at: Site, value: str) -> list[str]:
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
