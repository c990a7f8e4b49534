"""Rewrites for the vector unit, where most operations have only 32 bits and a boolean is a bit of a lane mask."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction, Vector
from mirtool.transform.emitter import Emitter
from mirtool.transform.values import results, sources

from .words import S1, S32, S64, from_words, to_words

COUNTS_FROM_TOP = ("G_CTLZ_ZERO_UNDEF", "G_AMDGPU_FFBH_U32")
COUNTS_FROM_BOTTOM = ("G_CTTZ_ZERO_UNDEF", "G_AMDGPU_FFBL_B32")


def word_by_word(at: Emitter, inst: Instruction) -> str:
    """Logic, or a selection."""
    *condition, left, right = sources(inst)
    if not condition:
        left, right = at.as_one_word(left, 32), at.as_one_word(right, 32)
    pairs = zip(to_words(at, left), to_words(at, right), strict=True)
    flags = [flag for flag in inst.flags if flag == "disjoint"]
    words = [at.emit(inst.opcode, *condition, *pair, type=S32, flags=flags) for pair in pairs]
    return from_words(at, words, at.type_of(left))


def extend_mask(at: Emitter, inst: Instruction) -> str:
    word = at.select(sources(inst)[0], -1 if inst.opcode == "G_SEXT" else 1, 0, S32)
    bits = at.width_of(results(inst)[0])
    if bits == 64 and inst.opcode == "G_SEXT":
        return at.merge([word, word], S64)
    return at.resize(word, bits, inst.opcode)


def _with_high_word(at: Emitter, low: str, extension: str) -> str:
    if extension == "G_ANYEXT":
        return at.merge([low, at.emit("G_IMPLICIT_DEF", type=S32)], S64)
    return at.merge([low, at.emit("G_ASHR", low, 31) if extension == "G_SEXT" else at.make_constant(0, S32)], S64)


def extend_to_64(at: Emitter, inst: Instruction) -> str:
    return _with_high_word(at, at.resize(sources(inst)[0], 32, inst.opcode), inst.opcode)


def extend_in_register(at: Emitter, inst: Instruction) -> str:
    value, width = sources(inst)
    low, high = at.unmerge(value, S32)
    if width.value > 32:
        return at.merge([low, at.emit("G_SEXT_INREG", high, Imm(width.value - 32))], S64)
    return _with_high_word(at, at.emit("G_SEXT_INREG", low, width) if width.value < 32 else low, "G_SEXT")


def count_ones(at: Emitter, inst: Instruction) -> str:
    return at.emit("G_ADD", *(at.emit("G_CTPOP", word) for word in at.unmerge(sources(inst)[0], S32)))


def count_zeros(at: Emitter, inst: Instruction) -> str:
    """The hardware gives all ones for a word of zeros, so the lesser count is the right one."""
    low, high = at.unmerge(sources(inst)[0], S32)
    from_top = inst.opcode in COUNTS_FROM_TOP
    search = "G_AMDGPU_FFBH_U32" if from_top else "G_AMDGPU_FFBL_B32"
    near, far = (at.emit(search, word) for word in ((high, low) if from_top else (low, high)))
    return at.emit("G_UMIN", near, at.emit("G_OR", far, 32))


def absolute(at: Emitter, inst: Instruction) -> str:
    (value,) = sources(inst)
    return at.emit("G_SMAX", value, at.emit("G_SUB", 0, value))


def multiply(at: Emitter, inst: Instruction) -> str:
    (left, left_high), (right, right_high) = (at.unmerge(value, S32) for value in sources(inst))
    if inst.opcode != "G_MUL":  # both are extended from 32 bits
        opcode = "G_AMDGPU_MAD_U64_U32" if inst.opcode == "G_AMDGPU_S_MUL_U64_U32" else "G_AMDGPU_MAD_I64_I32"
        return at.emit_many(opcode, [S64, S1], left, right, 0)[0]
    crossed = at.emit("G_ADD", at.emit("G_MUL", left, right_high), at.emit("G_MUL", left_high, right))
    return at.merge([at.emit("G_MUL", left, right), at.emit("G_ADD", at.emit("G_UMULH", left, right), crossed)], S64)


def bit_field(at: Emitter, inst: Instruction) -> str:
    value, offset, width = sources(inst)
    is_signed, count = inst.opcode == "G_SBFX", at.constant(width)
    shift = "G_ASHR" if is_signed else "G_LSHR"
    moved = at.emit(shift, value, offset)
    if count is None or not 0 < count < 64:
        spare = at.emit("G_AND", at.emit("G_SUB", 64, width), 63)
        field = at.emit(shift, at.emit("G_SHL", moved, spare), spare)
        return at.select(at.compare("eq", width, 0), 0, field)
    if is_signed:
        return at.emit("G_SEXT_INREG", moved, Imm(count))
    low, high = at.unmerge(moved, S32)
    if count > 32:
        return at.merge([low, at.emit("G_AND", high, (1 << count - 32) - 1)], S64)
    return _with_high_word(at, at.emit("G_AND", low, (1 << count) - 1) if count < 32 else low, "G_ZEXT")


def _elements(at: Emitter, vector: str) -> list[str]:
    type = at.type_of(vector)
    assert isinstance(type, Vector)
    return at.unmerge(vector, type.element)


def extract_by_comparing(at: Emitter, inst: Instruction) -> str:
    vector, index = sources(inst)
    found, *others = _elements(at, vector)
    for number, element in enumerate(others, 1):
        found = at.select(at.compare("eq", index, number), element, found)
    return found


def insert_by_comparing(at: Emitter, inst: Instruction) -> str:
    vector, value, index = sources(inst)
    chosen = [
        at.select(at.compare("eq", index, number), value, old) for number, old in enumerate(_elements(at, vector))
    ]
    return at.merge(chosen, at.type_of(vector))
