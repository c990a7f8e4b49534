"""Rules that pay on AMDGPU alone."""

from __future__ import annotations

from mirtool.ir import Intrinsic, Scalar, TypedFloat
from mirtool.semantics.floats import SINGLE
from mirtool.semantics.generic.literals import float_literal

from .registry import rule
from .site import Site

_NEVER_SIGNALLING = ("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV", "G_FMA", "G_SITOFP", "G_UITOFP", "G_FCANONICALIZE")


def _is_single(at: Site, register: str, pattern: int) -> bool:
    found = at.match(register, "G_FCONSTANT")
    return found is not None and isinstance(found[0], TypedFloat) and float_literal(found[0]) == (pattern, SINGLE.bits)


@rule("G_FMINNUM", commutative=True)
def clamp_to_median(at: Site, inner: str, one: str) -> str | None:
    """min(max(x, 0.0), 1.0) = fmed3(x, 0.0, 1.0), unless x is a signalling NaN"""
    # llc makes a clamp of either form, but llc-22's bank combiner often crashes on the first.
    if at.machine.arch != "amdgpu" or at.is_legalized or at.type != Scalar(SINGLE.bits):
        return None
    if _is_single(at, one, SINGLE.one):
        for value, zero in at.each_order(inner, "G_FMAXNUM"):
            if _is_single(at, zero, 0) and at.definition(value, *_NEVER_SIGNALLING):
                return at.emit("G_INTRINSIC", Intrinsic("llvm.amdgcn.fmed3"), value, zero, one, type=at.type)
    return None
