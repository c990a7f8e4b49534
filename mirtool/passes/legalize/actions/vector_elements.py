"""Reads and writes of one element of a vector. An index outside the vector allows any result."""

from __future__ import annotations

from mirtool.ir import Vector, element_of
from mirtool.transform.policy import Action
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.rewrite import Replacement

from ..registry import expands
from ..site import Site
from .shapes import as_integer, count_of, elements_of, is_scalable, pad, reinterpret, undefined, unpad, with_count

_EXTRACT, _INSERT = "G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT"


def _reachable(at: Site, elements: list[str], index: str) -> list[str]:
    """A narrow index cannot name the later elements."""
    return elements[: 1 << at.width_of(index)]


@expands(Action.SPLIT, _EXTRACT)
@expands(Action.LOWER, _EXTRACT)
def lower_extract(at: Site, vector: str, index: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    elements = elements_of(at, vector)
    if (known := at.constant(index)) is not None:
        return elements[known] if known < len(elements) else undefined(at, at.type)
    chosen, *later = _reachable(at, elements, index)
    for position, element in enumerate(later, 1):
        chosen = at.select(at.compare("eq", index, position), element, chosen)
    return chosen


@expands(Action.SPLIT, _INSERT)
@expands(Action.LOWER, _INSERT)
def lower_insert(at: Site, vector: str, new: str, index: str) -> Replacement:
    if is_scalable(at.type):
        return None
    elements = elements_of(at, vector)
    if (known := at.constant(index)) is None:
        for position, old in enumerate(_reachable(at, elements, index)):
            elements[position] = at.select(at.compare("eq", index, position), new, old)
    elif known < len(elements):
        elements[known] = new
    return at.merge(elements, at.type)


@expands(Action.PAD, _EXTRACT, _INSERT)
def pad_vector(at: Site, vector: str, *rest: str) -> Replacement:
    padded = pad(at, vector, count_of(at.wanted))
    if at.opcode == _EXTRACT:
        return at.emit(_EXTRACT, padded, *rest, type=at.type)
    return unpad(at, at.emit(_INSERT, padded, *rest), count_of(at.type))


def _scale(at: Site, index: str) -> int | None:
    """How many of the narrower elements make a wider one, if arithmetic on the index is the way to go."""
    narrow, wide = sorted((at.width, at.function.bits(element_of(at.wanted))))
    if at.constant(index) is not None or at.function.bits(at.wanted) >> at.width_of(index) or wide % narrow:
        return None
    return wide // narrow if is_power_of_two(wide // narrow) else None


def _times(at: Site, value: str, factor: int) -> str:
    if factor.bit_count() > 1:
        return at.emit("G_MUL", value, factor)
    return at.emit("G_SHL", value, factor.bit_length() - 1) if factor > 1 else value


def _indices_of_parts(at: Site, index: str, scale: int) -> list[str]:
    first = _times(at, index, scale)
    return [first, *(at.emit("G_ADD", first, number) for number in range(1, scale))]


def _containing_word(at: Site, words: str, index: str, scale: int) -> tuple[str, str, str]:
    """The wide element that holds a narrow one, its index, and the narrow one's first bit in it."""
    type = at.type_of(words)
    if not isinstance(type, Vector):
        return words, index, _times(at, index, at.width)
    position = at.emit("G_LSHR", index, scale.bit_length() - 1)
    offset = _times(at, at.emit("G_AND", index, scale - 1), at.width)
    return at.emit(_EXTRACT, words, position, type=type.element), position, offset


@expands(Action.BITCAST, _EXTRACT)
def bitcast_extract(at: Site, vector: str, index: str) -> Replacement:
    if (scale := _scale(at, index)) is None:
        return lower_extract(at, vector, index)
    element = element_of(at.wanted)
    cast = reinterpret(at, at.as_one_word(vector, at.function.bits(element)), at.wanted)
    if at.function.bits(element) <= at.width:
        parts = [at.emit(_EXTRACT, cast, each, type=element) for each in _indices_of_parts(at, index, scale)]
        return reinterpret(at, at.merge(parts, with_count(element, scale)), at.type)
    word, _, offset = _containing_word(at, cast, index, scale)
    return reinterpret(at, at.resize(at.emit("G_LSHR", word, offset), at.width), at.type)


@expands(Action.BITCAST, _INSERT)
def bitcast_insert(at: Site, vector: str, new: str, index: str) -> Replacement:
    if (scale := _scale(at, index)) is None:
        return lower_insert(at, vector, new, index)
    element = element_of(at.wanted)
    if at.function.bits(element) <= at.width:
        cast, parts = reinterpret(at, vector, at.wanted), reinterpret(at, new, with_count(element, scale))
        for part, position in zip(elements_of(at, parts), _indices_of_parts(at, index, scale), strict=True):
            cast = at.emit(_INSERT, cast, part, position)
        return reinterpret(at, cast, at.type)
    cast = reinterpret(at, at.frozen(vector), at.wanted)
    word, position, offset = _containing_word(at, cast, index, scale)
    mask = at.emit("G_SHL", (1 << at.width) - 1, offset, type=element)
    bits = at.emit("G_SHL", at.resize(as_integer(at, at.frozen(new)), at.width_of(word), "G_ZEXT"), offset)
    word = at.emit("G_OR", at.emit("G_AND", word, at.emit("G_XOR", mask, -1)), bits)
    return reinterpret(at, at.emit(_INSERT, cast, word, position) if isinstance(at.wanted, Vector) else word, at.type)
