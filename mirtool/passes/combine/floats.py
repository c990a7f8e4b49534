"""Floating-point identities that hold exactly, or by the instruction's flags."""

from __future__ import annotations

from mirtool.semantics.folding import evaluate
from mirtool.transform.combiner import Combiner
from mirtool.transform.folding import FORMATS, patterns
from mirtool.transform.rewrite import rule

_NEVER_SIGNALLING = ("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV", "G_FMA", "G_FSQRT", "G_SITOFP", "G_UITOFP")


def _splat(at: Combiner, register: str) -> int | None:
    found = patterns(at, register)
    return found[0] if found and len(set(found)) == 1 and at.width in FORMATS else None


def _passes_through(at: Combiner, value: str, constant: str) -> bool:
    """Whether the instruction neither quiets a NaN in `value` nor flushes a subnormal."""
    if "nnan" not in at.flags and at.definition(value, *_NEVER_SIGNALLING) is None:
        return False
    lows = range(0, at.function.bits(at.type), at.width)
    smallest = sum(1 << low for low in lows)
    result = evaluate(at.inst, {value: smallest, constant: smallest * (_splat(at, constant) or 0)}.get)
    return result is not None and bool(result[at.results[0]] & 1)


@rule("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV")
def float_neutral(at: Combiner, value: str, constant: str) -> str | None:
    """x + -0 = x - 0 = x * 1 = x / 1 = x; with `nsz`, either zero will do."""
    bits = _splat(at, constant)
    if bits is None:
        return None
    format = FORMATS[at.width]
    if at.opcode in ("G_FMUL", "G_FDIV"):
        is_neutral = bits == format.encode(1.0)
    elif "nsz" in at.flags:
        is_neutral = bits in (0, format.sign_bit)
    else:
        is_neutral = bits == (format.sign_bit if at.opcode == "G_FADD" else 0)
    return value if is_neutral and _passes_through(at, value, constant) else None


@rule("G_FMUL", "G_FSUB")
def float_negation(at: Combiner, left: str, right: str) -> str | None:
    """x * -1 = -0 - x = -x, with `nnan`"""
    value, constant, wanted = (left, right, -1.0) if at.opcode == "G_FMUL" else (right, left, -0.0)
    bits = _splat(at, constant)
    if bits is None or bits != FORMATS[at.width].encode(wanted) or "nnan" not in at.flags:
        return None
    return at.emit("G_FNEG", value) if _passes_through(at, value, constant) else None


@rule("G_FNEG")
def negated_twice(at: Combiner, source: str) -> str | None:
    """-(-x) = x"""
    inner = at.match(source, "G_FNEG")
    return inner[0] if inner else None


@rule("G_FABS", "G_FCOPYSIGN")
def overwritten_sign(at: Combiner, source: str, *sign: str) -> str | None:
    """abs(-x) = abs(abs(x)) = abs(copysign(x, y)) = abs(x), and likewise for copysign."""
    inner = at.match(source, "G_FNEG", "G_FABS", "G_FCOPYSIGN")
    return at.emit(at.opcode, inner[0], *sign, flags=at.flags) if inner else None


@rule("G_FADD", "G_FSUB")
def negated_term(at: Combiner, left: str, right: str) -> str | None:
    """x + -y = -y + x = x - y, and x - -y = x + y"""
    if inner := at.match(right, "G_FNEG"):
        return at.emit("G_FSUB" if at.opcode == "G_FADD" else "G_FADD", left, inner[0], flags=at.flags)
    if at.opcode == "G_FADD" and (inner := at.match(left, "G_FNEG")):
        return at.emit("G_FSUB", right, inner[0], flags=at.flags)
    return None


@rule("G_FMUL", "G_FDIV", "G_FMA", "G_FMAD")
def negated_factors(at: Combiner, left: str, right: str, *addend: str) -> str | None:
    """-x * -y = x * y"""
    first, second = at.match(left, "G_FNEG"), at.match(right, "G_FNEG")
    return at.emit(at.opcode, first[0], second[0], *addend, flags=at.flags) if first and second else None


@rule("G_FCANONICALIZE", "G_FFLOOR", "G_FCEIL", "G_FRINT", "G_FNEARBYINT", "G_INTRINSIC_TRUNC", "G_INTRINSIC_ROUND")
def float_idempotent(at: Combiner, source: str) -> str | None:
    """floor(floor(x)) = floor(x)"""
    return source if at.definition(source, at.opcode) else None
