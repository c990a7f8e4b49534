"""Values of any type as 32-bit words, which is how the vector unit moves them."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Intrinsic, Pointer, Scalar, Type, Vector
from mirtool.transform.emitter import Emitter

SGPR, VGPR, AGPR, VCC = "sgpr", "vgpr", "agpr", "vcc"
S1, S16, S32, S64 = Scalar(1), Scalar(16), Scalar(32), Scalar(64)
PACKED = Vector(2, S16)


def to_words(at: Emitter, value: str) -> list[str]:
    type = at.type_of(value)
    if at.function.bits(type) > 32:
        return at.unmerge(value, S32)
    if isinstance(type, Scalar):
        return [at.resize(value, 32)]
    return [at.emit("G_PTRTOINT" if isinstance(type, Pointer) else "G_BITCAST", value, type=S32)]


def from_words(at: Emitter, words: Sequence[str], type: Type) -> str:
    if isinstance(type, Vector):
        step = at.function.bits(type.element) // 32
        if not step:
            part = Vector(32 // at.function.bits(type.element), type.element)
            return at.merge([at.emit("G_BITCAST", word, type=part) for word in words], type)
        return at.merge([from_words(at, words[i : i + step], type.element) for i in range(0, len(words), step)], type)
    if len(words) > 1:
        return at.merge(words, type)
    return at.emit("G_INTTOPTR", words[0], type=type) if isinstance(type, Pointer) else at.resize(words[0], type.bits)


def read_first_lane(at: Emitter, source: str, target: str) -> list[tuple[str, str]]:
    """Set the scalar `target` from a vector register. Returns each word as a vector and as a scalar."""
    at.bank = VGPR
    if at.registers.classes[source] != VGPR:
        source = at.emit("COPY", source)
    words = to_words(at, source)
    at.bank = SGPR
    read = Intrinsic("llvm.amdgcn.readfirstlane")
    firsts = [at.emit("G_INTRINSIC_CONVERGENT", read, word, type=S32) for word in words]
    at.emit_into("COPY", [target], from_words(at, firsts, at.type_of(source)))
    return list(zip(words, firsts, strict=True))
