"""Buffer loads and stores without a format, as the opcodes that have a field for a constant offset."""

from __future__ import annotations

from functools import partial
from typing import Any

from mirtool.ir import Imm, Operand, Pointer, Scalar, Type, Vector, element_of
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import S32, Policy

from .arithmetic import for_intrinsic

_DESCRIPTOR = Vector(4, S32)
_FIRST_WITH_LONG_OFFSETS = 12
_SHORT_ACCESSES = {8: "BYTE", 16: "SHORT"}


def add_rules(policy: Policy, machine: Machine) -> None:
    for family in ("raw", "raw.ptr", "struct", "struct.ptr"):
        is_indexed = family.startswith("struct")
        policy.on("G_INTRINSIC_W_SIDE_EFFECTS")(
            for_intrinsic(f"{family}.buffer.load", partial(_load, is_indexed)),
            for_intrinsic(f"{family}.buffer.store", partial(_store, is_indexed)),
        )


def _load(is_indexed: bool, at: Site, name: Operand, *place: Any) -> str | None:
    bits, carrier = at.function.bits(at.type), _carrier(at, at.type)
    if carrier is None or len(place) != 4 + is_indexed:
        return None
    opcode = "G_AMDGPU_BUFFER_LOAD" + (f"_U{_SHORT_ACCESSES[bits]}" if bits < 32 else "")
    loaded = at.emit(opcode, *_address(at, is_indexed, *place), type=carrier, memory=at.inst.memory)
    return _reinterpret(at, at.resize(loaded, bits) if bits < 32 else loaded, at.type)


def _store(is_indexed: bool, at: Site, name: Operand, value: str, *place: Any) -> tuple[()] | None:
    bits, carrier = at.function.bits(at.type_of(value)), _carrier(at, at.type_of(value))
    if carrier is None or len(place) != 4 + is_indexed:
        return None
    opcode = "G_AMDGPU_BUFFER_STORE" + (f"_{_SHORT_ACCESSES[bits]}" if bits < 32 else "")
    data = (
        at.resize(_reinterpret(at, at.as_one_word(value), Scalar(bits)), 32)
        if bits < 32
        else _reinterpret(at, value, carrier)
    )
    at.emit_into(opcode, [], data, *_address(at, is_indexed, *place), memory=at.inst.memory)
    return ()


def _carrier(at: Site, type: Type) -> Type | None:
    """The words in which a value travels; None if no one instruction moves it."""
    bits = at.function.bits(type)
    if isinstance(type, Vector) and isinstance(element_of(type), Pointer):
        return None
    if bits in (8, 16, 32):
        return S32
    return Vector(bits // 32, S32) if bits in (64, 128) or (bits == 96 and at.machine.generation > 6) else None


def _reinterpret(at: Site, value: str, type: Type) -> str:
    integer = Scalar(at.function.bits(type))
    if isinstance(at.type_of(value), Pointer):
        value = at.emit("G_PTRTOINT", value, type=integer)
    if isinstance(type, Pointer):
        return at.emit("G_INTTOPTR", _reinterpret(at, value, integer), type=type)
    return value if at.type_of(value) == type else at.emit("G_BITCAST", value, type=type)


def _address(at: Site, is_indexed: bool, descriptor: str, *place: Any) -> list[str | Operand]:
    *index, offset, wave_offset, cache_policy = place
    if at.type_of(descriptor) != _DESCRIPTOR:
        descriptor = at.merge(at.unmerge(descriptor, S32), _DESCRIPTOR)
    variable, constant = _split_offset(at, offset)
    record = index[0] if is_indexed else at.make_constant(0, S32)
    return [descriptor, record, variable, wave_offset, Imm(constant), cache_policy, Imm(-is_indexed)]


def _split_offset(at: Site, offset: str) -> tuple[str, int]:
    """What does not fit the field stays in the register, in round steps that neighbouring accesses can share."""
    base, constant = None, at.constant(offset)
    addition = at.definition(offset, "G_ADD")
    # Where the hardware adds in more than 32 bits, the sum must not have wrapped.
    if addition is not None and ("nuw" in addition.flags or not at.machine.has("gfx1250-insts")):
        base, constant = addition.reg(1).name, at.constant(addition.reg(2).name)
    if constant is None or constant >> 31:
        return offset, 0
    in_field = constant % (1 << (23 if at.machine.generation >= _FIRST_WITH_LONG_OFFSETS else 12))
    rest = constant - in_field
    if base is None:
        return at.make_constant(rest, S32), in_field
    return at.emit("G_ADD", base, rest) if rest else base, in_field
