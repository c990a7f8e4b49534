"""Rewrites for the scalar unit, which has no booleans, no 16-bit arithmetic and no multiply-add."""

from __future__ import annotations

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.emitter import Emitter
from mirtool.transform.opcodes import SHIFTS
from mirtool.transform.values import results, sources

from .words import PACKED, S1, S16, S32, S64

EXTENSIONS = {
    **dict.fromkeys(("G_ADD", "G_SUB", "G_MUL", "G_SHL", "G_AND", "G_OR", "G_XOR"), "G_ANYEXT"),
    **dict.fromkeys(("G_LSHR", "G_UMIN", "G_UMAX"), "G_ZEXT"),
    **dict.fromkeys(("G_ASHR", "G_SMIN", "G_SMAX", "G_ABS"), "G_SEXT"),
}


def _condition(at: Emitter, boolean: str) -> str:
    """Zero or one, in 32 bits."""
    wide = at.match(boolean, "G_TRUNC")
    if wide and at.type_of(wide[0]) == S32 and at.definition(wide[0], "G_ICMP"):
        return str(wide[0])
    return at.resize(boolean, 32, "G_ZEXT")


def widen_booleans(at: Emitter, inst: Instruction) -> list[str]:
    """The same instruction, with its conditions and carries in 32 bits."""
    read = [_condition(at, one) if isinstance(one, str) and at.type_of(one) == S1 else one for one in sources(inst)]
    types = [at.type_of(name) for name in results(inst)]
    made = at.emit_many(inst.opcode, [S32 if type == S1 else type for type in types], *read)
    return [at.resize(name, 1) if type == S1 else name for name, type in zip(made, types, strict=True)]


def boolean_constant(at: Emitter, inst: Instruction) -> str:
    return at.resize(at.make_constant(sources(inst)[0].value & 1, S32), 1)


def widen_comparison(at: Emitter, inst: Instruction) -> str:
    predicate, *values = sources(inst)
    extension = "G_SEXT" if predicate.name.startswith("s") else "G_ZEXT"
    left, right = (at.resize(value, 32, extension) for value in values)
    return at.compare(predicate.name, left, right)


def _in_32_bits(at: Emitter, opcode: str, values: list[str]) -> str:
    """The wrap flags are dropped, since high bits may be arbitrary."""
    extensions = [EXTENSIONS[opcode], "G_ZEXT" if opcode in SHIFTS else EXTENSIONS[opcode]]
    wide = [at.resize(value, 32, extension) for value, extension in zip(values, extensions, strict=False)]
    return at.resize(at.emit(opcode, *wide), at.width_of(values[0]))


def widen(at: Emitter, inst: Instruction) -> str:
    return _in_32_bits(at, inst.opcode, sources(inst))


def unpack(at: Emitter, inst: Instruction) -> str:
    words = [at.emit("G_BITCAST", at.as_one_word(value), type=S32) for value in sources(inst)]
    low = _in_32_bits(at, inst.opcode, [at.resize(word, 16) for word in words])
    high = _in_32_bits(at, inst.opcode, [at.emit("G_TRUNC", at.emit("G_LSHR", word, 16), type=S16) for word in words])
    return at.merge([low, high], PACKED)


def multiply_add(at: Emitter, inst: Instruction) -> list[str]:
    """For one whose carry nobody reads."""
    left, right, addend = sources(inst)
    low = at.emit("G_MUL", left, right)
    high = at.emit("G_UMULH" if inst.opcode == "G_AMDGPU_MAD_U64_U32" else "G_SMULH", left, right)
    if at.constant(addend) != 0:
        addend_low, addend_high = at.unmerge(addend, S32)
        low, carry = at.emit_many("G_UADDO", [S32, S1], low, addend_low)
        high, _ = at.emit_many("G_UADDE", [S32, S1], high, addend_high, carry)
    return [at.merge([low, high], S64), at.emit("G_IMPLICIT_DEF", type=S1)]


def bit_field(at: Emitter, inst: Instruction) -> str:
    """`S_BFE` takes the offset and the width in one operand, and no generic opcode selects to it."""
    value, offset, width = sources(inst)
    bits, start, count = at.width_of(value), at.constant(offset), at.constant(width)
    field: Imm | str
    if start is not None and count is not None:
        field = Imm(start & 63 | (count & 127) << 16)
    else:
        field = _in_class(at, at.emit("G_OR", at.emit("G_AND", offset, 63), at.emit("G_SHL", width, 16)))
    value = _in_class(at, value)
    result = at.registers.new_like(value)
    opcode = f"S_BFE_{'I' if inst.opcode == 'G_SBFX' else 'U'}{bits}"
    at.emitted.append(at.builder.emit(opcode, Reg(result, is_def=True), value, field, dead=("$scc",)))
    return result


def _in_class(at: Emitter, value: str) -> str:
    copy = at.registers.new(f"sreg_{at.width_of(value)}", at.type_of(value))
    at.emit_into("COPY", [copy], value)
    return copy
