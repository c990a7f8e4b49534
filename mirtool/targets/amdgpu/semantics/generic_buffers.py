"""Generic loads and stores of raw buffers: the intrinsics, and the opcodes that the legalizer makes of them."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.generic.memory import access_of, for_register
from mirtool.semantics.generic.operands import read, require, width, write
from mirtool.semantics.state import State, immediate

from .addresses import Location, in_raw_buffer
from .intrinsics import intrinsic
from .memory import announce_load, announce_store, load_from, store_to
from .table import SEMANTICS

_FIRST_WITH_SCOPES = 12  # which moved the swizzle bit of the cache policy


def _locate(state: State, inst: Instruction) -> Location:
    if inst.opcode.startswith("G_INTRINSIC"):
        descriptor, offset, wave_offset = inst.operands[2:5]
        constant, policy = 0, immediate(inst, 5)
    else:
        descriptor, _, offset, wave_offset = inst.operands[1:5]
        constant, policy = immediate(inst, 5), immediate(inst, 6)
        require(not immediate(inst, 7), "its buffer has a stride")
    swizzle = 1 << (6 if state.machine.generation >= _FIRST_WITH_SCOPES else 3)
    require(not policy & swizzle, "its buffer is swizzled")
    require([width(state, part) for part in (descriptor, offset, wave_offset)] == [128, 32, 32])
    return in_raw_buffer(state, read(state, descriptor), read(state, offset) + constant, read(state, wave_offset))


def _bits(state: State, inst: Instruction) -> int:
    bits = state.function.bits(access_of(inst)[1])
    require(bits in (8, 16) or bits % 32 == 0)
    return bits


@SEMANTICS.opcode("G_AMDGPU_BUFFER_LOAD", *(f"G_AMDGPU_BUFFER_LOAD_{s}{t}" for s in "US" for t in ("BYTE", "SHORT")))
@intrinsic("raw.buffer.load", "raw.ptr.buffer.load", arguments=4)
def load(state: State, inst: Instruction) -> None:
    place, size, target = _locate(state, inst), _bits(state, inst) // 8, inst.reg(0)
    require(8 * size <= width(state, target))
    announce_load(state, inst, place, size)
    value = load_from(state, place, size).extend(width(state, target), inst.opcode.endswith(("SBYTE", "SSHORT")))
    write(state, target, for_register(state, target, value))


@SEMANTICS.opcode("G_AMDGPU_BUFFER_STORE", "G_AMDGPU_BUFFER_STORE_BYTE", "G_AMDGPU_BUFFER_STORE_SHORT")
@intrinsic("raw.buffer.store", "raw.ptr.buffer.store", results=0, arguments=5)
def store(state: State, inst: Instruction) -> None:
    place, data = _locate(state, inst), read(state, inst.uses[0])
    require(_bits(state, inst) <= data.bits)
    value = data.trunc(_bits(state, inst))
    announce_store(state, inst, place, value)
    store_to(state, place, value)
