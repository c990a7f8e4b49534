"""Integers live in 64-bit registers. A 32-bit operation that has a word instruction of its own becomes that."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Imm, Predicate
from mirtool.machine import Machine
from mirtool.passes.legalize.actions.lower_bits import count_of_nonzero
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.transform.policy import S16, S32, S64, S128, Policy, accept, custom, fit, legal, libcall, lower, only, when

from .clauses import P0, for_scalars, provided, up_to

# These read the low 32 bits of each source, and sign-extend their result.
_WORD_FORMS = {
    "G_SHL": "G_SLLW",
    "G_LSHR": "G_SRLW",
    "G_ASHR": "G_SRAW",
    "G_ROTL": "G_ROLW",
    "G_ROTR": "G_RORW",
    "G_SDIV": "G_DIVW",
    "G_UDIV": "G_DIVUW",
    "G_UREM": "G_REMUW",
    "G_CTLZ": "G_CLZW",
    "G_CTTZ": "G_CTZW",
}
_EXTENSION_FOR_SHIFT = {"G_SHL": "G_ANYEXT", "G_LSHR": "G_ZEXT", "G_ASHR": "G_SEXT"}
_AMOUNT_BITS = 5

_ALWAYS_LOWERED = """
    G_UADDO G_USUBO G_SADDO G_SSUBO G_UADDE G_USUBE G_SADDE G_SSUBE G_UMULO G_SMULO
    G_UADDSAT G_USUBSAT G_SADDSAT G_SSUBSAT G_USHLSAT G_SSHLSAT G_SDIVREM G_UDIVREM
    G_FSHL G_FSHR G_BITREVERSE G_SCMP G_UCMP G_ABDS G_ABDU G_SBFX G_UBFX
"""


def add_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    multiplies, divides, zbb = map(machine.has, ("zmmul", "m", "zbb"))
    permutes = zbb or machine.has("zbkb")
    as_word = only(custom(_word_form), S32)

    on(*_WORD_FORMS.values())(legal(S64))
    on("G_CONSTANT")(legal(S64, P0), fit(64))
    on("G_IMPLICIT_DEF", "G_FREEZE", "G_CONSTANT_FOLD_BARRIER", "G_PHI")(legal(S32, S64, P0), fit(64))
    on("G_SELECT")(legal((S32, S64), (S64, S64), (P0, S64)), only(fit(64, index=1), S32, S64, P0), fit(64))
    on("G_ADD", "G_SUB")(legal(S64), only(custom(_word_sum), S32), fit(64))
    on("G_AND", "G_OR", "G_XOR")(legal(S64), fit(64))
    on("G_SHL", "G_LSHR", "G_ASHR")(legal((S64, S64)), only(custom(_word_shift), S32), fit(64), fit(64, index=1))
    on("G_ICMP")(
        legal((S64, S64), (S64, P0)),
        when(lambda query: query.types[1] == S32, custom(_word_comparison)),
        fit(64, index=1),
        fit(64),
    )

    on("G_TRUNC")(up_to(64, accept, index=1), fit(64, index=1))
    on("G_ZEXT", "G_SEXT", "G_ANYEXT")(legal((S64, S32), (S64, S16), (S32, S16)), fit(64))
    on("G_SEXT_INREG")(only(custom(_extend_in_place), S64), fit(64))
    on("G_ASSERT_SEXT", "G_ASSERT_ZEXT", "G_ASSERT_ALIGN")(legal(S32, S64, P0), custom(lambda at, value, _: value))

    on("G_MUL")(provided(multiplies, legal(S64)), provided(not multiplies, only(libcall, S64, S128)), fit(64))
    on("G_SMULH", "G_UMULH")(provided(multiplies, legal(S64)), lower)
    on("G_SDIV", "G_UDIV", "G_UREM")(provided(divides, as_word))
    on("G_SDIV", "G_UDIV", "G_UREM", "G_SREM")(
        provided(divides, legal(S64)), only(libcall, S64, S128), up_to(128, fit(64, 128))
    )

    on("G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX")(provided(zbb, legal(S64)), provided(zbb, up_to(64, fit(64))), lower)
    on("G_ABS")(provided(zbb, up_to(64, custom(_larger_of_both_signs))), lower)
    on("G_BSWAP")(provided(permutes, legal(S64)), provided(permutes, up_to(64, fit(64))), lower)
    on("G_ROTL", "G_ROTR")(
        provided(permutes, legal((S64, S64))),
        provided(permutes, as_word),
        provided(permutes, only(fit(64, index=1), S64)),
        lower,
    )
    if zbb:
        on("G_CTLZ", "G_CTTZ")(when(lambda query: query.types[1] == S32, custom(_word_form)))
        on("G_CTLZ", "G_CTTZ", "G_CTPOP")(legal((S64, S64)), fit(64, index=1), fit(64))
        on("G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")(custom(count_of_nonzero))
    else:
        counts = "G_CTLZ", "G_CTTZ", "G_CTPOP", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF"
        on(*counts)(up_to(64, lower, index=1), fit(64, index=1))
    on("G_UMULO", "G_SMULO")(up_to(32, fit(64)))
    on(*_ALWAYS_LOWERED.split())(lower)


def _word_form(at: Site, *sources: str) -> str:
    wide = [at.resize(each, 64, "G_ZEXT" if at.width_of(each) < _AMOUNT_BITS else "G_ANYEXT") for each in sources]
    return at.resize(at.emit(_WORD_FORMS[at.opcode], *wide), at.width, "G_ZEXT")


def _word_sum(at: Site, left: str, right: str) -> str:
    """The extension costs nothing, since `addw` and `subw` include it, and later ones become redundant."""
    total = at.emit(at.opcode, at.resize(left, 64), at.resize(right, 64))
    return at.resize(at.emit("G_SEXT_INREG", total, Imm(32)), 32)


def _word_shift(at: Site, value: str, amount: str) -> str:
    """The selector finds the word instruction for a constant amount by itself, and better ones too."""
    known = at.constant(amount)
    if known is None:
        return _word_form(at, value, amount)
    return at.resize(at.emit(at.opcode, at.resize(value, 64, _EXTENSION_FOR_SHIFT[at.opcode]), known), 32)


def _word_comparison(at: Site, predicate: Predicate, left: str, right: str) -> str:
    """Sign extension keeps the unsigned order too, and is the cheaper one."""
    return at.compare(predicate.name, at.resize(left, 64, "G_SEXT"), at.resize(right, 64, "G_SEXT"), at.type)


def _extend_in_place(at: Site, value: str, bits: Imm) -> str:
    if bits.value == 32 or (bits.value in (8, 16) and at.machine.has("zbb")):
        return KEEP
    amount = at.make_constant(64 - bits.value, S64)
    return at.emit("G_ASHR", at.emit("G_SHL", value, amount), amount)


def _larger_of_both_signs(at: Site, value: str) -> str:
    wide = at.resize(value, 64, "G_SEXT")
    return at.resize(at.emit("G_SMAX", wide, at.emit("G_SUB", 0, wide)), at.width)
