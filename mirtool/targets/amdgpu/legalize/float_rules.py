"""The floating-point operations and conversions that the hardware has, or that a generic step brings there."""

from __future__ import annotations

from mirtool.ir import Scalar
from mirtool.machine import Machine
from mirtool.passes.legalize.actions.lower_floats import extreme_number
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.targets.amdgpu.float_mode import declared_mode
from mirtool.transform.policy import S1, S16, S32, S64, Policy, custom, fit, legal, lower, only, scalarize, when
from mirtool.transform.rewrite import Replacement

from .shapes import V2S16, has_halves, in_pairs, packed, widen_half

_ALWAYS_LOWERED = (
    *("G_FCOPYSIGN", "G_INTRINSIC_ROUND", "G_FRINT", "G_FNEARBYINT", "G_FPOWI", "G_FMODF", "G_FSINCOS"),
    *("G_LROUND", "G_LLROUND", "G_INTRINSIC_LRINT", "G_INTRINSIC_LLRINT", "G_FPTOSI_SAT", "G_FPTOUI_SAT"),
)


def add_rules(policy: Policy, machine: Machine) -> None:
    halves = [S16] * has_halves(machine)
    floats = (*halves, S32, S64)
    usual = (legal(*floats), *packed(machine), widen_half())
    policy.on("G_FADD", "G_FMUL", "G_FMA", "G_FCANONICALIZE", "G_FMINNUM_IEEE", "G_FMAXNUM_IEEE")(*usual)
    policy.on("G_STRICT_FADD", "G_STRICT_FMUL", "G_STRICT_FMA")(*usual)
    policy.on("G_FNEG", "G_FABS")(legal(S16, S32, S64, V2S16), in_pairs(), scalarize())
    if machine.has("vop3p"):
        policy.on("G_FSUB")(only(lower, V2S16), in_pairs())
    policy.on("G_FSUB", "G_STRICT_FSUB")(legal(*halves, S32), only(lower, S64), scalarize(), widen_half())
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
        legal(*rounded), scalarize(), widen_half()
    )
    policy.on("G_FSQRT", "G_FLOG2", "G_FEXP2")(legal(*halves), scalarize(), widen_half())
    policy.on("G_FLDEXP", "G_STRICT_FLDEXP")(
        legal((S32, S32), (S64, S32), *((half, half) for half in halves)), scalarize()
    )
    policy.on("G_FLDEXP")(only(custom(_fit_exponent), *floats), widen_half())
    policy.on("G_FCMP", "G_IS_FPCLASS")(legal(*((S1, type) for type in floats)), scalarize())
    policy.on("G_FCMP")(widen_half(1))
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
        widen_half(),
    )
    policy.on("G_FPTOSI", "G_FPTOUI")(
        legal((S32, S32), (S32, S64), (S32, S16), *same),
        scalarize(),
        when(lambda query: query.width() < 64, fit(32, 64)),
        widen_half(1),
    )


def _extend_twice(at: Site, value: str) -> Replacement:
    return at.emit("G_FPEXT", at.emit("G_FPEXT", value, type=S32, flags=at.flags), type=S64, flags=at.flags)


def _fit_exponent(at: Site, value: str, exponent: str) -> Replacement:
    """An exponent that is too wide is clamped: the result has overflowed or vanished long before."""
    bits = 16 if at.width == 16 else 32
    if at.width_of(exponent) > bits:
        limit = 1 << bits - 1
        exponent = at.emit("G_SMIN", at.emit("G_SMAX", exponent, -limit), limit - 1)
    return at.emit("G_FLDEXP", value, at.resize(exponent, bits, "G_SEXT"), flags=at.flags)


def _keep_if_flushing(at: Site, left: str, right: str, addend: str) -> Replacement:
    """The hardware's unfused multiply-add always flushes denormals."""
    mode = declared_mode(at.function)
    if mode is not None and at.width in mode.flushed_inputs & mode.flushed_outputs:
        return KEEP
    return at.emit("G_FADD", at.emit("G_FMUL", left, right, flags=at.flags), addend, flags=at.flags)


def min_or_max(at: Site, left: str, right: str) -> Replacement:
    """In IEEE mode a signalling NaN would win over a number, so it is made quiet first."""
    mode = declared_mode(at.function)
    if mode is None:
        return None
    if not mode.ieee and at.opcode in ("G_FMINNUM", "G_FMAXNUM"):
        return KEEP
    return extreme_number(at, left, right)
