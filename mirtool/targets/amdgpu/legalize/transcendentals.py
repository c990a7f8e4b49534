"""Logarithms, powers and sines from the hardware's approximations, which have no double precision and no denormals."""

from __future__ import annotations

import math

from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import SINGLE
from mirtool.targets.amdgpu.float_mode import declared_mode
from mirtool.transform.policy import S16, S32, Policy, custom, legal, only, scalarize

from .arithmetic import call, choose, compute, holds, in_single_precision, scale_if

_LEAST_EXPONENT = -126  # of a normal single
_BEYOND_ALL_EXPONENTS = 200.0
_BITS_PER_DIGIT = {
    "G_FLOG": math.log2(math.e),
    "G_FEXP": math.log2(math.e),
    "G_FLOG10": math.log2(10),
    "G_FEXP10": math.log2(10),
}


def add_rules(policy: Policy, machine: Machine) -> None:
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


def _binary_logarithm(at: Site, value: str) -> str:
    mode = declared_mode(at.function)
    if mode is not None and 32 in mode.flushed_inputs:
        return call(at, "log", value)
    is_small = holds(at, "olt", value, 2.0**_LEAST_EXPONENT)
    return at.emit("G_FSUB", call(at, "log", scale_if(at, is_small, value, 32)), choose(at, is_small, 32.0, 0.0))


def _power_of_two(at: Site, exponent: str) -> str:
    mode = declared_mode(at.function)
    if mode is not None and 32 in mode.flushed_outputs:
        return call(at, "exp2", exponent)
    is_small = holds(at, "olt", exponent, float(_LEAST_EXPONENT))
    raised = at.emit("G_FADD", exponent, choose(at, is_small, 64.0, 0.0))
    return scale_if(at, is_small, call(at, "exp2", raised), -64)


def _long_product(at: Site, value: str, factor: float) -> tuple[str, str]:
    """The rounded product of a finite value, and what it lacks of the exact one."""
    head = SINGLE.decode(SINGLE.encode(factor))
    product = compute(at, "G_FMUL", value, head)
    lost = compute(at, "G_FMA", value, head, at.emit("G_FNEG", product))
    return product, compute(at, "G_FMA", value, factor - head, lost)


def _logarithm(at: Site, value: str) -> str:
    binary, factor = _binary_logarithm(at, value), 1 / _BITS_PER_DIGIT[at.opcode]
    if "afn" in at.flags:
        return compute(at, "G_FMUL", binary, factor)
    is_finite = holds(at, "olt", at.emit("G_FABS", binary), math.inf)
    return at.select(is_finite, at.emit("G_FADD", *_long_product(at, binary, factor)), binary)


def _exponential(at: Site, value: str) -> str:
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


def _power(at: Site, base: str, exponent: str) -> str:
    """The legacy product of zero and anything is zero, which makes the zeroth power of anything 1."""
    return _power_of_two(at, call(at, "fmul.legacy", _binary_logarithm(at, base), exponent))


def _sine(at: Site, angle: str) -> str:
    turns = compute(at, "G_FMUL", angle, 1 / math.tau)
    if at.machine.has("trig-reduced-range"):
        turns = call(at, "fract", turns)
    return call(at, "sin" if at.opcode == "G_FSIN" else "cos", turns)
