"""The addresses of globals, and casts between address spaces."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Global, MemoryOperand, Operand, Pointer, Scalar, TargetFlagged, Type
from mirtool.ir.memory import PseudoSource
from mirtool.machine import Machine
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import S32, S64, Policy, custom, scalarize

from .arithmetic import for_intrinsic
from .inputs import CONSTANT_POINTER, header_number, preloaded

_FLAT, _REGION, _LOCAL, _PRIVATE, _SHORT_CONSTANT = 0, 2, 3, 5, 6
_SEGMENT_NULL = -1
_APERTURE_REGISTERS = {_LOCAL: "$src_shared_base", _PRIVATE: "$src_private_base"}
_APERTURES_IN_QUEUE = {_LOCAL: 0x40, _PRIVATE: 0x44}  # byte offsets in `amd_queue_t`
_UNCHANGING = ("dereferenceable", "invariant")


def add_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_GLOBAL_VALUE")(custom(_global_address))
    policy.on("G_ADDRSPACE_CAST")(scalarize(), custom(_cast))
    policy.on("G_INTRINSIC")(
        for_intrinsic("addrspacecast.nonnull", lambda at, name, pointer: _cast(at, pointer, may_be_null=False)),
        for_intrinsic("is.shared", partial(_is_in_segment, _LOCAL)),
        for_intrinsic("is.private", partial(_is_in_segment, _PRIVATE)),
    )


def _space_of(at: Site, pointer: str) -> int:
    type = at.type_of(pointer)
    if not isinstance(type, Pointer):
        raise at.inst.error(f"{pointer} must be a pointer")
    return type.address_space


def _as_integer(at: Site, pointer: str) -> str:
    return at.emit("G_PTRTOINT", pointer, type=Scalar(at.width_of(pointer)))


def _as_result(at: Site, address: str) -> str:
    return at.emit("G_INTTOPTR", at.resize(address, at.width), type=at.type)


def _global_address(at: Site, symbol: Operand) -> str | int | None:
    if not isinstance(symbol, Global):
        return None
    space, known = _space_of(at, at.results[0]), at.function.ir.symbol(symbol.name)
    if space in (_LOCAL, _REGION):
        return None if known.address is None else known.address + symbol.offset
    if space == _PRIVATE:
        return None
    if "amdpal" in at.machine.triple or "mesa3d" in at.machine.triple:
        words = [at.registers.new("sreg_32", S32) for _ in range(2)]
        for word, part in zip(words, _relocations("abs32", symbol), strict=True):
            at.emit_into("S_MOV_B32", [word], part)
        return _as_result(at, at.merge([at.emit("COPY", word) for word in words], S64))
    type = at.type if at.width == 64 else CONSTANT_POINTER
    if known.is_local:
        address = _relative_address(at, "rel", symbol, type)
    else:
        slot = _relative_address(at, "gotprel", Global(symbol.name), CONSTANT_POINTER)
        access = MemoryOperand(True, False, type, PseudoSource("got"), flags=_UNCHANGING, address_space=4)
        address = at.offset_pointer(at.emit("G_LOAD", slot, type=type, memory=[access]), symbol.offset)
    return address if at.width == 64 else _as_result(at, _as_integer(at, address))


def _relocations(kind: str, symbol: Global) -> list[TargetFlagged]:
    return [TargetFlagged((f"amdgpu-{kind}-{half}",), symbol) for half in ("lo", "hi")]


def _relative_address(at: Site, kind: str, symbol: Global, type: Type) -> str:
    address = at.registers.new("sreg_64", type)
    if at.machine.has("64-bit-literals"):
        at.emit_into("SI_PC_ADD_REL_OFFSET64", [address], TargetFlagged((f"amdgpu-{kind}64",), symbol))
    else:
        at.emit_into("SI_PC_ADD_REL_OFFSET", [address], *_relocations(f"{kind}32", symbol))
    return at.emit("COPY", address)


def _aperture(at: Site, space: int) -> str | None:
    """The high word of the flat addresses that reach a segment."""
    if not _has_aperture(at, space):
        return None
    if at.machine.has("aperture-regs"):  # only the whole pair can be read
        base = at.registers.new("sreg_64", S64)
        at.emit_into("COPY", [base], _APERTURE_REGISTERS[space])
        return at.unmerge(at.emit("COPY", base), S32)[1]
    queue = preloaded(at, "queuePtr", CONSTANT_POINTER)
    if queue is None:
        return None
    access = MemoryOperand(True, False, S32, flags=_UNCHANGING, address_space=4)
    return at.emit("G_LOAD", at.offset_pointer(queue, _APERTURES_IN_QUEUE[space]), type=S32, memory=[access])


def _has_aperture(at: Site, space: int) -> bool:
    return space == _LOCAL or (space == _PRIVATE and not at.machine.has("globally-addressable-scratch"))


def _cast(at: Site, pointer: str, may_be_null: bool = True) -> str | None:
    source, target = _space_of(at, pointer), _space_of(at, at.results[0])
    if at.width_of(pointer) == 64 and (at.width == 64 or target == _SHORT_CONSTANT):
        return _as_result(at, _as_integer(at, pointer))
    if source == _SHORT_CONSTANT and at.width == 64:
        high = at.make_constant(header_number(at, "highBitsOf32BitAddress"), S32)
        return _as_result(at, at.merge([_as_integer(at, pointer), high], S64))
    if source == _FLAT and _has_aperture(at, target):
        cast, source_null, target_null = _as_result(at, _as_integer(at, pointer)), 0, _SEGMENT_NULL
    elif target == _FLAT and (aperture := _aperture(at, source)):
        cast = _as_result(at, at.merge([_as_integer(at, pointer), aperture], S64))
        source_null, target_null = _SEGMENT_NULL, 0
    else:
        return None
    if not may_be_null or at.definition(pointer, "G_FRAME_INDEX"):
        return cast
    return at.select(at.compare("ne", pointer, source_null), cast, target_null)


def _is_in_segment(space: int, at: Site, name: Operand, pointer: str) -> str | None:
    aperture = _aperture(at, space)
    return aperture and at.compare("eq", at.unmerge(_as_integer(at, pointer), S32)[1], aperture)
