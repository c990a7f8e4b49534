"""Widens and narrows merges, unmerges, extracts and inserts. Both directions work in words of the wanted width."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Imm, Scalar, Vector
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.value import ones
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import ANY, ZERO, as_result, field_of, joined, shifted, wanted_width, widened, words_of


def _frozen(at: Site, word: str) -> str:
    """Pieces are poison one by one, but arithmetic on a word that holds several would spread it."""
    return word if at.constant(word) is not None else at.emit("G_FREEZE", word)


def _fit_for_padding(at: Site, whole: str) -> str:
    """The extension to whole words spreads poison too."""
    return at.as_one_word(whole) if at.function.bits(at.type_of(whole)) % wanted_width(at) else whole


def _words_for_fields(at: Site, whole: str, *bounds: int) -> list[str]:
    words = words_of(at, _fit_for_padding(at, whole))
    is_aligned = all(bound % wanted_width(at) == 0 for bound in bounds)
    return words if is_aligned else [_frozen(at, word) for word in words]


def _deposit(at: Site, words: dict[int, str], value: str, offset: int, extension: str = ZERO) -> None:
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


@expands(Action.WIDEN, "G_MERGE_VALUES")
@expands(Action.NARROW, "G_MERGE_VALUES")
def merge(at: Site, *parts: str) -> Replacement:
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


@expands(Action.WIDEN, "G_UNMERGE_VALUES")
@expands(Action.NARROW, "G_UNMERGE_VALUES")
def unmerge(at: Site, whole: str) -> Replacement:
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


@expands(Action.WIDEN, "G_EXTRACT")
@expands(Action.NARROW, "G_EXTRACT")
def extract(at: Site, whole: str, offset: Imm) -> Replacement:
    return field_of(at, _words_for_fields(at, whole, offset.value), offset.value, at.type)


@expands(Action.WIDEN, "G_INSERT")
@expands(Action.NARROW, "G_INSERT")
def insert(at: Site, whole: str, part: str, offset: Imm) -> Replacement:
    bits = wanted_width(at)
    field = ones(at.function.bits(at.type_of(part))) << offset.value
    words = {}
    for index, word in enumerate(words_of(at, _fit_for_padding(at, whole))):
        replaced = field >> index * bits & ones(bits)
        if replaced != ones(bits):
            words[index] = at.emit("G_AND", _frozen(at, word), ~replaced) if replaced else word
    _deposit(at, words, part, offset.value)
    return joined(at, [words[index] for index in sorted(words)])
