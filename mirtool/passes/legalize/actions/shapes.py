"""Takes vectors apart, puts them together, and sees a value as another type of the same width."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from mirtool.ir import Pointer, Scalar, Type, Vector, element_of
from mirtool.transform.emitter import Emitter
from mirtool.transform.values import with_width


def count_of(type: Type) -> int:
    return type.count if isinstance(type, Vector) else 1


def with_count(type: Type, count: int) -> Type:
    """A single element is no vector."""
    return Vector(count, element_of(type)) if count > 1 else element_of(type)


def is_scalable(type: Type) -> bool:
    return isinstance(type, Vector) and type.scalable


def portions(total: int, size: int) -> list[int]:
    """As many of `size` as fit, then what is left over."""
    return [min(size, total - start) for start in range(0, total, size)]


def undefined(at: Emitter, type: Type) -> str:
    return at.emit("G_IMPLICIT_DEF", type=type)


def elements_of(at: Emitter, value: str) -> list[str]:
    return at.unmerge(value, element_of(at.type_of(value)))


def cut(at: Emitter, vector: str, counts: Sequence[int]) -> list[str]:
    """Consecutive parts with these numbers of elements, from the first element on."""
    type = at.type_of(vector)
    if len(set(counts)) == 1 and count_of(type) % counts[0] == 0:
        return at.unmerge(vector, with_count(type, counts[0]))[: len(counts)]
    elements = iter(elements_of(at, vector))
    return [at.merge(list(islice(elements, count)), with_count(type, count)) for count in counts]


def join(at: Emitter, parts: Sequence[str]) -> str:
    """The inverse of `cut`."""
    types = [at.type_of(part) for part in parts]
    if len(set(types)) > 1:
        parts = [element for part in parts for element in elements_of(at, part)]
    return at.merge(parts, with_count(types[0], sum(map(count_of, types))))


def pad(at: Emitter, vector: str, count: int, repeat: bool = False) -> str:
    """The new elements are undefined, or with `repeat` copies of old ones."""
    type = at.type_of(vector)
    parts = [vector] if count % count_of(type) == 0 else elements_of(at, vector)
    filler = parts[-1] if repeat else undefined(at, at.type_of(parts[-1]))
    missing = (count - count_of(type)) // count_of(at.type_of(filler))
    return join(at, parts + [filler] * missing)


def unpad(at: Emitter, vector: str, count: int) -> str:
    return cut(at, vector, [count])[0]


def reinterpret(at: Emitter, value: str, type: Type) -> str:
    """The same bits. `G_BITCAST` does not take pointers, so they go through integers."""
    if at.type_of(value) == type:
        return value
    if isinstance(element_of(at.type_of(value)), Pointer):
        value = at.emit("G_PTRTOINT", value, type=with_width(at.type_of(value), at.width_of(value)))
    if isinstance(element := element_of(type), Pointer):
        integers = reinterpret(at, value, with_width(type, at.function.bits(element)))
        return at.emit("G_INTTOPTR", integers, type=type)
    return value if at.type_of(value) == type else at.emit("G_BITCAST", value, type=type)


def as_integer(at: Emitter, value: str) -> str:
    return reinterpret(at, value, Scalar(at.function.bits(at.type_of(value))))


def as_word(at: Emitter, value: str) -> str:
    """`as_integer`, for shifting or masking."""
    return as_integer(at, at.as_one_word(value))


def pack(at: Emitter, parts: Sequence[str]) -> str:
    """One integer with the bits of all parts, lowest first, made by shifts. Poison in one part does not spread."""
    size = at.function.bits(at.type_of(parts[0]))
    frozen = [as_integer(at, at.frozen(part)) for part in parts]
    packed, *higher = (at.resize(part, size * len(parts), "G_ZEXT") for part in frozen)
    for number, part in enumerate(higher, 1):
        packed = at.emit("G_OR", packed, at.emit("G_SHL", part, number * size))
    return packed


def field(at: Emitter, integer: str, offset: int, type: Type) -> str:
    """The value of `type` that starts at a bit of an integer."""
    shifted = at.emit("G_LSHR", integer, offset) if offset else integer
    return reinterpret(at, at.resize(shifted, at.function.bits(type)), type)
