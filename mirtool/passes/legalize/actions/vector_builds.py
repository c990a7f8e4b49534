"""The opcodes that build vectors, take them apart or move elements to fixed places, and reductions."""

from __future__ import annotations

from functools import cache, reduce

from mirtool.ir import Imm, ShuffleMask, Vector, element_of
from mirtool.transform.opcodes import BUILDS
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement

from ..registry import expands
from ..site import Site
from .shapes import (
    count_of,
    cut,
    elements_of,
    is_scalable,
    join,
    pack,
    portions,
    reinterpret,
    undefined,
    unpad,
    with_count,
)

_IN_ANY_ORDER = (
    "ADD",
    "MUL",
    "AND",
    "OR",
    "XOR",
    "SMIN",
    "SMAX",
    "UMIN",
    "UMAX",
    "FADD",
    "FMUL",
    "FMINIMUM",
    "FMAXIMUM",
)
_REDUCTIONS = {f"G_VECREDUCE_{name}": f"G_{name}" for name in _IN_ANY_ORDER} | {
    "G_VECREDUCE_FMIN": "G_FMINNUM",
    "G_VECREDUCE_FMAX": "G_FMAXNUM",
}
_SEQUENTIAL = {"G_VECREDUCE_SEQ_FADD": "G_FADD", "G_VECREDUCE_SEQ_FMUL": "G_FMUL"}


@expands(Action.SPLIT, *BUILDS, "G_CONCAT_VECTORS")
def split_build(at: Site, *parts: str) -> Replacement:
    size, given = count_of(at.wanted), count_of(at.type_of(parts[0]))
    if at.opcode == "G_CONCAT_VECTORS" and (at.step.type_index or size % given or count_of(at.type) % size):
        size = size if given % size == 0 and size < given else 1
        return join(at, [piece for part in parts for piece in cut(at, part, portions(given, size))])
    if size == 1 or count_of(at.type) % size:
        return None
    each = size // given
    groups = [parts[start : start + each] for start in range(0, len(parts), each)]
    return join(at, [at.emit(at.opcode, *group, type=at.wanted) for group in groups]) if each > 1 else None


@expands(Action.PAD, *BUILDS, "G_CONCAT_VECTORS")
def pad_build(at: Site, *parts: str) -> Replacement:
    part = at.type_of(parts[0])
    missing, rest = divmod(count_of(at.wanted) - count_of(at.type), count_of(part))
    if rest or at.step.type_index:
        return None
    padded = at.emit(at.opcode, *parts, *[undefined(at, part)] * missing, type=at.wanted)
    if count_of(at.wanted) % count_of(at.type) == 0:
        return unpad(at, padded, count_of(at.type))
    return at.emit("G_EXTRACT", padded, Imm(0), type=at.type)  # taking the elements would need this build again


@expands(Action.BITCAST, "G_BUILD_VECTOR", "G_CONCAT_VECTORS")
def bitcast_build(at: Site, *parts: str) -> Replacement:
    element = element_of(at.wanted)
    size, given = at.function.bits(element), at.function.bits(at.type_of(parts[0]))
    if given % size == 0:
        cast = [reinterpret(at, part, with_count(element, given // size)) for part in parts]
    elif size % given == 0:
        each = size // given
        cast = [reinterpret(at, pack(at, parts[i : i + each]), element) for i in range(0, len(parts), each)]
    else:
        return None
    return reinterpret(at, join(at, cast), at.type)


@expands(Action.LOWER, "G_BUILD_VECTOR_TRUNC")
def lower_truncating_build(at: Site, *elements: str) -> Replacement:
    return at.merge([at.resize(element, at.width) for element in elements], at.type)


@expands(Action.LOWER, "G_SPLAT_VECTOR")
def lower_splat(at: Site, element: str) -> Replacement:
    return None if is_scalable(at.type) else at.merge([at.resize(element, at.width)] * count_of(at.type), at.type)


@expands(Action.LOWER, "G_CONCAT_VECTORS")
def lower_concat(at: Site, *parts: str) -> Replacement:
    if is_scalable(at.type):
        return None
    return at.merge([element for part in parts for element in elements_of(at, part)], at.type)


@expands(Action.SPLIT, "G_UNMERGE_VALUES")
def split_unmerge(at: Site, whole: str) -> Replacement:
    type = at.type_of(whole)
    size, each = count_of(at.wanted), count_of(at.type)
    if is_scalable(type) or element_of(type) != element_of(at.type) or size == each:
        return None
    if size % each == 0 and count_of(type) % size == 0:
        return [result for part in at.unmerge(whole, at.wanted) for result in at.unmerge(part, at.type)]
    if each == 1:
        return None
    size = size if each % size == 0 else 1
    pieces, step = at.unmerge(whole, with_count(type, size)), each // size
    return [join(at, pieces[start : start + step]) for start in range(0, len(pieces), step)]


@expands(Action.PAD, "G_UNMERGE_VALUES")
def pad_unmerge(at: Site, whole: str) -> Replacement:
    if not at.step.type_index or at.function.bits(at.wanted) % at.function.bits(at.type):
        return None
    padded = at.emit("G_INSERT", undefined(at, at.wanted), whole, Imm(0))  # `pad` would need this unmerge again
    return at.unmerge(padded, at.type)[: len(at.results)]


@expands(Action.SPLIT, "G_SHUFFLE_VECTOR")
@expands(Action.LOWER, "G_SHUFFLE_VECTOR")
def lower_shuffle(at: Site, first: str, second: str, mask: ShuffleMask) -> Replacement:
    if is_scalable(at.type):
        return None
    count = count_of(at.type_of(first))
    elements = cache(lambda vector: elements_of(at, vector))
    missing = cache(lambda: undefined(at, element_of(at.type)))
    chosen = [
        missing() if index is None or index < 0 else elements(first if index < count else second)[index % count]
        for index in mask.elements
    ]
    return at.merge(chosen, at.type)


@expands(Action.LOWER, "G_EXTRACT_SUBVECTOR")
def lower_extract_subvector(at: Site, vector: str, start: Imm) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    count = count_of(at.type)
    if count_of(at.type_of(vector)) % count == 0 and start.value % count == 0:
        return at.unmerge(vector, at.type)[start.value // count]
    return at.merge(elements_of(at, vector)[start.value : start.value + count], at.type)


@expands(Action.LOWER, "G_INSERT_SUBVECTOR")
def lower_insert_subvector(at: Site, vector: str, part: str, start: Imm) -> Replacement:
    if is_scalable(at.type):
        return None
    elements, new = elements_of(at, vector), elements_of(at, part)
    elements[start.value : start.value + len(new)] = new
    return at.merge(elements, at.type)


def _combined(at: Site, values: list[str]) -> str:
    """As a tree, for a short critical path. Partial results may wrap where the whole does not."""
    flags = [flag for flag in at.flags if flag not in ("nuw", "nsw")]
    while len(values) > 1:
        pairs = zip(values[::2], values[1::2], strict=False)
        leftover = values[len(values) & ~1 :]
        values = [at.emit(_REDUCTIONS[at.opcode], *pair, flags=flags) for pair in pairs] + leftover
    return values[0]


@expands(Action.LOWER, *_REDUCTIONS)
def lower_reduction(at: Site, vector: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    return at.resize(_combined(at, elements_of(at, vector)), at.width)


@expands(Action.SPLIT, *_REDUCTIONS)
def split_reduction(at: Site, vector: str) -> Replacement:
    type = at.type_of(vector)
    if not isinstance(at.wanted, Vector) or count_of(type) % at.wanted.count or is_scalable(type):
        return lower_reduction(at, vector)
    return at.emit(at.opcode, _combined(at, at.unmerge(vector, at.wanted)), type=at.type, flags=at.flags)


@expands(Action.SPLIT, *_SEQUENTIAL)
@expands(Action.LOWER, *_SEQUENTIAL)
def lower_sequential_reduction(at: Site, start: str, vector: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    opcode = _SEQUENTIAL[at.opcode]
    return reduce(lambda total, each: at.emit(opcode, total, each, flags=at.flags), elements_of(at, vector), start)
