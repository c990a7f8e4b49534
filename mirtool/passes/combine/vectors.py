"""Vector builds, element extracts and inserts, and shuffles.

An `undef` in a shuffle's mask gives poison, while `G_IMPLICIT_DEF` gives some value. So no rule turns the second into
the first, or into an element that may be poison.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mirtool.ir import ShuffleMask, Type, Vector, element_of
from mirtool.transform.combiner import Combiner
from mirtool.transform.rewrite import rule
from mirtool.transform.values import Values, sources

MAX_STEPS = 64  # bounds the work for each element of a long chain
_EXTRACT, _INSERT, _SHUFFLE = "G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT", "G_SHUFFLE_VECTOR"


# Where the elements of a vector come from. Only vectors of a fixed length are traced.


class Lane(NamedTuple):
    vector: str
    position: int


Element = str | Lane | None
"""A scalar register, an element of a vector that is not traced further, or None for poison."""


def length(type: Type) -> int:
    """0 for a scalar or a scalable vector."""
    return type.count if isinstance(type, Vector) and not type.scalable else 0


def pick(values: Values, vectors: Sequence[str], index: int | None) -> Element:
    """An element of equal vectors that are laid end to end; a scalar counts as a vector of one."""
    if index is None or index < 0:
        return None
    count = length(values.type_of(vectors[0]))
    return Lane(vectors[index // count], index % count) if count else vectors[index]


def trace(values: Values, element: Element) -> Element:
    """Follows an element back through builds, concatenations, inserts and shuffles."""
    for _ in range(MAX_STEPS):
        if not isinstance(element, Lane):
            break
        inst = values.definition(element.vector)
        if inst is None:
            break
        operands = sources(inst)
        if inst.opcode in ("G_BUILD_VECTOR", "G_CONCAT_VECTORS"):
            element = pick(values, operands, element.position)
        elif inst.opcode == "G_SHUFFLE_VECTOR":
            element = pick(values, operands[:2], operands[2].elements[element.position])
        elif inst.opcode == "G_INSERT_VECTOR_ELT" and (index := values.constant(operands[2])) is not None:
            element = operands[1] if index == element.position else Lane(operands[0], element.position)
        else:
            break
    return element


def extracted_lane(values: Values, scalar: str) -> Lane | None:
    """The element that a scalar was extracted from at a constant index."""
    found = values.match(scalar, "G_EXTRACT_VECTOR_ELT")
    if found is None or (index := values.constant(found[1])) is None:
        return None
    return Lane(values.origin(found[0]), index)


def is_free(values: Values, element: Element) -> bool:
    """Whether it is poison or undefined, so that an undefined value may stand for it."""
    return element is None or values.is_undefined(element.vector if isinstance(element, Lane) else element)


def _undefined(at: Combiner) -> str:
    return at.emit("G_IMPLICIT_DEF", type=at.type)


def _build(at: Combiner, elements: Sequence[Element]) -> str | None:
    """The result as a build, if each element is a scalar register or undefined."""
    scalar = element_of(at.type)
    if not all(at.type_of(found) == scalar if isinstance(found, str) else is_free(at, found) for found in elements):
        return None
    filler = "" if all(isinstance(found, str) for found in elements) else at.emit("G_IMPLICIT_DEF", type=scalar)
    return at.merge([found if isinstance(found, str) else filler for found in elements], at.type)


@rule(_EXTRACT, _INSERT)
def index_out_of_range(at: Combiner, vector: str, *others: str) -> str | None:
    """An extract or an insert past the end is undefined."""
    index, count = at.constant(others[-1]), length(at.type_of(vector))
    return _undefined(at) if index is not None and 0 < count <= index else None


@rule(_EXTRACT)
def extract_known_element(at: Combiner, vector: str, index: str) -> str | None:
    """extract(v, C) reads the element where it comes from, through builds, inserts, concatenations and shuffles."""
    position = at.constant(index)
    if position is None or position >= length(at.type_of(vector)) or at.type != element_of(at.type_of(vector)):
        return None
    found = trace(at, Lane(vector, position))
    if found is None or is_free(at, found):
        return _undefined(at)
    if isinstance(found, str):
        return found if at.type_of(found) == at.type else None
    if found.vector == vector:
        return _extract_truncated(at, found)
    if found.position >> at.width_of(index):
        return None
    return at.emit(_EXTRACT, found.vector, at.make_constant(found.position, at.type_of(index)), type=at.type)


def _extract_truncated(at: Combiner, lane: Lane) -> str | None:
    elements = at.match(lane.vector, "G_BUILD_VECTOR_TRUNC")
    return at.resize(elements[lane.position], at.width) if elements else None


@rule(_EXTRACT)
def extract_at_any_index(at: Combiner, vector: str, index: str) -> str | None:
    """extract(insert(v, x, i), i) = extract(splat x, i) = x; any element of an undefined vector is undefined."""
    if at.is_undefined(vector):
        return _undefined(at)
    found = None
    if (inserted := at.match(vector, _INSERT)) and at.origin(inserted[2]) == at.origin(index):
        found = inserted[1]
    elif (elements := at.match(vector, "G_BUILD_VECTOR", "G_SPLAT_VECTOR")) and len(set(elements)) == 1:
        found = elements[0]
    return found if found and at.type_of(found) == at.type else None


@rule(_INSERT)
def insert_changes_nothing(at: Combiner, vector: str, element: str, index: str) -> str | None:
    """insert(v, extract(v, i), i) = v"""
    if at.match(element, _EXTRACT) == [vector, index]:
        return vector
    position = at.constant(index)
    if position is None or position >= length(at.type):
        return None
    if at.is_undefined(vector) and at.is_undefined(element):
        return vector
    is_there = extracted_lane(at, element) == (vector, position) or trace(at, Lane(vector, position)) == element
    return vector if is_there else None


@rule(_INSERT)
def inserts_to_build(at: Combiner, vector: str, element: str, index: str) -> str | None:
    """Inserts at constant indices into a build or an undefined vector, or over all elements, are one build."""
    position, count = at.constant(index), length(at.type)
    if position is None or not position < count <= MAX_STEPS:
        return None
    return _build(at, [element if n == position else trace(at, Lane(vector, n)) for n in range(count)])


@rule(_INSERT)
def insert_overwritten(at: Combiner, vector: str, element: str, index: str) -> str | None:
    """insert(insert(v, x, i), y, i) = insert(v, y, i)"""
    inner = at.match(vector, _INSERT)
    if inner is None:
        return None
    position = at.constant(index)
    is_same = inner[2] == index or (position is not None and position == at.constant(inner[2]))
    return at.emit(_INSERT, inner[0], element, index) if is_same else None


@rule("G_BUILD_VECTOR")
def build_of_extracts(at: Combiner, *elements: str) -> str | None:
    """build(v[0], v[1], ...) = v"""
    first = extracted_lane(at, elements[0])
    if first is None or at.type_of(first.vector) != at.type:
        return None
    in_order = all(extracted_lane(at, element) == (first.vector, n) for n, element in enumerate(elements))
    return first.vector if in_order else None


@rule("G_BUILD_VECTOR")
def build_of_truncations(at: Combiner, *elements: str) -> str | None:
    """build(trunc v[0], trunc v[1], ...) = trunc v, where one unmerge gives the elements."""
    wide = []
    for element in elements:
        if (found := at.match(element, "G_TRUNC")) is None:
            return None
        wide.append(found[0])
    split = at.definition(wide[0], "G_UNMERGE_VALUES")
    if split is None or [written.name for written in split.defs] != wide:
        return None
    (vector,) = sources(split)
    return at.emit("G_TRUNC", vector, type=at.type) if length(at.type_of(vector)) == len(elements) else None


@rule("G_CONCAT_VECTORS")
def concatenate_builds(at: Combiner, *vectors: str) -> str | None:
    """concat(build(a, b), build(c, d)) = build(a, b, c, d)"""
    if not length(at.type) or not all(at.definition(part, "G_BUILD_VECTOR", "G_IMPLICIT_DEF") for part in vectors):
        return None
    return _build(at, [trace(at, pick(at, vectors, n)) for n in range(length(at.type))])


def _shuffled(at: Combiner, left: str, right: str, mask: ShuffleMask) -> list[Element] | None:
    """The result's elements, one step back. None for a scalable shuffle."""
    if any(isinstance(type, Vector) and type.scalable for type in (at.type, at.type_of(left))):
        return None
    return [pick(at, (left, right), index) for index in mask.elements]


@rule(_SHUFFLE)
def shuffle_to_build(at: Combiner, left: str, right: str, mask: ShuffleMask) -> str | None:
    """A shuffle of scalars that are all at hand is a build; one of undefined elements alone is undefined."""
    if (elements := _shuffled(at, left, right, mask)) is None:
        return None
    elements = [trace(at, element) for element in elements]
    if all(is_free(at, element) for element in elements):
        return _undefined(at)
    is_shared = any(not at.has_one_use(source) and not at.is_undefined(source) for source in (left, right))
    return None if is_shared else _build(at, elements)


@rule(_SHUFFLE)
def shuffle_to_concatenation(at: Combiner, left: str, right: str, mask: ShuffleMask) -> str | None:
    """A shuffle that takes whole vectors in order is their concatenation, or the one vector."""
    if (elements := _shuffled(at, left, right, mask)) is None:
        return None
    parts = _whole_vectors(at, elements) or _whole_vectors(at, [trace(at, element) for element in elements])
    if not parts:
        return None
    type = at.type_of(next(filter(None, parts)))
    filler = "" if all(parts) else at.emit("G_IMPLICIT_DEF", type=type)
    return at.merge([part or filler for part in parts], at.type)


def _whole_vectors(at: Combiner, elements: Sequence[Element]) -> list[str | None] | None:
    """The vectors of one type that the elements spell out, with None for one that is all undefined."""
    first = next((element for element in elements if not is_free(at, element)), None)
    if not isinstance(first, Lane):
        return None
    type = at.type_of(first.vector)
    count = length(type)
    if len(elements) % count:
        return None
    parts: list[str | None] = []
    for start in range(0, len(elements), count):
        run = elements[start : start + count]
        lane = next((element for element in run if not is_free(at, element)), None)
        if lane is None:
            parts.append(None)
        elif not isinstance(lane, Lane) or at.type_of(lane.vector) != type:
            return None
        elif all(element in (None, (lane.vector, n)) for n, element in enumerate(run)):
            parts.append(lane.vector)
        else:
            return None
    return parts


@rule(_SHUFFLE)
def shuffle_one_source(at: Combiner, left: str, right: str, mask: ShuffleMask) -> str | None:
    """A shuffle that reads one vector has it on the left, and an undefined one on the right."""
    count = length(at.type_of(left))
    read = {(left, right)[index >= count] for index in mask.elements if index is not None and index >= 0}
    if not count or len(read) != 1 or (read == {left} and at.is_undefined(right)):
        return None
    (source,) = read
    other = left if at.is_undefined(left) else at.emit("G_IMPLICIT_DEF", type=at.type_of(left))
    indices = tuple(None if index is None or index < 0 else index % count for index in mask.elements)
    return at.emit(_SHUFFLE, source, other, ShuffleMask(indices), type=at.type)
