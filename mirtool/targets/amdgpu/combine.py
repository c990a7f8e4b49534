"""What is cheap on AMDGPU, and the rules for generic code that pay on it alone."""

from __future__ import annotations

from mirtool.ir import Imm, Intrinsic, Scalar, Type, TypedFloat
from mirtool.semantics.floats import SINGLE, float_literal
from mirtool.semantics.value import ones
from mirtool.transform.combiner import Combiner, Combining, Costs, has_short_integers
from mirtool.transform.rewrite import Rules, rule

_WORD, _DOUBLE_WORD = Scalar(32), Scalar(64)
_NEVER_SIGNALLING = ("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV", "G_FMA", "G_SITOFP", "G_UITOFP", "G_FCANONICALIZE")


def _is_single(at: Combiner, register: str, pattern: int) -> bool:
    found = at.match(register, "G_FCONSTANT")
    return found is not None and isinstance(found[0], TypedFloat) and float_literal(found[0]) == (pattern, SINGLE.bits)


@rule("G_FMINNUM", commutative=True)
def clamp_to_median(at: Combiner, inner: str, one: str) -> str | None:
    """min(max(x, 0.0), 1.0) = fmed3(x, 0.0, 1.0), unless x is a signalling NaN"""
    # llc makes a clamp of either form, but llc-22's bank combiner often crashes on the first.
    if at.is_legalized or at.type != _WORD:
        return None
    if _is_single(at, one, SINGLE.one):
        for value, zero in at.each_order(inner, "G_FMAXNUM"):
            if _is_single(at, zero, 0) and at.definition(value, *_NEVER_SIGNALLING):
                # It forgets that a converted byte is a number, and crashes on a median that may signal.
                flags = ["nnan"] if at.definition(value, "G_SITOFP", "G_UITOFP") else []
                return at.emit("G_INTRINSIC", Intrinsic("llvm.amdgcn.fmed3"), value, zero, one, flags=flags)
    return None


@rule("G_AND", "G_SEXT_INREG", "G_ZEXT", "G_SEXT")
def word_field_by_halves(at: Combiner, value: str, extent: object = None) -> str | None:
    """(x >> C) & 0xffffffff = merge(trunc(x >> C), 0) in 64 bits, and likewise for the other extensions"""
    # llc-22 would extract the field with V_BFE and a width of 32, which the hardware reads as 0.
    if at.is_legalized or at.type != _DOUBLE_WORD:
        return None
    if extent is None:
        is_word = at.type_of(value) == _WORD
        wide = (at.match(value, "G_TRUNC") or [value])[0]
    else:
        is_word = at.constant(extent) == ones(_WORD.bits) if isinstance(extent, str) else extent == Imm(_WORD.bits)
        wide = value
    shift = at.match(wide, "G_LSHR", "G_ASHR")
    if not is_word or shift is None or at.type_of(wide) != _DOUBLE_WORD or at.constant(shift[1]) is None:
        return None
    low = at.resize(value, _WORD.bits)
    high = at.emit("G_ASHR", low, _WORD.bits - 1) if "SEXT" in at.opcode else at.make_constant(0, _WORD)
    return at.merge([low, high], _DOUBLE_WORD)


def _multiplies_high(type: Type, is_signed: bool) -> bool:
    """llc-22 cannot split a signed one."""
    return has_short_integers(type) or (type == _DOUBLE_WORD and not is_signed)


_COSTS = Costs(
    swaps_bytes=True,
    multiplies_high=_multiplies_high,
    rotates=(_WORD,),
    funnel_shifts=(_WORD,),
    word_bits=_WORD.bits,
    narrowest_load=_WORD.bits,  # the scalar unit loads whole words only
)
COMBINE = Combining(lambda machine: _COSTS, Rules(clamp_to_median, word_field_by_halves))
