"""Memory: each address space has its own pointers, access sizes and alignments, and a buffer has its own opcodes."""

from __future__ import annotations

from functools import partial
from typing import Any

from mirtool.ir import Global, Imm, MemoryOperand, Operand, Pointer, Scalar, TargetFlagged, Type, Vector, element_of
from mirtool.ir.memory import PseudoSource
from mirtool.machine import Machine
from mirtool.passes.legalize.parts import as_integer, as_result
from mirtool.passes.legalize.site import StepSite
from mirtool.transform.policy import S16, S32, S64, Action, Policy, Query, Step, custom, legal, lower, only, scalarize
from mirtool.transform.powers_of_two import next_power_of_two
from mirtool.transform.rewrite import Replacement

from .intrinsics import CONSTANT_POINTER, header_number, preloaded
from .shorthands import V2S16, V4S16, for_intrinsic, words

FLAT, GLOBAL, REGION, LOCAL, CONSTANT, PRIVATE, CONSTANT_32 = map(Pointer, range(7))

_INTEGER_ATOMICS = ("XCHG", "ADD", "SUB", "AND", "OR", "XOR", "MIN", "MAX", "UMIN", "UMAX", "UINC_WRAP", "UDEC_WRAP")
# The forms of a floating-point atomic, each with the feature that brings it
_FLOAT_ADDITIONS: dict[tuple[Type, Pointer], str] = {
    (S32, LOCAL): "gfx8-insts",
    (S32, REGION): "gfx8-insts",
    (S32, GLOBAL): "atomic-fadd-no-rtn-insts",
    (S32, FLAT): "flat-atomic-fadd-f32-inst",
    (S64, LOCAL): "gfx90a-insts",
    (S64, GLOBAL): "flat-buffer-global-fadd-f64-inst",
    (S64, FLAT): "flat-buffer-global-fadd-f64-inst",
    (V2S16, LOCAL): "atomic-ds-pk-add-16-insts",
    (V2S16, GLOBAL): "atomic-buffer-global-pk-add-f16-insts",
    (V2S16, FLAT): "atomic-flat-pk-add-16-insts",
}
_FLOAT_EXTREMES: dict[tuple[Type, Pointer], str] = {
    (S32, GLOBAL): "atomic-fmin-fmax-global-f32",
    (S64, GLOBAL): "atomic-fmin-fmax-global-f64",
    (S32, FLAT): "atomic-fmin-fmax-flat-f32",
    (S64, FLAT): "atomic-fmin-fmax-flat-f64",
}
_FLAT, _REGION, _LOCAL, _PRIVATE, _SHORT_CONSTANT = 0, 2, 3, 5, 6
_SEGMENT_NULL = -1
_APERTURE_REGISTERS = {_LOCAL: "$src_shared_base", _PRIVATE: "$src_private_base"}
_APERTURES_IN_QUEUE = {_LOCAL: 0x40, _PRIVATE: 0x44}  # byte offsets in `amd_queue_t`
_UNCHANGING = ("dereferenceable", "invariant")
_DESCRIPTOR = Vector(4, S32)
_FIRST_WITH_LONG_OFFSETS = 12
_SHORT_ACCESSES = {8: "BYTE", 16: "SHORT"}


# Loads, stores and atomics


def memory_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_LOAD", "G_SEXTLOAD", "G_ZEXTLOAD", "G_STORE")(_decide_access)

    def forms(*spaces: Pointer) -> list[tuple[Type, Pointer]]:
        return [(type, space) for type in (S32, S64) for space in spaces]

    def present(table: dict[tuple[Type, Pointer], str]) -> list[tuple[Type, Pointer]]:
        return [form for form, feature in table.items() if machine.has(feature)]

    shared, remote = forms(LOCAL, REGION), forms(GLOBAL, *[FLAT] * machine.has("flat-address-space"))
    policy.on(*(f"G_ATOMICRMW_{name}" for name in _INTEGER_ATOMICS))(legal(*shared, *remote))
    policy.on("G_ATOMICRMW_FADD")(legal(*present(_FLOAT_ADDITIONS)))
    policy.on("G_ATOMICRMW_FMIN", "G_ATOMICRMW_FMAX")(legal(*forms(LOCAL), *present(_FLOAT_EXTREMES)))
    policy.on("G_ATOMIC_CMPXCHG")(legal(*shared), only(custom(_exchange_pair), *remote))
    policy.on("G_ATOMIC_CMPXCHG_WITH_SUCCESS")(lower)
    policy.on("G_MEMCPY", "G_MEMCPY_INLINE", "G_MEMMOVE", "G_MEMSET")(lower)


def _exchange_pair(at: StepSite, pointer: str, expected: str, new: str) -> Replacement:
    assert isinstance(at.type, Scalar)
    pair = at.merge([new, expected], Vector(2, at.type))
    return at.emit("G_AMDGPU_ATOMIC_CMPXCHG", pointer, pair, type=at.type, memory=at.inst.memory)


def _load_through_whole_address(at: StepSite, pointer: str) -> Replacement:
    return at.emit(at.opcode, at.emit("G_ADDRSPACE_CAST", pointer, type=CONSTANT), type=at.type, memory=at.inst.memory)


def _decide_access(query: Query) -> Step | None:
    type, space = query.types
    if space == CONSTANT_32 and query.opcode != "G_STORE":
        return Step(Action.CUSTOM, expansion=_load_through_whole_address)
    if len(query.accesses) != 1 or space not in (FLAT, GLOBAL, REGION, LOCAL, CONSTANT, PRIVATE):
        return None
    bits, stored = query.bits(), query.accesses[0].bits
    if isinstance(type, Vector) and (type.scalable or stored != bits):
        return Step(Action.LOWER)
    if _is_moved_whole(query):
        return Step(Action.LEGAL)
    if isinstance(type, Vector):
        return _divide_vector(query, type)
    if bits < 32:
        return Step(Action.WIDEN, 0, S32)
    if bits == 32:
        return Step(Action.LOWER)
    if bits > 64 and bits == stored and bits % 32 == 0:
        return Step(Action.BITCAST, 0, words(bits))
    return Step(Action.NARROW, 0, S32)


def _is_moved_whole(query: Query) -> bool:
    type, bits, stored = query.types[0], query.bits(), query.accesses[0].bits
    if isinstance(type, Vector):
        fits = type.element in (S32, S64) or type in (V2S16, V4S16)
    elif type == S16:
        fits = stored == 16 and query.machine.has("real-true16")
    else:
        fits = bits == 32 or bits == stored == 64
    return fits and _has_instruction(query, stored)


def _divide_vector(query: Query, type: Vector) -> Step:
    bits = query.bits()
    if type.element == S32:
        count = next(
            (count for count in (16, 8, 4, 3, 2) if count < type.count and _has_instruction(query, 32 * count)), 1
        )
        return Step(Action.SPLIT, 0, words(32 * count))
    if bits < 32 or bits % 32 == 0:
        return Step(Action.BITCAST, 0, words(bits))
    count = (bits - bits % 32) // query.width()
    return Step(Action.SPLIT, 0, Vector(count, type.element) if count > 1 else type.element)


def _has_instruction(query: Query, bits: int) -> bool:
    """Whether one instruction moves so many bits, in the query's address space and at its alignment."""
    if bits not in (8, 16, 32, 64, 96, 128, 256, 512) or (bits == 96 and not query.machine.has("ci-insts")):
        return False
    return bits <= _widest(query) and query.accesses[0].alignment >= _least_alignment(query, bits)


def _widest(query: Query) -> int:
    machine, space = query.machine, query.types[1]
    if space == PRIVATE:
        return 128 if machine.has("architected-flat-scratch") or machine.has("enable-flat-scratch") else 32
    if space == REGION:
        return 64 if machine.generation >= 9 else 32
    if space == LOCAL:
        return 128 if machine.has("ci-insts") and machine.has("enable-ds128") else 64
    if space == FLAT:  # it may point into private memory
        return 128 if machine.generation >= 9 or query.accesses[0].is_atomic else 32
    return 128 if query.opcode == "G_STORE" else 512  # a scalar load; bank selection cuts up any other


def _least_alignment(query: Query, bits: int) -> int:
    machine, space = query.machine, query.types[1]
    natural = next_power_of_two(bits // 8)
    if query.accesses[0].is_atomic:
        return natural

    def is_free(kind: str) -> bool:
        return machine.has("unaligned-access-mode") and machine.has(f"unaligned-{kind}-access")

    if space not in (LOCAL, REGION):
        return 1 if is_free("scratch" if space in (PRIVATE, FLAT) else "buffer") else min(natural, 4)
    if bits > 32 and (machine.generation == 6 or (machine.has("lds-misaligned-bug") and not machine.has("cumode"))):
        return natural
    if is_free("ds"):
        return 1
    return natural // 2 if bits in (64, 128) else natural  # as two halves in one instruction


# The addresses of globals, and casts between address spaces


def address_rules(policy: Policy, machine: Machine) -> None:
    policy.on("G_GLOBAL_VALUE")(custom(_global_address))
    policy.on("G_ADDRSPACE_CAST")(scalarize(), custom(_cast))
    policy.on("G_INTRINSIC")(
        for_intrinsic("addrspacecast.nonnull", lambda at, name, pointer: _cast(at, pointer, may_be_null=False)),
        for_intrinsic("is.shared", partial(_is_in_segment, _LOCAL)),
        for_intrinsic("is.private", partial(_is_in_segment, _PRIVATE)),
    )


def _space_of(at: StepSite, pointer: str) -> int:
    type = at.type_of(pointer)
    if not isinstance(type, Pointer):
        raise at.inst.error(f"{pointer} must be a pointer")
    return type.address_space


def _global_address(at: StepSite, symbol: Operand) -> str | int | None:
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
        return as_result(at, at.merge([at.emit("COPY", word) for word in words], S64))
    type = at.type if at.width == 64 else CONSTANT_POINTER
    if known.is_local:
        address = _relative_address(at, "rel", symbol, type)
    else:
        slot = _relative_address(at, "gotprel", Global(symbol.name), CONSTANT_POINTER)
        access = MemoryOperand(True, False, type, PseudoSource("got"), flags=_UNCHANGING, address_space=4)
        address = at.offset_pointer(at.emit("G_LOAD", slot, type=type, memory=[access]), symbol.offset)
    return address if at.width == 64 else as_result(at, as_integer(at, address))


def _relocations(kind: str, symbol: Global) -> list[TargetFlagged]:
    return [TargetFlagged((f"amdgpu-{kind}-{half}",), symbol) for half in ("lo", "hi")]


def _relative_address(at: StepSite, kind: str, symbol: Global, type: Type) -> str:
    address = at.registers.new("sreg_64", type)
    if at.machine.has("64-bit-literals"):
        at.emit_into("SI_PC_ADD_REL_OFFSET64", [address], TargetFlagged((f"amdgpu-{kind}64",), symbol))
    else:
        at.emit_into("SI_PC_ADD_REL_OFFSET", [address], *_relocations(f"{kind}32", symbol))
    return at.emit("COPY", address)


def _aperture(at: StepSite, space: int) -> str | None:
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


def _has_aperture(at: StepSite, space: int) -> bool:
    return space == _LOCAL or (space == _PRIVATE and not at.machine.has("globally-addressable-scratch"))


def _cast(at: StepSite, pointer: str, may_be_null: bool = True) -> str | None:
    source, target = _space_of(at, pointer), _space_of(at, at.results[0])
    if at.width_of(pointer) == 64 and (at.width == 64 or target == _SHORT_CONSTANT):
        return as_result(at, as_integer(at, pointer))
    if source == _SHORT_CONSTANT and at.width == 64:
        high = at.make_constant(header_number(at, "highBitsOf32BitAddress"), S32)
        return as_result(at, at.merge([as_integer(at, pointer), high], S64))
    if source == _FLAT and _has_aperture(at, target):
        cast, source_null, target_null = as_result(at, as_integer(at, pointer)), 0, _SEGMENT_NULL
    elif target == _FLAT and (aperture := _aperture(at, source)):
        cast = as_result(at, at.merge([as_integer(at, pointer), aperture], S64))
        source_null, target_null = _SEGMENT_NULL, 0
    else:
        return None
    if not may_be_null or at.definition(pointer, "G_FRAME_INDEX"):
        return cast
    return at.select(at.compare("ne", pointer, source_null), cast, target_null)


def _is_in_segment(space: int, at: StepSite, name: Operand, pointer: str) -> str | None:
    aperture = _aperture(at, space)
    return aperture and at.compare("eq", at.unmerge(as_integer(at, pointer), S32)[1], aperture)


# Buffer loads and stores without a format, as the opcodes that have a field for a constant offset


def buffer_rules(policy: Policy, machine: Machine) -> None:
    for family in ("raw", "raw.ptr", "struct", "struct.ptr"):
        is_indexed = family.startswith("struct")
        policy.on("G_INTRINSIC_W_SIDE_EFFECTS")(
            for_intrinsic(f"{family}.buffer.load", partial(_load, is_indexed)),
            for_intrinsic(f"{family}.buffer.store", partial(_store, is_indexed)),
        )


def _load(is_indexed: bool, at: StepSite, name: Operand, *place: Any) -> str | None:
    bits, carrier = at.function.bits(at.type), _carrier(at, at.type)
    if carrier is None or len(place) != 4 + is_indexed:
        return None
    opcode = "G_AMDGPU_BUFFER_LOAD" + (f"_U{_SHORT_ACCESSES[bits]}" if bits < 32 else "")
    loaded = at.emit(opcode, *_address(at, is_indexed, *place), type=carrier, memory=at.inst.memory)
    return _reinterpret(at, at.resize(loaded, bits) if bits < 32 else loaded, at.type)


def _store(is_indexed: bool, at: StepSite, name: Operand, value: str, *place: Any) -> tuple[()] | None:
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


def _carrier(at: StepSite, type: Type) -> Type | None:
    """The words in which a value travels; None if no one instruction moves it."""
    bits = at.function.bits(type)
    if isinstance(type, Vector) and isinstance(element_of(type), Pointer):
        return None
    if bits in (8, 16, 32):
        return S32
    return Vector(bits // 32, S32) if bits in (64, 128) or (bits == 96 and at.machine.generation > 6) else None


def _reinterpret(at: StepSite, value: str, type: Type) -> str:
    integer = Scalar(at.function.bits(type))
    if isinstance(at.type_of(value), Pointer):
        value = at.emit("G_PTRTOINT", value, type=integer)
    if isinstance(type, Pointer):
        return at.emit("G_INTTOPTR", _reinterpret(at, value, integer), type=type)
    return value if at.type_of(value) == type else at.emit("G_BITCAST", value, type=type)


def _address(at: StepSite, is_indexed: bool, descriptor: str, *place: Any) -> list[str | Operand]:
    *index, offset, wave_offset, cache_policy = place
    if at.type_of(descriptor) != _DESCRIPTOR:
        descriptor = at.merge(at.unmerge(descriptor, S32), _DESCRIPTOR)
    variable, constant = _split_offset(at, offset)
    record = index[0] if is_indexed else at.make_constant(0, S32)
    return [descriptor, record, variable, wave_offset, Imm(constant), cache_policy, Imm(-is_indexed)]


def _split_offset(at: StepSite, offset: str) -> tuple[str, int]:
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
