"""Unmerges of what was joined, and joins of what was unmerged. Parts are listed lowest first."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import TYPE_CHECKING

from mirtool.ir import Instruction, Scalar, Type, Vector, element_of
from mirtool.transform.opcodes import JOINS
from mirtool.transform.values import results, sources, with_width

from .bits import CASTS, is_scalable, size
from .casts import can_reinterpret, earlier_register, reinterpret

if TYPE_CHECKING:
    from mirtool.passes.legalize.site import Site


def unmerge(at: Site, whole: str) -> Sequence[str | int] | None:
    inner = at.definition(whole)
    if inner is None or is_scalable(at, whole):
        return None
    if inner.opcode == "G_IMPLICIT_DEF":
        return [at.emit("G_IMPLICIT_DEF", type=at.type)] * len(at.results)
    if inner.opcode in JOINS:
        return _regroup(at, sources(inner))
    if inner.opcode == "G_BUILD_VECTOR_TRUNC" and at.type == element_of(at.type_of(whole)):
        return [at.resize(part, at.width) for part in sources(inner)]
    are_scalars = isinstance(at.type, Scalar) and isinstance(at.type_of(whole), Scalar)
    if are_scalars and (value := at.constant(whole)) is not None:
        return [value >> index * at.width for index in range(len(at.results))]
    step = size(at, at.results[0])
    known = [earlier_register(at, whole, index * step, at.type) for index in range(len(at.results))]
    if all(known):
        return list(filter(None, known))
    if at.made_with(whole):
        return None
    if inner.opcode in CASTS:
        return _of_vector_cast(at, inner) if isinstance(at.type_of(whole), Vector) else _of_scalar_cast(at, inner)
    if inner.opcode == "G_BITCAST":
        return _of_bitcast(at, inner.reg(1).name)
    return None


def _of_bitcast(at: Site, source: str) -> Sequence[str] | None:
    parts = at.match(source, *JOINS)
    # Smaller parts would have to be joined anew, by shifts where the target has the first join at no cost.
    if parts is None or (size(at, parts[0]) < size(at, at.results[0]) and at.is_legal_definition(source)):
        return None
    return _regroup(at, parts)


def _regroup(at: Site, parts: list[str]) -> Sequence[str] | None:
    """Cuts the parts into the largest pieces that they share with the results, and joins those."""
    part, wanted = at.type_of(parts[0]), at.type
    if part == wanted:
        return parts
    common = gcd(at.function.bits(part), at.function.bits(wanted))
    cut, joined = _piece_of(at, part, common), _piece_of(at, wanted, common)
    if cut is None or joined is None or not can_reinterpret(cut, joined):
        return None
    pieces = [reinterpret(at, piece, joined) for source in parts for piece in at.unmerge(source, cut)]
    count = len(pieces) // len(at.results)
    return [at.merge(pieces[start : start + count], wanted) for start in range(0, len(pieces), count)]


def _piece_of(at: Site, type: Type, bits: int) -> Type | None:
    """The type of so many bits of a value, if they are whole elements or a part of a scalar."""
    if at.function.bits(type) == bits:
        return type
    if not isinstance(type, Vector):
        return Scalar(bits)
    count, rest = divmod(bits, at.function.bits(type.element))
    return None if rest else Vector(count, type.element) if count > 1 else type.element


def _of_vector_cast(at: Site, cast: Instruction) -> Sequence[str] | None:
    source = cast.reg(1).name
    if element_of(at.type) != element_of(at.type_of(cast.reg(0).name)):
        return None
    parts = at.unmerge(source, with_width(at.type, at.width_of(source)))
    return [at.emit(cast.opcode, part, type=at.type) for part in parts]


def _of_scalar_cast(at: Site, cast: Instruction) -> Sequence[str | int] | None:
    source, count = cast.reg(1).name, len(at.results)
    if not (isinstance(at.type, Scalar) and isinstance(at.type_of(source), Scalar)):
        return None
    if at.width_of(source) < at.width:
        low = [at.resize(source, at.width, cast.opcode)]
    elif at.width_of(source) % at.width == 0:
        low = at.unmerge(source, at.type)[:count]
    else:
        return None
    if len(low) == count:
        return low
    if cast.opcode == "G_SEXT":
        high = at.emit("G_ASHR", low[-1], at.width - 1)
    else:
        high = at.make_constant(0, at.type) if cast.opcode == "G_ZEXT" else at.emit("G_IMPLICIT_DEF", type=at.type)
    return [*low, *[high] * (count - len(low))]


def join(at: Site, *parts: str) -> str | None:
    if all(map(at.is_undefined, parts)) and at.is_legal("G_IMPLICIT_DEF", at.type):
        return at.emit("G_IMPLICIT_DEF", type=at.type)
    found = _join_of_unmerge(at, parts)
    if found is None and at.opcode == "G_CONCAT_VECTORS" and not is_scalable(at, parts[0]):
        return None if at.is_supported(at.opcode, at.type, at.type_of(parts[0])) else _by_elements(at, parts)
    return found


def _by_elements(at: Site, parts: Sequence[str]) -> str:
    """Lets the vectors of an odd length that were only made to be concatenated vanish."""
    return at.merge([element for part in parts for element in at.unmerge(part, element_of(at.type))], at.type)


def _join_of_unmerge(at: Site, parts: Sequence[str]) -> str | None:
    first = at.definition(parts[0], "G_UNMERGE_VALUES")
    if first is None:
        return None
    whole, pieces, origins = first.reg(-1).name, results(first), [at.origin(part) for part in parts]
    type = at.type_of(whole)
    if pieces == origins and type == at.type:
        return whole
    if at.made_with(parts[0]) or is_scalable(at, whole):
        return None
    if len(pieces) > len(parts):
        index, rest = divmod(pieces.index(origins[0]), len(parts))
        if rest or len(pieces) % len(parts) or pieces[index * len(parts) :][: len(parts)] != origins:
            return None
        if _is_made_of(type, at.type) and at.is_legal("G_UNMERGE_VALUES", at.type, type):
            return at.unmerge(whole, at.type)[index]
        return None
    return _join_of_wholes(at, origins, type, len(pieces))


def _join_of_wholes(at: Site, parts: list[str], type: Type, count: int) -> str | None:
    """join(unmerge a, unmerge b) = join(a, b)"""
    wholes = []
    for start in range(0, len(parts), count):
        cut = at.definition(parts[start], "G_UNMERGE_VALUES")
        if cut is None or results(cut) != parts[start : start + count] or at.type_of(cut.reg(-1).name) != type:
            return None
        wholes.append(cut.reg(-1).name)
    if len(wholes) == 1:
        fits = can_reinterpret(type, at.type) and at.is_legal("G_BITCAST", at.type, type)
        # llc's combiner would make a merge of a vector's elements into a COPY between the two types.
        pays = at.opcode == "G_MERGE_VALUES" or not at.is_legal_definition(at.results[0])
        return reinterpret(at, wholes[0], at.type) if fits and pays else None
    opcode = "G_CONCAT_VECTORS" if isinstance(type, Vector) else at.opcode
    return at.merge(wholes, at.type) if _is_made_of(at.type, type) and at.is_legal(opcode, at.type, type) else None


def _is_made_of(whole: Type, part: Type) -> bool:
    return whole.element == element_of(part) if isinstance(whole, Vector) else isinstance(part, Scalar)
