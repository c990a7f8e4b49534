"""Loads, stores and spills. Each finds its `Location`, and all then reach memory in one way.

Flat, global and constant addresses are one space. A flat address reaches local or private memory only in a function
that reads that memory's aperture, the high half of such an address. A buffer's descriptor is taken to be raw: a base
and a size, with no stride. Alignment is the program's promise. A volatile or atomic access is also an effect.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from mirtool.ir import Function, Instruction, MemoryOperand, Operand, Reg, StackRef
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.generic import memory as generic
from mirtool.semantics.generic.memory import access_of, for_register
from mirtool.semantics.generic.operands import read, require, width, write
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.wave import PRIVATE_SPACE

from .table import SEMANTICS, intrinsic

GLOBAL_SPACE = 0
LOCAL_SPACE = 3
_APERTURES = {LOCAL_SPACE: "$src_shared_base", PRIVATE_SPACE: "$src_private_base"}

_DESCRIPTOR = (48, 64, 32)  # the width of a buffer's base, and the place and the width of its size
_WIDE_DESCRIPTOR = (57, 57, 45)
_FIRST_WITH_BYTE_OFFSETS = 8  # older scalar loads count words
_FIRST_WITH_SCALED_OFFSETS = 12
_SCALE_OFFSET = 1 << 11  # in `cpol`

_WORD = 4
FORM = r"(?:_VBUFFER)?(?:_(?:SADDR|SVS|ST|OFFSET|OFFEN|ADDR64|IMM|SGPR|SGPR_IMM))?"
VARIANT = r"(?:_(?:exact|ec|gfx9|agpr|t16|ci))*"
TYPE = r"(DWORD(?:X\d+)?|[US]?BYTE|[US]?SHORT|[BUI]\d+)"
_ACCESS = r"(?:(?:S|S_BUFFER|FLAT|GLOBAL|SCRATCH|BUFFER)_(?:LOAD|STORE)|DS_(?:READ|WRITE))"
_FIRST_WITH_SCOPES = 12  # which moved the swizzle bit of the cache policy


@dataclass(frozen=True)
class Location:
    space: int
    address: Value
    active: Value | None  # None for a scalar access, which ignores the exec mask
    room: Value | None = None  # in a buffer: the bytes from here to its end, signed
    apertures: tuple[tuple[int, Value], ...] = ()  # of a flat address: other spaces, each with its high half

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
    spaces = state.function.analysis(_spaces_with_apertures) if inst.opcode.startswith("FLAT") else []
    # To a prover any pointer might lie in an aperture, and so a dead read of one would change a function's meaning.
    require(not spaces or isinstance(base, Concrete), "its flat address may reach LDS or the stack")
    apertures = tuple((space, state.read(_APERTURES[space], 64).extract(32, 32)) for space in spaces)
    return Location(GLOBAL_SPACE, base + field(inst, "offset"), state.active(), apertures=apertures)


def _spaces_with_apertures(function: Function) -> list[int]:
    names = {reg.name for inst in function.instructions() for reg in inst.uses}
    return [space for space, name in _APERTURES.items() if name in names]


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


# The accesses


def size_of(type: str) -> int:
    """In bytes."""
    if type.startswith("DWORD"):
        return _WORD * int(type.removeprefix("DWORD").removeprefix("X") or 1)
    return 1 if type.endswith("BYTE") else 2 if type.endswith("SHORT") else int(type[1:]) // 8


def is_signed_type(type: str) -> bool:
    return type in ("SBYTE", "SSHORT", "I8", "I16")


def _pieces(place: Location, size: int) -> list[tuple[Location, int]]:
    """A buffer checks its bounds word by word: a word that is outside reads as zero, and is not written."""
    if place.room is None:
        return [(place, size)]
    step = min(size, _WORD)
    return [(place.plus(at).only(place.room.sge(at + step)), step) for at in range(0, size, step)]


def _by_aperture(place: Location) -> tuple[Location, Value, Location]:
    """The part of a flat access that lies in its first aperture, the lanes of that part, and the rest."""
    (space, high_half), *others = place.apertures
    inside = place.address.extract(32, 32).eq(high_half)
    if place.active is not None:  # an inactive lane's address may be poison
        inside = place.active.select(inside, 0)
    within = Location(space, place.address.trunc(32), place.active).only(inside)
    return within, inside, replace(place, apertures=tuple(others)).only(~inside)


def load_from(state: State, place: Location, size: int) -> Value:
    if place.apertures:
        within, inside, rest = _by_aperture(place)
        return inside.select(load_from(state, within, size), load_from(state, rest, size))
    parts = []
    for piece, piece_size in _pieces(place, size):
        part = state.load(piece.address, piece_size, piece.space, piece.active)
        parts.append(part if piece.room is None or piece.active is None else piece.active.select(part, 0))
    return join(parts)


def store_to(state: State, place: Location, value: Value) -> None:
    while place.apertures:
        within, _, place = _by_aperture(place)
        store_to(state, within, value)
    pieces = _pieces(place, value.bits // 8)
    for (piece, _), part in zip(pieces, value.split(value.bits // len(pieces)), strict=True):
        state.store(piece.address, part, piece.space, piece.active)


def announce_load(state: State, inst: Instruction, place: Location, size: int) -> None:
    for access in accesses_of(inst):
        generic.announce(state, f"load of {8 * size} bits", access, [place.address])


def announce_store(state: State, inst: Instruction, place: Location, value: Value) -> None:
    for access in accesses_of(inst):
        generic.announce(state, f"store of {value.bits} bits", access, [place.address, value])


def accesses_of(inst: Instruction) -> list[MemoryOperand]:
    """Merged instructions have several memory operands, of which each kind of promise counts once."""
    ordered = {(each.flags, each.orderings, each.sync_scope): each for each in inst.memory if each.is_ordered}
    return list(ordered.values() or inst.memory[:1])


def _data(inst: Instruction) -> Operand:
    """What a store writes. Only a scalar store's operand has no name."""
    return inst.named("vdata") or inst.named("data0") or inst.operands[0]


def load(type: str, half: str | None, state: State, inst: Instruction) -> None:
    place, size = locate(state, inst), size_of(type)
    announce_load(state, inst, place, size)
    bits = 16 if half or inst.opcode.endswith("_t16") else max(32, 8 * size)
    value = load_from(state, place, size).extend(bits, is_signed_type(type))
    if half and not inst.opcode.endswith("_t16"):
        kept = state.read(inst.operands[len(inst.info.operands) - 1], 32)
        value = kept.insert(16 * half.endswith("HI"), value)
    state.write(inst.operands[0], value)


def store(type: str, half: str | None, state: State, inst: Instruction) -> None:
    place, bits = locate(state, inst), 8 * size_of(type)
    value = state.read(_data(inst), 32).extract(16, bits) if half else state.read(_data(inst), bits)
    announce_store(state, inst, place, value)
    store_to(state, place, value)


def transfer_pair(size: int, stride: int, state: State, inst: Instruction) -> None:
    base = locate(state, inst)
    places = [base.plus(field(inst, name) * stride) for name in ("offset0", "offset1")]
    if inst.info.def_count:
        for place in places:
            announce_load(state, inst, place, size)
        state.write(inst.operands[0], join([load_from(state, place, size) for place in places]))
    else:
        for place, value in zip(places, sources(state, inst, 8 * size), strict=True):
            announce_store(state, inst, place, value)
            store_to(state, place, value)


def sources(state: State, inst: Instruction, bits: int) -> list[Value]:
    given = (inst.named("vdata_in") or inst.named("vdata") or inst.named("data0"), inst.named("data1"))
    return [state.read(operand, bits) for operand in given if operand is not None]


def spill(file: str, bits: int, saves: bool, state: State, inst: Instruction) -> None:
    """Scalar and whole-wave spills ignore the exec mask. The slot's address already includes the stack pointer."""
    all_lanes = file == "S" or file.startswith("WWM")
    address = state.read(inst.operands[1], 32) + field(inst, "offset")
    place = Location(PRIVATE_SPACE, address, None if all_lanes else state.active())
    if saves:
        store_to(state, place, state.read(inst.operands[0], bits))
    else:
        value = load_from(state, place, bits // 8)
        state.write(
            inst.operands[0], state.read_lane(value, state.constant(0, 32)) if file == "S" else value, all_lanes
        )


@SEMANTICS.family(rf"{_ACCESS}_{TYPE}(_D16(?:_HI)?)?{FORM}{VARIANT}")
def transfers(type: str, half: str | None) -> Meaning:
    return lambda state, inst: (load if inst.info.def_count else store)(type, half, state, inst)


@SEMANTICS.family(rf"DS_(?:READ|WRITE)2(ST64)?_{TYPE}{VARIANT}")
def pairs(spread: str | None, type: str) -> Meaning:
    return partial(transfer_pair, size_of(type), size_of(type) * (64 if spread else 1))


@SEMANTICS.family(r"SI_SPILL_(S|V|A|AV|WWM_V|WWM_AV)(\d+)_(SAVE|RESTORE)")
def spills(file: str, bits: str, way: str) -> Meaning:
    return partial(spill, file, int(bits), way == "SAVE")


# Generic loads and stores of raw buffers: the intrinsics, and the opcodes that the legalizer makes of them.


def _generic_location(state: State, inst: Instruction) -> Location:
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
def generic_load(state: State, inst: Instruction) -> None:
    place, size, target = _generic_location(state, inst), _bits(state, inst) // 8, inst.reg(0)
    require(8 * size <= width(state, target))
    announce_load(state, inst, place, size)
    value = load_from(state, place, size).extend(width(state, target), inst.opcode.endswith(("SBYTE", "SSHORT")))
    write(state, target, for_register(state, target, value))


@SEMANTICS.opcode("G_AMDGPU_BUFFER_STORE", "G_AMDGPU_BUFFER_STORE_BYTE", "G_AMDGPU_BUFFER_STORE_SHORT")
@intrinsic("raw.buffer.store", "raw.ptr.buffer.store", results=0, arguments=5)
def generic_store(state: State, inst: Instruction) -> None:
    place, data = _generic_location(state, inst), read(state, inst.uses[0])
    require(_bits(state, inst) <= data.bits)
    value = data.trunc(_bits(state, inst))
    announce_store(state, inst, place, value)
    store_to(state, place, value)
