"""Steps on vectors: fewer elements, more elements, another type of the same width, or no vector at all.

An opcode that treats each element alike is repeated on the parts. The others say where each element goes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce

from mirtool.ir import Imm, Operand, ShuffleMask, Vector, element_of
from mirtool.transform.opcodes import BUILDS
from mirtool.transform.policy import Action
from mirtool.transform.powers_of_two import is_power_of_two
from mirtool.transform.rewrite import Replacement

from .parts import (
    as_scalar,
    count_of,
    cut,
    elements_of,
    is_scalable,
    join,
    pack,
    pad,
    portions,
    rebuild_phi,
    reinterpret,
    undefined,
    unpad,
    with_count,
)
from .site import StepSite, expands

_IN_ANY_ORDER = "ADD MUL AND OR XOR SMIN SMAX UMIN UMAX FADD FMUL FMINIMUM FMAXIMUM"
_REDUCTIONS = {f"G_VECREDUCE_{name}": f"G_{name}" for name in _IN_ANY_ORDER.split()} | {
    "G_VECREDUCE_FMIN": "G_FMINNUM",
    "G_VECREDUCE_FMAX": "G_FMAXNUM",
}
_SEQUENTIAL = {"G_VECREDUCE_SEQ_FADD": "G_FADD", "G_VECREDUCE_SEQ_FMUL": "G_FMUL"}
_EXTRACT, _INSERT = "G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT"


# The opcodes that treat each element alike


def _opcodes(names: str) -> tuple[str, ...]:
    return tuple(f"G_{name}" for name in names.split())


# An undefined element could make these trap.
_TRAPPING = _opcodes("""
    SDIV UDIV SREM UREM SDIVREM UDIVREM SDIVFIX UDIVFIX SDIVFIXSAT UDIVFIXSAT
    STRICT_FADD STRICT_FSUB STRICT_FMUL STRICT_FDIV STRICT_FREM STRICT_FMA STRICT_FSQRT STRICT_FLDEXP
""")
_LOGIC = _opcodes("AND OR XOR")
_BITWISE = (*_LOGIC, *_opcodes("IMPLICIT_DEF FREEZE CONSTANT_FOLD_BARRIER"))
_INTEGER = _opcodes("""
    ADD SUB MUL UMULH SMULH SMIN SMAX UMIN UMAX ABS ABDS ABDU UAVGFLOOR UAVGCEIL SAVGFLOOR SAVGCEIL
    SHL LSHR ASHR ROTL ROTR FSHL FSHR CTLZ CTLZ_ZERO_UNDEF CTTZ CTTZ_ZERO_UNDEF CTPOP BSWAP BITREVERSE
    UADDO UADDE USUBO USUBE SADDO SADDE SSUBO SSUBE UMULO SMULO UADDSAT SADDSAT USUBSAT SSUBSAT USHLSAT SSHLSAT
    SMULFIX UMULFIX SMULFIXSAT UMULFIXSAT ICMP SCMP UCMP SELECT PTR_ADD PTRMASK
""")
_FLOAT = _opcodes("""
    FADD FSUB FMUL FDIV FREM FMA FMAD FSQRT FNEG FABS FCOPYSIGN FCANONICALIZE FCMP IS_FPCLASS FLDEXP FFREXP FMODF
    FMINNUM FMAXNUM FMINNUM_IEEE FMAXNUM_IEEE FMINIMUM FMAXIMUM FMINIMUMNUM FMAXIMUMNUM
    FFLOOR FCEIL FRINT FNEARBYINT INTRINSIC_ROUND INTRINSIC_ROUNDEVEN INTRINSIC_TRUNC
    FPOW FPOWI FEXP FEXP2 FEXP10 FLOG FLOG2 FLOG10 FSIN FCOS FSINCOS FTAN FASIN FACOS FATAN FATAN2 FSINH FCOSH FTANH
""")
_CASTS = _opcodes("""
    TRUNC TRUNC_SSAT_S TRUNC_SSAT_U TRUNC_USAT_U ZEXT SEXT ANYEXT SEXT_INREG PTRTOINT INTTOPTR ADDRSPACE_CAST
    FPEXT FPTRUNC INTRINSIC_FPTRUNC_ROUND SITOFP UITOFP FPTOSI FPTOUI FPTOSI_SAT FPTOUI_SAT
    INTRINSIC_LRINT INTRINSIC_LLRINT LROUND LLROUND
""")
_ELEMENTWISE = (*_TRAPPING, *_BITWISE, *_INTEGER, *_FLOAT, *_CASTS)


def _map_vectors(
    at: StepSite, sources: Sequence[str | Operand], change: Callable[[str], list[str]], copies: int
) -> list[list[str | Operand]]:
    """The sources of each new instruction. What is no vector, such as a predicate, goes to them all."""
    vectors = (each for each in sources if isinstance(each, str) and isinstance(at.type_of(each), Vector))
    changed: dict[str | Operand, list[str]] = {vector: change(vector) for vector in dict.fromkeys(vectors)}
    return [[changed[each][number] if each in changed else each for each in sources] for number in range(copies)]


def _emit_with_count(at: StepSite, count: int, sources: Sequence[str | Operand]) -> list[str]:
    types = [with_count(at.type_of(result), count) for result in at.results]
    return at.emit_many(at.opcode, types, *sources, flags=at.flags)


@expands(Action.SPLIT, *_ELEMENTWISE)
def split(at: StepSite, *sources: str | Operand) -> Replacement:
    return None if is_scalable(at.type) else in_parts(at, count_of(at.wanted), sources)


def in_parts(at: StepSite, part_count: int, sources: Sequence[str | Operand]) -> list[str]:
    counts = portions(count_of(at.type), part_count)
    rows = _map_vectors(at, sources, lambda vector: cut(at, vector, counts), len(counts))
    parts = [_emit_with_count(at, count, row) for count, row in zip(counts, rows, strict=True)]
    return [join(at, column) for column in zip(*parts, strict=True)]


@expands(Action.PAD, *_ELEMENTWISE)
def pad_elements(at: StepSite, *sources: str | Operand) -> Replacement:
    if not isinstance(at.type, Vector) or at.type.scalable:
        return None
    count = count_of(at.wanted)
    (padded,) = _map_vectors(at, sources, lambda vector: [pad(at, vector, count, at.opcode in _TRAPPING)], 1)
    return [unpad(at, result, at.type.count) for result in _emit_with_count(at, count, padded)]


@expands(Action.BITCAST, *_BITWISE)
def bitcast_bitwise(at: StepSite, *sources: str) -> Replacement:
    if at.opcode in _LOGIC:
        sources = tuple(at.as_one_word(source, at.function.bits(element_of(at.wanted))) for source in sources)
    cast = [reinterpret(at, source, at.wanted) for source in sources]
    return reinterpret(at, at.emit(at.opcode, *cast, type=at.wanted), at.type)


@expands(Action.BITCAST, "G_SELECT")
def bitcast_select(at: StepSite, condition: str, *values: str) -> Replacement:
    if at.step.type_index or isinstance(at.type_of(condition), Vector):
        return None
    if_set, if_clear = (reinterpret(at, value, at.wanted) for value in values)
    return reinterpret(at, at.select(condition, if_set, if_clear), at.type)


@expands(Action.SPLIT, "G_PHI")
def split_phi(at: StepSite, *incoming: str | Operand) -> Replacement:
    counts = portions(count_of(at.type), count_of(at.wanted))
    types = [with_count(at.type, count) for count in counts]
    return join(at, rebuild_phi(at, types, lambda value: cut(at, value, counts)))


@expands(Action.PAD, "G_PHI")
def pad_phi(at: StepSite, *incoming: str | Operand) -> Replacement:
    (phi,) = rebuild_phi(at, [at.wanted], lambda value: [pad(at, value, count_of(at.wanted))])
    return unpad(at, phi, count_of(at.type))


@expands(Action.BITCAST, "G_PHI")
def bitcast_phi(at: StepSite, *incoming: str | Operand) -> Replacement:
    (phi,) = rebuild_phi(at, [at.wanted], lambda value: [reinterpret(at, value, at.wanted)])
    return reinterpret(at, phi, at.type)


@expands(Action.LOWER, "G_SELECT")
def lower_select(at: StepSite, *sources: str) -> Replacement:
    """Masking would let poison through from the side that is not chosen, so each element gets its own select."""
    return in_parts(at, 1, sources) if isinstance(at.type, Vector) and not at.type.scalable else None


# Building vectors, taking them apart, moving elements to fixed places, and reductions


@expands(Action.SPLIT, *BUILDS, "G_CONCAT_VECTORS")
def split_build(at: StepSite, *parts: str) -> Replacement:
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
def pad_build(at: StepSite, *parts: str) -> Replacement:
    part = at.type_of(parts[0])
    missing, rest = divmod(count_of(at.wanted) - count_of(at.type), count_of(part))
    if rest or at.step.type_index:
        return None
    padded = at.emit(at.opcode, *parts, *[undefined(at, part)] * missing, type=at.wanted)
    if count_of(at.wanted) % count_of(at.type) == 0:
        return unpad(at, padded, count_of(at.type))
    return at.emit("G_EXTRACT", padded, Imm(0), type=at.type)  # taking the elements would need this build again


@expands(Action.BITCAST, "G_BUILD_VECTOR", "G_CONCAT_VECTORS")
def bitcast_build(at: StepSite, *parts: str) -> Replacement:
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
def lower_truncating_build(at: StepSite, *elements: str) -> Replacement:
    return at.merge([at.resize(element, at.width) for element in elements], at.type)


@expands(Action.LOWER, "G_SPLAT_VECTOR")
def lower_splat(at: StepSite, element: str) -> Replacement:
    return None if is_scalable(at.type) else at.merge([at.resize(element, at.width)] * count_of(at.type), at.type)


@expands(Action.LOWER, "G_CONCAT_VECTORS")
def lower_concat(at: StepSite, *parts: str) -> Replacement:
    if is_scalable(at.type):
        return None
    return at.merge([element for part in parts for element in elements_of(at, part)], at.type)


@expands(Action.SPLIT, "G_UNMERGE_VALUES")
def split_unmerge(at: StepSite, whole: str) -> Replacement:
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
def pad_unmerge(at: StepSite, whole: str) -> Replacement:
    if not at.step.type_index or at.function.bits(at.wanted) % at.function.bits(at.type):
        return None
    padded = at.emit("G_INSERT", undefined(at, at.wanted), whole, Imm(0))  # `pad` would need this unmerge again
    return at.unmerge(padded, at.type)[: len(at.results)]


@expands((Action.SPLIT, Action.LOWER), "G_SHUFFLE_VECTOR")
def lower_shuffle(at: StepSite, first: str, second: str, mask: ShuffleMask) -> Replacement:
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
def lower_extract_subvector(at: StepSite, vector: str, start: Imm) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    count = count_of(at.type)
    if count_of(at.type_of(vector)) % count == 0 and start.value % count == 0:
        return at.unmerge(vector, at.type)[start.value // count]
    return at.merge(elements_of(at, vector)[start.value : start.value + count], at.type)


@expands(Action.LOWER, "G_INSERT_SUBVECTOR")
def lower_insert_subvector(at: StepSite, vector: str, part: str, start: Imm) -> Replacement:
    if is_scalable(at.type):
        return None
    elements, new = elements_of(at, vector), elements_of(at, part)
    elements[start.value : start.value + len(new)] = new
    return at.merge(elements, at.type)


def _combined(at: StepSite, values: list[str]) -> str:
    """As a tree, for a short critical path. Partial results may wrap where the whole does not."""
    flags = [flag for flag in at.flags if flag not in ("nuw", "nsw")]
    while len(values) > 1:
        pairs = zip(values[::2], values[1::2], strict=False)
        leftover = values[len(values) & ~1 :]
        values = [at.emit(_REDUCTIONS[at.opcode], *pair, flags=flags) for pair in pairs] + leftover
    return values[0]


@expands(Action.LOWER, *_REDUCTIONS)
def lower_reduction(at: StepSite, vector: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    return at.resize(_combined(at, elements_of(at, vector)), at.width)


@expands(Action.SPLIT, *_REDUCTIONS)
def split_reduction(at: StepSite, vector: str) -> Replacement:
    type = at.type_of(vector)
    if not isinstance(at.wanted, Vector) or count_of(type) % at.wanted.count or is_scalable(type):
        return lower_reduction(at, vector)
    return at.emit(at.opcode, _combined(at, at.unmerge(vector, at.wanted)), type=at.type, flags=at.flags)


@expands((Action.SPLIT, Action.LOWER), *_SEQUENTIAL)
def lower_sequential_reduction(at: StepSite, start: str, vector: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    opcode = _SEQUENTIAL[at.opcode]
    return reduce(lambda total, each: at.emit(opcode, total, each, flags=at.flags), elements_of(at, vector), start)


# Reads and writes of one element. An index outside the vector allows any result.


def _reachable(at: StepSite, elements: list[str], index: str) -> list[str]:
    """A narrow index cannot name the later elements."""
    return elements[: 1 << at.width_of(index)]


@expands((Action.SPLIT, Action.LOWER), _EXTRACT)
def lower_extract_element(at: StepSite, vector: str, index: str) -> Replacement:
    if is_scalable(at.type_of(vector)):
        return None
    elements = elements_of(at, vector)
    if (known := at.constant(index)) is not None:
        return elements[known] if known < len(elements) else undefined(at, at.type)
    chosen, *later = _reachable(at, elements, index)
    for position, element in enumerate(later, 1):
        chosen = at.select(at.compare("eq", index, position), element, chosen)
    return chosen


@expands((Action.SPLIT, Action.LOWER), _INSERT)
def lower_insert_element(at: StepSite, vector: str, new: str, index: str) -> Replacement:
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
def pad_vector(at: StepSite, vector: str, *rest: str) -> Replacement:
    padded = pad(at, vector, count_of(at.wanted))
    if at.opcode == _EXTRACT:
        return at.emit(_EXTRACT, padded, *rest, type=at.type)
    return unpad(at, at.emit(_INSERT, padded, *rest), count_of(at.type))


def _scale(at: StepSite, index: str) -> int | None:
    """How many of the narrower elements make a wider one, if arithmetic on the index is the way to go."""
    narrow, wide = sorted((at.width, at.function.bits(element_of(at.wanted))))
    if at.constant(index) is not None or at.function.bits(at.wanted) >> at.width_of(index) or wide % narrow:
        return None
    return wide // narrow if is_power_of_two(wide // narrow) else None


def _times(at: StepSite, value: str, factor: int) -> str:
    if factor.bit_count() > 1:
        return at.emit("G_MUL", value, factor)
    return at.emit("G_SHL", value, factor.bit_length() - 1) if factor > 1 else value


def _indices_of_parts(at: StepSite, index: str, scale: int) -> list[str]:
    first = _times(at, index, scale)
    return [first, *(at.emit("G_ADD", first, number) for number in range(1, scale))]


def _containing_word(at: StepSite, words: str, index: str, scale: int) -> tuple[str, str, str]:
    """The wide element that holds a narrow one, its index, and the narrow one's first bit in it."""
    type = at.type_of(words)
    if not isinstance(type, Vector):
        return words, index, _times(at, index, at.width)
    position = at.emit("G_LSHR", index, scale.bit_length() - 1)
    offset = _times(at, at.emit("G_AND", index, scale - 1), at.width)
    return at.emit(_EXTRACT, words, position, type=type.element), position, offset


@expands(Action.BITCAST, _EXTRACT)
def bitcast_extract(at: StepSite, vector: str, index: str) -> Replacement:
    if (scale := _scale(at, index)) is None:
        return lower_extract_element(at, vector, index)
    element = element_of(at.wanted)
    cast = reinterpret(at, at.as_one_word(vector, at.function.bits(element)), at.wanted)
    if at.function.bits(element) <= at.width:
        parts = [at.emit(_EXTRACT, cast, each, type=element) for each in _indices_of_parts(at, index, scale)]
        return reinterpret(at, at.merge(parts, with_count(element, scale)), at.type)
    word, _, offset = _containing_word(at, cast, index, scale)
    return reinterpret(at, at.resize(at.emit("G_LSHR", word, offset), at.width), at.type)


@expands(Action.BITCAST, _INSERT)
def bitcast_insert(at: StepSite, vector: str, new: str, index: str) -> Replacement:
    if (scale := _scale(at, index)) is None:
        return lower_insert_element(at, vector, new, index)
    element = element_of(at.wanted)
    if at.function.bits(element) <= at.width:
        cast, parts = reinterpret(at, vector, at.wanted), reinterpret(at, new, with_count(element, scale))
        for part, position in zip(elements_of(at, parts), _indices_of_parts(at, index, scale), strict=True):
            cast = at.emit(_INSERT, cast, part, position)
        return reinterpret(at, cast, at.type)
    cast = reinterpret(at, at.frozen(vector), at.wanted)
    word, position, offset = _containing_word(at, cast, index, scale)
    mask = at.emit("G_SHL", (1 << at.width) - 1, offset, type=element)
    bits = at.emit("G_SHL", at.resize(as_scalar(at, at.frozen(new)), at.width_of(word), "G_ZEXT"), offset)
    word = at.emit("G_OR", at.emit("G_AND", word, at.emit("G_XOR", mask, -1)), bits)
    return reinterpret(at, at.emit(_INSERT, cast, word, position) if isinstance(at.wanted, Vector) else word, at.type)
