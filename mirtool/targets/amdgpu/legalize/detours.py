"""Legal forms that llc-22's later passes get wrong, said in another way.

Its combiner turns a 64-bit shift and a mask into a bit-field extraction, which for a width of 32 becomes a `V_BFE`
that reads the width as 0. And its bank combiner often crashes on a maximum followed by a minimum.
"""

from __future__ import annotations

from mirtool.ir import Imm, TypedFloat
from mirtool.machine import Machine
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.semantics.floats import SINGLE, float_literal
from mirtool.semantics.value import ones
from mirtool.transform.policy import S32, S64, Policy, custom, only
from mirtool.transform.rewrite import Replacement

from .float_rules import min_or_max

_NEVER_SIGNALLING = ("G_FADD", "G_FSUB", "G_FMUL", "G_FMA", "G_FCANONICALIZE", "G_SITOFP", "G_UITOFP")


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_AND")(only(custom(_mask_by_halves), S64))
    policy.on("G_LSHR", "G_ASHR")(only(custom(_high_half), (S64, S32)))
    policy.on("G_SEXT_INREG")(only(custom(_extend_low_half), S64))
    policy.on("G_UBFX", "G_SBFX")(only(custom(_word_field), (S64, S32)))
    policy.on("G_FMINNUM")(only(custom(_clamp), S32))


def _extended(at: Site, word: str, is_signed: bool) -> str:
    return at.merge([word, at.emit("G_ASHR", word, 31) if is_signed else at.make_constant(0, S32)], S64)


def _mask_by_halves(at: Site, left: str, right: str) -> Replacement:
    value, constant = (left, right) if at.constant(right) is not None else (right, left)
    mask = at.constant(constant)
    if mask is None or mask.bit_length() < 32:
        return KEEP

    def masked(half: str, bits: int) -> str:
        if bits == ones(32):
            return half
        return at.emit("G_AND", half, bits) if bits else at.make_constant(0, S32)

    low, high = at.unmerge(value, S32)
    return at.merge([masked(low, mask & ones(32)), masked(high, mask >> 32)], S64)


def _high_half(at: Site, value: str, amount: str) -> Replacement:
    return _extended(at, at.unmerge(value, S32)[1], at.opcode == "G_ASHR") if at.constant(amount) == 32 else KEEP


def _extend_low_half(at: Site, value: str, width: Imm) -> Replacement:
    return _extended(at, at.resize(value, 32), is_signed=True) if width.value == 32 else KEEP


def _word_field(at: Site, value: str, start: str, width: str) -> Replacement:
    if at.constant(width) != 32:
        return KEEP
    return _extended(at, at.resize(at.emit("G_LSHR", value, start), 32), at.opcode == "G_SBFX")


def _is_single(at: Site, register: str, pattern: int) -> bool:
    found = at.match(register, "G_FCONSTANT")
    return found is not None and isinstance(found[0], TypedFloat) and float_literal(found[0]) == (pattern, 32)


def _clamp(at: Site, left: str, right: str) -> Replacement:
    """min(max(x, 0.0), 1.0) is the median of the three, unless x is a signalling NaN."""
    for inner, one in (left, right), (right, left):
        for value, zero in at.each_order(inner, "G_FMAXNUM", "G_FMAXNUM_IEEE"):
            is_clamp = _is_single(at, zero, 0) and _is_single(at, one, SINGLE.one)
            if is_clamp and at.definition(value, *_NEVER_SIGNALLING):
                # llc forgets that a converted byte is a number, and crashes on a median that may signal.
                flags = ["nnan"] if at.definition(value, "G_SITOFP", "G_UITOFP") else []
                return at.emit("G_AMDGPU_FMED3", value, zero, one, flags=flags)
    return min_or_max(at, left, right)
