"""Steps for the opcodes that move bits between types unchanged: bitcasts, merges, unmerges, extracts and inserts.

Most of these vanish in `artifacts`. One that stays is redone on words or elements, or with shifts and masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from mirtool.ir import Imm, Scalar, Type, Vector, element_of
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .parts import (
    ANY,
    ZERO,
    as_result,
    as_scalar,
    as_word,
    elements_of,
    field,
    field_of,
    is_scalable,
    joined,
    pack,
    reinterpret,
    shifted,
    wanted_width,
    widened,
    with_count,
    words_of,
)
from .site import RESIZE, StepSite, expands

# Widening and narrowing, which both work in words of the wanted width


def _frozen(at: StepSite, word: str) -> str:
    """Pieces are poison one by one, but arithmetic on a word that holds several would spread it."""
    return word if at.constant(word) is not None else at.emit("G_FREEZE", word)


def _fit_for_padding(at: StepSite, whole: str) -> str:
    """The extension to whole words spreads poison too."""
    return at.as_one_word(whole) if at.function.bits(at.type_of(whole)) % wanted_width(at) else whole


def _words_for_fields(at: StepSite, whole: str, *bounds: int) -> list[str]:
    words = words_of(at, _fit_for_padding(at, whole))
    is_aligned = all(bound % wanted_width(at) == 0 for bound in bounds)
    return words if is_aligned else [_frozen(at, word) for word in words]


def _deposit(at: StepSite, words: dict[int, str], value: str, offset: int, extension: str = ZERO) -> None:
    """Sets the value's bits in the words, which are clear there. A missing word is all clear."""
    bits, size = wanted_width(at), at.function.bits(at.type_of(value))
    first, within = divmod(offset, bits)
    pieces = _words_for_fields(at, value, offset, size)
    if extension == ZERO and size % bits:
        pieces[-1] = at.emit("G_AND", pieces[-1], ones(size % bits))
    for index, word in enumerate(pieces, first):
        terms = {index: shifted(at, "G_SHL", word, within)}
        if within and (index + 1) * bits < offset + size:
            terms[index + 1] = at.emit("G_LSHR", word, bits - within)
        for place, term in terms.items():
            words[place] = at.emit("G_OR", words[place], term) if place in words else term


def _groups(parts: Sequence[str], size: int) -> list[Sequence[str]]:
    return [parts[start : start + size] for start in range(0, len(parts), size)]


@expands(RESIZE, "G_MERGE_VALUES")
def merge(at: StepSite, *parts: str) -> Replacement:
    bits, size = wanted_width(at), at.width_of(parts[0])
    narrows = at.step.action is Action.NARROW
    if not at.step.type_index and bits % size == 0 and bits < at.width:
        if narrows and bits == size:
            return None
        if missing := -len(parts) % (bits // size):
            parts += (at.emit("G_IMPLICIT_DEF", type=Scalar(size)),) * missing
        return joined(at, [at.merge(group, at.wanted) for group in _groups(parts, bits // size)])
    words: dict[int, str] = {}
    for index, part in enumerate(parts):
        _deposit(at, words, part, index * size, ANY if index + 1 == len(parts) else ZERO)
    return joined(at, list(words.values()))


@expands(RESIZE, "G_UNMERGE_VALUES")
def unmerge(at: StepSite, whole: str) -> Replacement:
    bits, size, count = wanted_width(at), at.function.bits(at.type), len(at.results)
    narrows = at.step.action is Action.NARROW
    if isinstance(at.type_of(whole), Vector) and not narrows and size % at.width_of(whole) == 0 and at.step.type_index:
        if at.width != at.width_of(whole):
            return None
        wide = at.emit_many(at.opcode, [with_width(at.type, bits)] * count, widened(at, whole))
        return [as_result(at, part) for part in wide]
    if narrows and bits == size:
        return None
    if at.step.type_index and isinstance(at.type, Scalar) and bits % size == 0:
        return [part for word in words_of(at, whole) for part in at.unmerge(word, at.type)][:count]
    words = _words_for_fields(at, whole, size)
    return [field_of(at, words, index * size, at.type) for index in range(count)]


@expands(RESIZE, "G_EXTRACT")
def extract(at: StepSite, whole: str, offset: Imm) -> Replacement:
    return field_of(at, _words_for_fields(at, whole, offset.value), offset.value, at.type)


@expands(RESIZE, "G_INSERT")
def insert(at: StepSite, whole: str, part: str, offset: Imm) -> Replacement:
    bits = wanted_width(at)
    field = ones(at.function.bits(at.type_of(part))) << offset.value
    words = {}
    for index, word in enumerate(words_of(at, _fit_for_padding(at, whole))):
        replaced = field >> index * bits & ones(bits)
        if replaced != ones(bits):
            words[index] = at.emit("G_AND", _frozen(at, word), ~replaced) if replaced else word
    _deposit(at, words, part, offset.value)
    return joined(at, [words[index] for index in sorted(words)])


# Lowering, and steps on vectors


def _regroup(at: StepSite, pieces: list[str], type: Type) -> list[str]:
    """The bits of equal pieces as values of a scalar or pointer type, through their greatest common part."""
    size, given = at.function.bits(type), at.function.bits(at.type_of(pieces[0]))
    if size == given:
        return [reinterpret(at, piece, type) for piece in pieces]
    common = gcd(size, given)
    parts = [part for piece in pieces for part in at.unmerge(as_scalar(at, piece), Scalar(common))]
    each = size // common
    return [reinterpret(at, at.merge(parts[i : i + each], Scalar(size)), type) for i in range(0, len(parts), each)]


@expands(Action.LOWER, "G_BITCAST")
def lower_bitcast(at: StepSite, value: str) -> Replacement:
    if is_scalable(at.type) or not (isinstance(at.type, Vector) or isinstance(at.type_of(value), Vector)):
        return None
    return at.merge(_regroup(at, elements_of(at, value), element_of(at.type)), at.type)


@expands(Action.SPLIT, "G_BITCAST")
def split_bitcast(at: StepSite, value: str) -> Replacement:
    size, source = at.function.bits(at.wanted), at.type_of(value)
    if is_scalable(at.type) or size % at.width or size % at.width_of(value) or at.function.bits(source) % size:
        return lower_bitcast(at, value)
    parts = at.unmerge(value, with_count(source, size // at.width_of(value)))
    return at.merge([reinterpret(at, part, with_count(at.type, size // at.width)) for part in parts], at.type)


@expands(Action.LOWER, "G_MERGE_VALUES", "G_BUILD_VECTOR")
def lower_merge(at: StepSite, *parts: str) -> Replacement:
    return reinterpret(at, pack(at, parts), at.type)


@expands(Action.LOWER, "G_UNMERGE_VALUES")
def lower_unmerge(at: StepSite, whole: str) -> Replacement:
    if is_scalable(at.type_of(whole)):
        return None
    integer, size = as_word(at, whole), at.function.bits(at.type)
    return [field(at, integer, number * size, at.type) for number in range(len(at.results))]


@expands(Action.BITCAST, "G_UNMERGE_VALUES")
def bitcast_unmerge(at: StepSite, whole: str) -> Replacement:
    if not at.step.type_index:
        return [reinterpret(at, part, at.type) for part in at.unmerge(whole, at.wanted)]
    words = elements_of(at, reinterpret(at, whole, at.wanted))
    return [reinterpret(at, part, at.type) for part in _regroup(at, words, Scalar(at.function.bits(at.type)))]


def _covers_elements(at: StepSite, whole: Type, part: Type, offset: int) -> bool:
    width = at.function.bits(element_of(whole))
    return isinstance(whole, Vector) and offset % width == 0 and at.function.bits(part) % width == 0


@expands(Action.LOWER, "G_EXTRACT")
def lower_extract(at: StepSite, whole: str, offset: Imm) -> Replacement:
    type, width = at.type_of(whole), at.width_of(whole)
    if not _covers_elements(at, type, at.type, offset.value):
        return field(at, as_word(at, whole), offset.value, at.type)
    elements = elements_of(at, whole)[offset.value // width :][: at.function.bits(at.type) // width]
    return at.merge(_regroup(at, elements, element_of(at.type)), at.type)


@expands(Action.LOWER, "G_INSERT")
def lower_insert(at: StepSite, whole: str, part: str, offset: Imm) -> Replacement:
    if _covers_elements(at, at.type, at.type_of(part), offset.value):
        elements, new = elements_of(at, whole), _regroup(at, elements_of(at, part), element_of(at.type))
        start = offset.value // at.width
        elements[start : start + len(new)] = new
        return at.merge(elements, at.type)
    mask = (1 << at.function.bits(at.type_of(part))) - 1 << offset.value
    kept = at.emit("G_AND", as_scalar(at, at.frozen(whole)), ~mask)
    bits = at.resize(as_scalar(at, at.frozen(part)), at.width_of(kept), "G_ZEXT")
    placed = at.emit("G_SHL", bits, offset.value) if offset.value else bits
    return reinterpret(at, at.emit("G_OR", kept, placed), at.type)
