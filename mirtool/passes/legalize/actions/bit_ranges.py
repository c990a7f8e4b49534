"""The opcodes that move bits between types unchanged: bitcasts, merges, unmerges, extracts and inserts."""

from __future__ import annotations

from math import gcd

from mirtool.ir import Imm, Scalar, Type, Vector, element_of
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement

from ..registry import expands
from ..site import Site
from .shapes import as_integer, as_word, elements_of, field, is_scalable, pack, reinterpret, with_count


def _regroup(at: Site, pieces: list[str], type: Type) -> list[str]:
    """The bits of equal pieces as values of a scalar or pointer type, through their greatest common part."""
    size, given = at.function.bits(type), at.function.bits(at.type_of(pieces[0]))
    if size == given:
        return [reinterpret(at, piece, type) for piece in pieces]
    common = gcd(size, given)
    parts = [part for piece in pieces for part in at.unmerge(as_integer(at, piece), Scalar(common))]
    each = size // common
    return [reinterpret(at, at.merge(parts[i : i + each], Scalar(size)), type) for i in range(0, len(parts), each)]


@expands(Action.LOWER, "G_BITCAST")
def lower_bitcast(at: Site, value: str) -> Replacement:
    if is_scalable(at.type) or not (isinstance(at.type, Vector) or isinstance(at.type_of(value), Vector)):
        return None
    return at.merge(_regroup(at, elements_of(at, value), element_of(at.type)), at.type)


@expands(Action.SPLIT, "G_BITCAST")
def split_bitcast(at: Site, value: str) -> Replacement:
    size, source = at.function.bits(at.wanted), at.type_of(value)
    if is_scalable(at.type) or size % at.width or size % at.width_of(value) or at.function.bits(source) % size:
        return lower_bitcast(at, value)
    parts = at.unmerge(value, with_count(source, size // at.width_of(value)))
    return at.merge([reinterpret(at, part, with_count(at.type, size // at.width)) for part in parts], at.type)


@expands(Action.LOWER, "G_MERGE_VALUES", "G_BUILD_VECTOR")
def lower_merge(at: Site, *parts: str) -> Replacement:
    return reinterpret(at, pack(at, parts), at.type)


@expands(Action.LOWER, "G_UNMERGE_VALUES")
def lower_unmerge(at: Site, whole: str) -> Replacement:
    if is_scalable(at.type_of(whole)):
        return None
    integer, size = as_word(at, whole), at.function.bits(at.type)
    return [field(at, integer, number * size, at.type) for number in range(len(at.results))]


@expands(Action.BITCAST, "G_UNMERGE_VALUES")
def bitcast_unmerge(at: Site, whole: str) -> Replacement:
    if not at.step.type_index:
        return [reinterpret(at, part, at.type) for part in at.unmerge(whole, at.wanted)]
    words = elements_of(at, reinterpret(at, whole, at.wanted))
    return [reinterpret(at, part, at.type) for part in _regroup(at, words, Scalar(at.function.bits(at.type)))]


def _covers_elements(at: Site, whole: Type, part: Type, offset: int) -> bool:
    width = at.function.bits(element_of(whole))
    return isinstance(whole, Vector) and offset % width == 0 and at.function.bits(part) % width == 0


@expands(Action.LOWER, "G_EXTRACT")
def lower_extract(at: Site, whole: str, offset: Imm) -> Replacement:
    type, width = at.type_of(whole), at.width_of(whole)
    if not _covers_elements(at, type, at.type, offset.value):
        return field(at, as_word(at, whole), offset.value, at.type)
    elements = elements_of(at, whole)[offset.value // width :][: at.function.bits(at.type) // width]
    return at.merge(_regroup(at, elements, element_of(at.type)), at.type)


@expands(Action.LOWER, "G_INSERT")
def lower_insert(at: Site, whole: str, part: str, offset: Imm) -> Replacement:
    if _covers_elements(at, at.type, at.type_of(part), offset.value):
        elements, new = elements_of(at, whole), _regroup(at, elements_of(at, part), element_of(at.type))
        start = offset.value // at.width
        elements[start : start + len(new)] = new
        return at.merge(elements, at.type)
    mask = (1 << at.function.bits(at.type_of(part))) - 1 << offset.value
    kept = at.emit("G_AND", as_integer(at, at.frozen(whole)), ~mask)
    bits = at.resize(as_integer(at, at.frozen(part)), at.width_of(kept), "G_ZEXT")
    placed = at.emit("G_SHL", bits, offset.value) if offset.value else bits
    return reinterpret(at, at.emit("G_OR", kept, placed), at.type)
