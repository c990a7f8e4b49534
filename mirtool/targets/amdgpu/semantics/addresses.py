"""Where each family of memory instructions points.

Flat, global and constant addresses are one space, and a flat address never reaches local or private memory. A
buffer's descriptor is taken to be raw: a base and a size, with no stride. Alignment is the program's promise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mirtool.ir import Function, Instruction, Reg, StackRef
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.wave import PRIVATE_SPACE

GLOBAL_SPACE = 0
LOCAL_SPACE = 3

_DESCRIPTOR = (48, 64, 32)  # the width of a buffer's base, and the place and the width of its size
_WIDE_DESCRIPTOR = (57, 57, 45)
_FIRST_WITH_BYTE_OFFSETS = 8  # older scalar loads count words
_FIRST_WITH_SCALED_OFFSETS = 12
_SCALE_OFFSET = 1 << 11  # in `cpol`


@dataclass(frozen=True)
class Location:
    space: int
    address: Value
    active: Value | None  # None for a scalar access, which ignores the exec mask
    room: Value | None = None  # in a buffer: the bytes from here to its end, signed

    def plus(self, offset: int) -> Location:
        return replace(self, address=self.address + offset, room=None if self.room is None else self.room - offset)

    def only(self, condition: Value) -> Location:
        return replace(self, active=condition if self.active is None else self.active & condition)


def field(inst: Instruction, name: str) -> int:
    """An immediate operand, or zero if this form has none."""
    return immediate(inst, inst.info.index[name]) if name in inst.info.index else 0


def _term(state: State, inst: Instruction, name: str, bits: int) -> Value:
    """An operand, or zero if this form has none."""
    operand = inst.named(name)
    return state.constant(0, bits) if operand is None else state.read(operand, bits)


def locate(state: State, inst: Instruction) -> Location:
    if state.machine.generation >= _FIRST_WITH_SCALED_OFFSETS and field(inst, "cpol") & _SCALE_OFFSET:
        raise UnsupportedError("its offset is scaled")
    return _FAMILIES[inst.opcode.partition("_")[0]](state, inst)


def _scalar(state: State, inst: Instruction) -> Location:
    unit = 1 if state.machine.generation >= _FIRST_WITH_BYTE_OFFSETS else 4
    offset = _term(state, inst, "soffset", 32).zext(64) + field(inst, "offset") * unit
    if inst.opcode.startswith("S_BUFFER"):
        base, size = _base_and_size(state, _term(state, inst, "sbase", 128))
        return Location(GLOBAL_SPACE, base + offset, None, size - offset)
    return Location(GLOBAL_SPACE, _term(state, inst, "sbase", 64) + offset, None)


def _flat(state: State, inst: Instruction) -> Location:
    if "saddr" in inst.info.index:
        offset = _term(state, inst, "vaddr", 32).extend(64, is_signed=state.machine.has("gfx1250-insts"))
        base = _term(state, inst, "saddr", 64) + offset
    else:
        base = _term(state, inst, "vaddr", 64)
    return Location(GLOBAL_SPACE, base + field(inst, "offset"), state.active())


def _scratch(state: State, inst: Instruction) -> Location:
    address = _term(state, inst, "vaddr", 32) + _term(state, inst, "saddr", 32) + field(inst, "offset")
    return Location(PRIVATE_SPACE, address, state.active())


def _local(state: State, inst: Instruction) -> Location:
    if field(inst, "gds"):
        raise UnsupportedError("it uses the global data share")
    return Location(LOCAL_SPACE, _term(state, inst, "addr", 32) + field(inst, "offset"), state.active())


def _base_and_size(state: State, descriptor: Value) -> tuple[Value, Value]:
    is_wide = state.machine.has("45-bit-num-records-buffer-resource")
    base_bits, size_place, size_bits = _WIDE_DESCRIPTOR if is_wide else _DESCRIPTOR
    return descriptor.trunc(base_bits).zext(64), descriptor.extract(size_place, size_bits).zext(64)


def _buffer(state: State, inst: Instruction) -> Location:
    wave_offset = _term(state, inst, "soffset", 32)
    if _is_stack_access(inst):
        # The scalar offset counts the bytes of all lanes. A stack object's address already includes it.
        address = _term(state, inst, "vaddr", 32) + field(inst, "offset")
        if not isinstance(inst.named("vaddr"), StackRef):
            address += wave_offset.udiv(state.wave_size)
        return Location(PRIVATE_SPACE, address, state.active())
    if field(inst, "swz"):
        raise UnsupportedError("its buffer is swizzled")
    descriptor = _term(state, inst, "srsrc", 128)
    if "_ADDR64" in inst.opcode:
        base = _base_and_size(state, descriptor)[0] + wave_offset.zext(64)
        return Location(GLOBAL_SPACE, base + _term(state, inst, "vaddr", 64) + field(inst, "offset"), state.active())
    return in_raw_buffer(state, descriptor, _term(state, inst, "vaddr", 32) + field(inst, "offset"), wave_offset)


def in_raw_buffer(state: State, descriptor: Value, offset: Value, wave_offset: Value) -> Location:
    base, size = _base_and_size(state, descriptor)
    offset = offset.zext(64)
    return Location(GLOBAL_SPACE, base + wave_offset.zext(64) + offset, state.active(), size - offset)


def _is_stack_access(inst: Instruction) -> bool:
    if isinstance(inst.named("vaddr"), StackRef):
        return True
    if any(access.address_space == PRIVATE_SPACE for access in inst.memory):
        return True
    descriptor = inst.named("srsrc")
    return isinstance(descriptor, Reg) and descriptor.name == inst.block.function.analysis(_stack_descriptor)


def _stack_descriptor(function: Function) -> str:
    return str(function.info.get("scratchRSrcReg", "$private_rsrc_reg"))


_FAMILIES = {"S": _scalar, "FLAT": _flat, "GLOBAL": _flat, "SCRATCH": _scratch, "DS": _local, "BUFFER": _buffer}
