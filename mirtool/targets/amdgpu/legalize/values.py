"""What moves values without computing: constants, PHIs, selects, casts, and the building and cutting of values."""

from __future__ import annotations

from mirtool.ir import Scalar, Vector, element_of
from mirtool.machine import Machine
from mirtool.passes.legalize.site import StepSite
from mirtool.passes.legalize.vectors import lower_extract_element, lower_insert_element
from mirtool.transform.policy import (
    S1,
    S16,
    S32,
    S64,
    Action,
    Policy,
    Query,
    Step,
    accept,
    custom,
    fit,
    legal,
    lower,
    only,
    scalarize,
    split,
    when,
)
from mirtool.transform.rewrite import IN_PLACE, Replacement

from .shorthands import REGISTER_BITS, V2S16, V2S32, V4S16, in_pairs, is_plain_pointer, is_register, resize

_AS_THEY_ARE = (
    *("G_BR", "G_FENCE", "G_BLOCK_ADDR", "G_FRAME_INDEX", "G_PREFETCH", "G_CONSTANT_FOLD_BARRIER"),
    *("G_ASSERT_SEXT", "G_ASSERT_ZEXT", "G_ASSERT_ALIGN", "G_SI_CALL", "G_READCYCLECOUNTER", "G_READSTEADYCOUNTER"),
)


def value_rules(policy: Policy, machine: Machine) -> None:
    names = list(machine.opcode_names())
    policy.on(*_AS_THEY_ARE, *(name for name in names if name.startswith("G_AMDGPU_")))(accept)
    policy.on("G_BRCOND")(legal(S1, S32))
    policy.on("G_CONSTANT")(legal(S1, S16, S32, S64), when(is_plain_pointer, accept), fit(32, 64))
    policy.on("G_IMPLICIT_DEF", "G_FREEZE", "G_PHI")(legal(S1, S16), when(is_register, accept), in_pairs())
    policy.on("G_PHI")(scalarize(), fit(16, 32, 64))
    policy.on("G_IMPLICIT_DEF", "G_FREEZE")(scalarize(), fit(32, 64))
    policy.on("G_SELECT")(
        scalarize(1),
        legal(S16, S32, S64, V2S16, V4S16, V2S32),
        when(is_plain_pointer, accept),
        in_pairs(),
        when(lambda query: element_of(query.types[0]) == S32, split(2)),
        scalarize(),
        fit(16, 32, 64),
    )
    _add_casts(policy)
    _add_pieces(policy, machine)
    _add_element_accesses(policy)
    policy.on("G_SHUFFLE_VECTOR", *(name for name in names if name.startswith("G_VECREDUCE_")))(lower)


def _both_are_registers(query: Query) -> bool:
    return is_register(query, 0) and is_register(query, 1)


def _add_casts(policy: Policy) -> None:
    policy.on("G_ZEXT", "G_SEXT", "G_ANYEXT")(
        legal((S64, S32), (S32, S16), (S64, S16), (S32, S1), (S64, S1), (S16, S1)),
        scalarize(),
        when(lambda query: query.width() > 64, fit(32, 64)),
    )
    policy.on("G_TRUNC")(legal((V2S16, V2S32)), scalarize(), accept)
    policy.on("G_BITCAST")(when(_both_are_registers, accept), lower)
    same_width = when(lambda query: query.width(0) == query.width(1) == query.bits(1), accept)
    policy.on("G_PTRTOINT", "G_INTTOPTR")(scalarize(), same_width, custom(_cast_at_pointer_width))
    policy.on("G_PTR_ADD", "G_PTRMASK")(scalarize(), when(is_plain_pointer, same_width))
    policy.on("G_PTRMASK")(when(is_plain_pointer, lambda query: resize(query.width(), 1)(query)))


def _cast_at_pointer_width(at: StepSite, value: str) -> Replacement:
    if at.opcode == "G_INTTOPTR":
        return at.emit("G_INTTOPTR", at.resize(value, at.width, "G_ZEXT"), type=at.type)
    return at.resize(at.emit("G_PTRTOINT", value, type=Scalar(at.width_of(value))), at.width, "G_ZEXT")


def _add_pieces(policy: Policy, machine: Machine) -> None:
    policy.on("G_MERGE_VALUES", "G_CONCAT_VECTORS", "G_BUILD_VECTOR")(when(_both_are_registers, accept))
    policy.on("G_UNMERGE_VALUES")(when(_is_cut_into_registers, accept))
    if machine.has("vop3p"):
        policy.on("G_BUILD_VECTOR")(legal((V2S16, S16)))
        policy.on("G_BUILD_VECTOR_TRUNC")(legal((V2S16, S32)))
    policy.on("G_BUILD_VECTOR", "G_BUILD_VECTOR_TRUNC")(only(custom(_pack_pair), V2S16))
    policy.on("G_BUILD_VECTOR")(when(is_register, custom(_build_from_pairs)))
    policy.on("G_UNMERGE_VALUES")(when(_has_pieces_within_words, custom(_unmerge_words)), _in_words)
    policy.on("G_MERGE_VALUES")(when(_has_parts_within_words, custom(_merge_words)), _in_words)
    policy.on("G_EXTRACT", "G_INSERT")(lower)


def _is_cut_into_registers(query: Query) -> bool:
    piece, whole = query.types
    if isinstance(piece, Vector) and not (isinstance(whole, Vector) and whole.element == piece.element):
        return False
    return _both_are_registers(query)


def _in_words(query: Query) -> Step:
    """Pieces that do not line up with the registers are shifted into or out of them."""
    return Step(Action.WIDEN, 0, S32)


def _has_pieces_within_words(query: Query) -> bool:
    return isinstance(query.types[0], Scalar) and query.bits(0) in (1, 2, 4, 8, 16) and is_register(query, 1)


def _has_parts_within_words(query: Query) -> bool:
    return query.bits(1) in (1, 2, 4, 8, 16) and isinstance(query.types[0], Scalar) and is_register(query)


def _unmerge_words(at: StepSite, whole: str) -> Replacement:
    type = at.type_of(whole)
    if isinstance(type, Vector):
        words = [at.emit("G_BITCAST", at.as_one_word(pair), type=S32) for pair in at.unmerge(whole, V2S16)]
    else:
        words = [at.as_one_word(word) for word in at.unmerge(whole, S32)]
    return [
        at.resize(at.emit("G_LSHR", word, shift) if shift else word, at.width)
        for word in words
        for shift in range(0, 32, at.width)
    ]


def _pack(at: StepSite, parts: tuple[str, ...]) -> str:
    width, parts = 32 // len(parts), tuple(map(at.frozen, parts))
    word = at.resize(parts[0], 32, "G_ZEXT")
    for number, part in enumerate(parts[1:], 1):
        extended = at.resize(part, 32, "G_ANYEXT" if number == len(parts) - 1 else "G_ZEXT")
        word = at.emit("G_OR", word, at.emit("G_SHL", extended, number * width))
    return word


def _merge_words(at: StepSite, *parts: str) -> Replacement:
    count = 32 // at.width_of(parts[0])
    return at.merge([_pack(at, parts[first : first + count]) for first in range(0, len(parts), count)], at.type)


def _pack_pair(at: StepSite, low: str, high: str) -> Replacement:
    return at.emit("G_BITCAST", _pack(at, (at.resize(low, 16), at.resize(high, 16))), type=V2S16)


def _build_from_pairs(at: StepSite, *halves: str) -> Replacement:
    return at.merge([at.merge(halves[first : first + 2], V2S16) for first in range(0, len(halves), 2)], at.type)


def _add_element_accesses(policy: Policy) -> None:
    policy.on("G_EXTRACT_VECTOR_ELT")(custom(_extract_element))
    policy.on("G_INSERT_VECTOR_ELT")(custom(_insert_element))


def _is_indexable(at: StepSite, vector: str) -> bool:
    """Whether the hardware can address its elements by a register."""
    type = at.type_of(vector)
    return at.width_of(vector) in (32, 64) and at.function.bits(type) in REGISTER_BITS


def _extract_element(at: StepSite, vector: str, index: str) -> Replacement:
    if at.constant(index) is not None or not _is_indexable(at, vector):
        return lower_extract_element(at, vector, index)
    return _with_word_index(at, index, vector)


def _insert_element(at: StepSite, vector: str, value: str, index: str) -> Replacement:
    if at.constant(index) is not None or not _is_indexable(at, vector):
        return lower_insert_element(at, vector, value, index)
    return _with_word_index(at, index, vector, value)


def _with_word_index(at: StepSite, index: str, *others: str) -> Replacement:
    if at.width_of(index) == 32:
        return IN_PLACE
    return at.emit(at.opcode, *others, at.resize(index, 32, "G_ZEXT"), type=at.type)
