"""Computes integer operations in a wider type.

Wrap flags are not carried over: they speak of the narrow value, and the added bits are often arbitrary.
"""

from __future__ import annotations

from mirtool.ir import Imm, Predicate
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import ANY, SIGN, ZERO, as_result, overflow_flag, rebuild, resized, wanted_width, widened

_EXTENSIONS = {
    **dict.fromkeys(["G_ADD", "G_SUB", "G_MUL", "G_AND", "G_OR", "G_XOR"], ANY),
    **dict.fromkeys(["G_SDIV", "G_SREM", "G_SDIVREM", "G_SMIN", "G_SMAX", "G_ABS", "G_ABDS"], SIGN),
    **dict.fromkeys(["G_UDIV", "G_UREM", "G_UDIVREM", "G_UMIN", "G_UMAX", "G_ABDU", "G_USUBSAT"], ZERO),
}
_WORD = 32


def _by_signedness(at: Site) -> str:
    return SIGN if at.opcode.startswith("G_S") else ZERO


def _keeping_order(at: Site, value: str, is_signed: bool) -> str:
    """Sign extension keeps the unsigned order too, and 64-bit targets mostly hold words that way already."""
    return widened(at, value, SIGN if is_signed or at.width_of(value) == _WORD else ZERO)


@expands(Action.WIDEN, *_EXTENSIONS)
def arithmetic(at: Site, *sources: str) -> Replacement:
    wide = [widened(at, source, _EXTENSIONS[at.opcode]) for source in sources]
    found = at.emit_many(at.opcode, [at.type_of(wide[0])] * len(at.results), *wide)
    return [as_result(at, value) for value in found]


@expands(Action.WIDEN, "G_ICMP")
def comparison(at: Site, predicate: Predicate, left: str, right: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, rebuild(at, predicate, left, right, type=with_width(at.type, wanted_width(at))))
    left, right = (_keeping_order(at, side, predicate.name.startswith("s")) for side in (left, right))
    return at.compare(predicate.name, left, right, at.type)


@expands(Action.WIDEN, "G_SCMP", "G_UCMP")
def three_way_comparison(at: Site, *sources: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, rebuild(at, *sources, type=with_width(at.type, wanted_width(at))))
    return rebuild(at, *(_keeping_order(at, side, at.opcode == "G_SCMP") for side in sources))


@expands(Action.WIDEN, "G_SEXT_INREG")
def sign_extension(at: Site, value: str, bits: Imm) -> Replacement:
    return as_result(at, at.emit(at.opcode, widened(at, value), bits))


def _widen_flag(at: Site, left: str, right: str, *carry: str) -> Replacement:
    flag_type = at.type_of(at.results[1])
    types = [at.type, with_width(flag_type, wanted_width(at))]
    value, flag = at.emit_many(at.opcode, types, left, right, *(widened(at, bit, ZERO) for bit in carry))
    return value, at.resize(flag, at.width_of(at.results[1]))


def _does_not_fit(at: Site, wide: str) -> str:
    if _by_signedness(at) == SIGN:
        return overflow_flag(at, "ne", wide, at.emit("G_SEXT_INREG", wide, Imm(at.width)))
    return overflow_flag(at, "ne", at.emit("G_LSHR", wide, at.width), 0)


@expands(Action.WIDEN, "G_UADDO", "G_USUBO", "G_SADDO", "G_SSUBO", "G_UADDE", "G_USUBE", "G_SADDE", "G_SSUBE")
def with_carry(at: Site, left: str, right: str, *carry: str) -> Replacement:
    if at.step.type_index:
        return _widen_flag(at, left, right, *carry)
    opcode = "G_ADD" if "ADD" in at.opcode else "G_SUB"
    if at.opcode in ("G_UADDO", "G_USUBO"):
        value = at.emit(opcode, left, right)
        return value, overflow_flag(at, "ult", *((value, left) if opcode == "G_ADD" else (left, right)))
    wide = at.emit(opcode, widened(at, left, _by_signedness(at)), widened(at, right, _by_signedness(at)))
    for bit in carry:
        wide = at.emit(opcode, wide, widened(at, at.resize(bit, 1), ZERO))
    return as_result(at, wide), _does_not_fit(at, wide)


@expands(Action.WIDEN, "G_UMULO", "G_SMULO")
def checked_product(at: Site, left: str, right: str) -> Replacement:
    if at.step.type_index:
        return _widen_flag(at, left, right)
    left, right = (widened(at, side, _by_signedness(at)) for side in (left, right))
    if wanted_width(at) >= 2 * at.width:
        product = at.emit("G_MUL", left, right)
        return as_result(at, product), _does_not_fit(at, product)
    product, overflow = at.emit_many(at.opcode, [at.type_of(left), at.type_of(at.results[1])], left, right)
    return as_result(at, product), at.emit("G_OR", overflow, _does_not_fit(at, product))


@expands(Action.WIDEN, "G_UMULH", "G_SMULH")
def high_product(at: Site, left: str, right: str) -> Replacement:
    extension, spare = _by_signedness(at), wanted_width(at) - at.width
    right = widened(at, right, extension)
    if spare >= at.width:
        return as_result(at, at.emit("G_LSHR", at.emit("G_MUL", widened(at, left, extension), right), at.width))
    return as_result(at, at.emit(at.opcode, at.emit("G_SHL", widened(at, left), spare), right))


@expands(Action.WIDEN, "G_UADDSAT", "G_SADDSAT", "G_SSUBSAT")
def saturating(at: Site, left: str, right: str) -> Replacement:
    """At the top of the wide type if the target saturates there; otherwise the exact result, clamped."""
    spare = wanted_width(at) - at.width
    if at.is_legal(at.opcode, with_width(at.type, wanted_width(at))):
        left, right = (at.emit("G_SHL", widened(at, side), spare) for side in (left, right))
        return as_result(at, at.emit("G_LSHR", at.emit(at.opcode, left, right), spare))
    left, right = (widened(at, side, _by_signedness(at)) for side in (left, right))
    exact = at.emit("G_SUB" if at.opcode == "G_SSUBSAT" else "G_ADD", left, right)
    return as_result(at, clamped(at, exact, at.width, is_signed=at.opcode != "G_UADDSAT"))


def clamped(at: Site, value: str, bits: int, *, is_signed: bool) -> str:
    """The nearest value that fits in `bits`."""
    if not is_signed:
        return at.emit("G_UMIN", value, ones(bits))
    return at.emit("G_SMAX", at.emit("G_SMIN", value, ones(bits - 1)), -(1 << bits - 1))


@expands(Action.WIDEN, "G_CTPOP", "G_CTLZ", "G_CTTZ", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF", "G_CTLS")
def bit_count(at: Site, value: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, rebuild(at, value, type=with_width(at.type, wanted_width(at))))
    width = at.width_of(value)
    spare = wanted_width(at) - width
    if at.opcode in ("G_CTLZ", "G_CTLS"):
        count = at.emit("G_SUB", at.emit(at.opcode, widened(at, value, ZERO if at.opcode == "G_CTLZ" else SIGN)), spare)
    elif at.opcode == "G_CTLZ_ZERO_UNDEF":
        count = at.emit(at.opcode, at.emit("G_SHL", widened(at, value), spare))
    elif at.opcode == "G_CTTZ":
        count = at.emit("G_CTTZ_ZERO_UNDEF", at.emit("G_OR", widened(at, value), 1 << width))
    else:
        count = at.emit(at.opcode, widened(at, value, ZERO if at.opcode == "G_CTPOP" else ANY))
    return as_result(at, count, ZERO)


@expands(Action.WIDEN, "G_BSWAP", "G_BITREVERSE")
def reversal(at: Site, value: str) -> Replacement:
    return as_result(at, at.emit("G_LSHR", at.emit(at.opcode, widened(at, value)), wanted_width(at) - at.width))


@expands(Action.WIDEN, "G_UBFX", "G_SBFX")
def bit_field(at: Site, value: str, *bounds: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, value, *(resized(at, bound, wanted_width(at), ZERO) for bound in bounds))
    return as_result(at, at.emit(at.opcode, widened(at, value), *bounds))
