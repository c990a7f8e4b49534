"""Which loads the scalar cache may serve, and the widths that each unit can load."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Function, Imm, Instruction, Pointer, Type, Vector
from mirtool.passes.regbank.engine import Rewrite
from mirtool.transform.accesses import alignment_of, part_of
from mirtool.transform.emitter import Emitter
from mirtool.transform.values import results, sources

from .words import S32, from_words, to_words

_CONSTANT, _GLOBAL = (Pointer(4), Pointer(6)), Pointer(1)


def _bits_read(function: Function, inst: Instruction) -> int:
    type = inst.memory[0].type if len(inst.memory) == 1 else None
    return function.bits(type) if type else 0


def can_be_scalar(function: Function, inst: Instruction) -> bool:
    """The scalar cache does not see the wave's own stores, so the memory must not have changed."""
    bits, space = _bits_read(function, inst), function.registers.types[inst.reg(1).name]
    if not bits or inst.memory[0].orderings:
        return False
    access = inst.memory[0]
    is_unchanged = "invariant" in access.flags or '"amdgpu-noclobber"' in access.flags
    if not (space in _CONSTANT or (space == _GLOBAL and is_unchanged and not access.is_ordered)):
        return False
    if bits >= 32:
        return alignment_of(function, access) >= 4
    if function.registers.types[inst.reg(0).name] != S32:
        return False
    if function.machine.has("gfx12-insts"):
        return alignment_of(function, access) * 8 >= bits
    return alignment_of(function, access) >= 4 and not access.is_ordered


def rewrite_for(function: Function, inst: Instruction, is_vector: bool) -> Rewrite | None:
    bits = _bits_read(function, inst)
    if is_vector:
        return partial(_split, most=4) if bits > 128 else None
    if bits < 32 and not function.machine.has("gfx12-insts"):
        return _load_whole_word
    if bits > 32 and bits & bits - 1 and not (bits == 96 and function.machine.has("scalar-dwordx3-loads")):
        return partial(_split, most=1 << (bits // 32).bit_length() - 1)
    return None


def _load_whole_word(at: Emitter, inst: Instruction) -> str:
    bits = _bits_read(at.function, inst)
    word = at.emit("G_LOAD", *sources(inst), type=S32, memory=[part_of(at.function, inst.memory[0], 0, S32)])
    if inst.opcode == "G_SEXTLOAD":
        return at.emit("G_SEXT_INREG", word, Imm(bits))
    return at.emit("G_AND", word, (1 << bits) - 1) if inst.opcode == "G_ZEXTLOAD" else word


def _pieces(at: Emitter, inst: Instruction, most: int) -> list[tuple[int, Type]]:
    """The byte offset and the type of each run of up to `most` words."""
    total = at.function.bits(at.type_of(results(inst)[0])) // 32
    counts = {start: min(most, total - start) for start in range(0, total, most)}
    return [(4 * start, Vector(count, S32) if count > 1 else S32) for start, count in counts.items()]


def _split(at: Emitter, inst: Instruction, most: int) -> str:
    words = []
    for offset, type in _pieces(at, inst, most):
        access = part_of(at.function, inst.memory[0], offset, type)
        words += to_words(
            at, at.emit("G_LOAD", at.offset_pointer(sources(inst)[0], offset), type=type, memory=[access])
        )
    return from_words(at, words, at.type_of(results(inst)[0]))


def vector_buffer_load(at: Emitter, inst: Instruction) -> str:
    """In place of a scalar buffer load whose operands are in vector registers."""
    resource, offset, *_ = sources(inst)
    zero, words = at.make_constant(0, S32), []
    for start, type in _pieces(at, inst, 4):
        memory = inst.memory
        if inst.opcode == "G_AMDGPU_S_BUFFER_LOAD":
            memory = tuple(part_of(at.function, access, start, type) for access in memory)
        operands = resource, zero, offset, zero, Imm(start), Imm(0), Imm(0)
        words += to_words(at, at.emit(inst.opcode.replace("_S_", "_"), *operands, type=type, memory=memory))
    return from_words(at, words, at.type_of(results(inst)[0]))
