"""Merges, unmerges and bitcasts. Parts are listed lowest first."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Imm, Pointer, Scalar, Type, Vector, element_of
from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import EXTENSIONS, JOINS
from mirtool.transform.rewrite import rule
from mirtool.transform.values import results, sources


def _splits_evenly(whole: Type, part: Type) -> bool:
    """Whether the parts are bits of an integer or elements of a vector, so that byte order plays no role."""
    if isinstance(whole, Vector):
        return not whole.scalable and whole.element == element_of(part)
    return isinstance(whole, Scalar) and isinstance(part, Scalar)


def _undefined(at: Combiner) -> list[str]:
    return [at.emit("G_IMPLICIT_DEF", type=at.type)] * len(at.results)


@rule("G_UNMERGE_VALUES")
def unmerge_of_merge(at: Combiner, whole: str) -> Sequence[str] | None:
    """unmerge(merge(a, b)) = a, b; parts of another size are regrouped."""
    parts = at.match(whole, *JOINS)
    if parts is None:
        return None
    part, count = at.type_of(parts[0]), len(at.results)
    if part == at.type:
        return parts
    if not (_splits_evenly(at.type_of(whole), part) and _splits_evenly(at.type_of(whole), at.type)):
        return None
    if not at.has_one_use(whole):
        return None
    if len(parts) > count and len(parts) % count == 0:
        size = len(parts) // count
        return [at.merge(parts[start : start + size], at.type) for start in range(0, len(parts), size)]
    if count > len(parts) and count % len(parts) == 0:
        return [piece for source in parts for piece in at.unmerge(source, at.type)]
    return None


@rule("G_UNMERGE_VALUES")
def unmerge_of_bitcast(at: Combiner, whole: str) -> Sequence[str] | None:
    """unmerge(bitcast(merge(a, b))) = a, b on a little-endian target."""
    cast = at.match(whole, "G_BITCAST")
    parts = at.match(cast[0], *JOINS) if cast and at.is_little_endian else None
    if parts is None or len(parts) != len(at.results):
        return None
    part = at.type_of(parts[0])
    if part == at.type:
        return parts
    if not at.has_one_use(whole) or any(isinstance(element_of(type), Pointer) for type in (part, at.type)):
        return None
    return [at.emit("G_BITCAST", source, type=at.type) for source in parts]


@rule("G_UNMERGE_VALUES", *JOINS, "G_BUILD_VECTOR_TRUNC", "G_BITCAST")
def undefined_pieces(at: Combiner, *parts: str) -> Sequence[str] | None:
    """What is split, joined or cast from undefined values alone is undefined."""
    return _undefined(at) if all(map(at.is_undefined, parts)) else None


@rule("G_UNMERGE_VALUES")
def unmerge_of_extension(at: Combiner, whole: str) -> Sequence[str | int] | None:
    """unmerge(zext x) = zext x, 0, ... if x fits the lowest part; the high parts of an anyext are undefined."""
    extension = at.definition(whole, "G_ZEXT", "G_ANYEXT")
    if extension is None or not (isinstance(at.type_of(whole), Scalar) and isinstance(at.type, Scalar)):
        return None
    (narrow,) = sources(extension)
    if at.width_of(narrow) > at.width:
        return None
    high = 0 if extension.opcode == "G_ZEXT" else at.emit("G_IMPLICIT_DEF", type=at.type)
    return [at.resize(narrow, at.width, extension.opcode), *[high] * (len(at.results) - 1)]


@rule("G_UNMERGE_VALUES")
def unmerge_of_cast_vector(at: Combiner, whole: str) -> Sequence[str] | None:
    """unmerge(ext(build(a, b))) = ext a, ext b; the same for a truncation."""
    cast = at.definition(whole, "G_TRUNC", *EXTENSIONS)
    if cast is None or not at.has_one_use(whole) or at.type != element_of(at.type_of(whole)):
        return None
    (vector,) = sources(cast)
    elements = at.match(vector, "G_BUILD_VECTOR")
    if elements is None or not at.has_one_use(vector):
        return None
    if sum(at.constant(element) is None for element in elements) > 3:  # a cast each, in place of three instructions
        return None
    return [at.emit(cast.opcode, element, type=at.type) for element in elements]


@rule("G_UNMERGE_VALUES")
def unmerge_lowest_part(at: Combiner, whole: str) -> Sequence[str] | None:
    """If only the lowest part of an integer is read, it is a truncation."""
    if not (isinstance(at.type_of(whole), Scalar) and isinstance(at.type, Scalar)):
        return None
    if any(at.registers.uses(name) for name in at.results[1:]):
        return None
    low = at.resize(whole, at.width)
    # Debug uses of the other parts must not show the lowest one.
    return [low, *_undefined(at)[1:]]


@rule(*JOINS)
def merge_of_unmerge(at: Combiner, *parts: str) -> str | None:
    """merge(unmerge x) = x"""
    split = at.definition(parts[0], "G_UNMERGE_VALUES")
    if split is None or results(split) != [at.origin(part) for part in parts]:
        return None
    whole: str = sources(split)[0]
    return whole if at.type_of(whole) == at.type else None


@rule("G_TRUNC", first=["G_MERGE_VALUES"])
def truncate_merge(at: Combiner, whole: str) -> str | None:
    """trunc(merge(a, b)) = trunc a, if it keeps nothing of b."""
    parts = at.match(whole, "G_MERGE_VALUES")
    if parts is None or not isinstance(at.type_of(parts[0]), Scalar):
        return None
    count, rest = divmod(at.width, at.width_of(parts[0]))
    if count == 0:
        return at.resize(parts[0], at.width)
    return at.merge(parts[:count], at.type) if rest == 0 else None


@rule("G_EXTRACT")
def extract_of_merge(at: Combiner, whole: str, offset: Imm) -> str | None:
    """extract(merge(a, b), the place of b) = b"""
    parts: list[str] | None = at.match(whole, *JOINS)
    if parts is None or at.type_of(parts[0]) != at.type or not _splits_evenly(at.type_of(whole), at.type):
        return None
    index, rest = divmod(offset.value, at.function.bits(at.type))
    return parts[index] if rest == 0 and 0 <= index < len(parts) else None


@rule("G_BITCAST")
def bitcast_of_bitcast(at: Combiner, value: str) -> str | None:
    """bitcast(bitcast x) = bitcast x, or x if it has the type."""
    inner: list[str] | None = at.match(value, "G_BITCAST")
    if inner is None:
        return None
    return inner[0] if at.type_of(inner[0]) == at.type else at.emit("G_BITCAST", inner[0], type=at.type)
