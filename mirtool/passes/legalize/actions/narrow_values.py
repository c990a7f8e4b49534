"""Narrows what moves values without computing: constants, PHIs, selects, extensions and truncations."""

from __future__ import annotations

from math import gcd

from mirtool.ir import Imm, Operand, Scalar, TypedFloat, TypedInt, Vector
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import float_literal
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement

from .scalar_parts import ANY, SIGN, ZERO, joined, rebuild_phi, shifted, wanted_width, words_of

_MADE_OF_PIECES = (ANY, ZERO, SIGN, "G_TRUNC", "G_MERGE_VALUES", "G_UNMERGE_VALUES", "G_BITCAST")


def _offsets(at: Site) -> range:
    """Of the result's words."""
    return range(0, at.function.bits(at.type), wanted_width(at))


def _filled(at: Site, words: list[str], extension: str) -> str:
    """The result whose low words these are."""
    bits, missing = wanted_width(at), len(_offsets(at)) - len(words)
    if extension == SIGN:
        fill = shifted(at, "G_ASHR", words[-1], bits - 1)
    else:
        fill = at.make_constant(0, at.wanted) if extension == ZERO else at.emit("G_IMPLICIT_DEF", type=at.wanted)
    return joined(at, words + [fill] * missing)


@expands(Action.NARROW, "G_CONSTANT", "G_FCONSTANT")
def constant(at: Site, literal: TypedInt | TypedFloat) -> Replacement:
    value = literal.value if isinstance(literal, TypedInt) else float_literal(literal)[0]
    return joined(at, [at.make_constant(value >> offset, at.wanted) for offset in _offsets(at)])


@expands(Action.NARROW, "G_IMPLICIT_DEF")
def undefined(at: Site) -> Replacement:
    return joined(at, [at.emit(at.opcode, type=at.wanted)] * len(_offsets(at)))


@expands(Action.NARROW, "G_FREEZE", "G_CONSTANT_FOLD_BARRIER")
def freeze(at: Site, value: str) -> Replacement:
    return joined(at, [at.emit(at.opcode, word) for word in words_of(at, value)])


@expands(Action.NARROW, "G_PHI")
def phi(at: Site, *incoming: str | Operand) -> Replacement:
    return joined(at, rebuild_phi(at, [at.wanted] * len(_offsets(at)), lambda value: words_of(at, value)))


@expands(Action.NARROW, "G_SELECT")
def select(at: Site, condition: str, if_set: str, if_clear: str) -> Replacement:
    if at.step.type_index or isinstance(at.type_of(condition), Vector):
        return None
    pairs = zip(words_of(at, if_set), words_of(at, if_clear), strict=True)
    return joined(at, [at.select(condition, *pair) for pair in pairs])


@expands(Action.NARROW, ANY, ZERO, SIGN)
def extension(at: Site, value: str) -> Replacement:
    bits, width = wanted_width(at), at.width_of(value)
    if isinstance(at.type, Vector):
        return None
    if width < bits or width % bits == 0:
        return _filled(at, words_of(at, value, at.opcode), at.opcode)
    # Padding the source would be this very extension again, so it is cut into what it and a word have in common.
    piece = Scalar(gcd(width, bits))
    if not at.is_legal("G_UNMERGE_VALUES", piece, at.type_of(value)) and not at.definition(value, *_MADE_OF_PIECES):
        return None  # legalizing the unmerge would pad the source too
    pieces = at.unmerge(value, piece)
    whole, per_word = width // bits, bits // at.width_of(pieces[0])
    words = [at.merge(pieces[index * per_word :][:per_word], at.wanted) for index in range(whole)]
    top = at.merge(pieces[whole * per_word :], Scalar(width % bits))
    return _filled(at, [*words, at.resize(top, bits, at.opcode)], at.opcode)


@expands(Action.NARROW, "G_TRUNC")
def truncation(at: Site, value: str) -> Replacement:
    if isinstance(at.type, Vector):
        return None
    bits, width = wanted_width(at), at.width_of(value)
    if at.width > bits and width == len(_offsets(at)) * bits:  # joining the words would be this truncation again
        bits = gcd(bits, at.width)
        if not at.is_legal("G_MERGE_VALUES", at.type, Scalar(bits)):
            return None
    return joined(at, words_of(at, value, bits=bits))


@expands(Action.NARROW, "G_SEXT_INREG")
def sign_extension(at: Site, value: str, kept: Imm) -> Replacement:
    index, sign_position = divmod(kept.value - 1, wanted_width(at))
    words = words_of(at, value)[: index + 1]
    if sign_position + 1 < wanted_width(at):
        words[-1] = at.emit(at.opcode, words[-1], Imm(sign_position + 1))
    return _filled(at, words, SIGN)
