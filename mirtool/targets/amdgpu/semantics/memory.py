"""Loads, stores, integer atomics and spills. A volatile or atomic access is also an effect."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from mirtool.ir import Instruction, MemoryOperand, Operand
from mirtool.machine import Opcode
from mirtool.semantics.generic import memory as generic
from mirtool.semantics.generic import operands
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join
from mirtool.targets.amdgpu.wave import PRIVATE_SPACE

from .addresses import Location, field, locate
from .table import SEMANTICS

_WORD = 4

_FORM = r"(?:_VBUFFER)?(?:_(?:SADDR|SVS|ST|OFFSET|OFFEN|ADDR64|IMM|SGPR|SGPR_IMM))?"
_VARIANT = r"(?:_(?:exact|ec|gfx9|agpr|t16|ci))*"
_TYPE = r"(?P<type>DWORD(?:X\d+)?|[US]?BYTE|[US]?SHORT|[BUI]\d+)"
_TRANSFER = re.compile(
    rf"(?:(?:S|S_BUFFER|FLAT|GLOBAL|SCRATCH|BUFFER)_(?:LOAD|STORE)|DS_(?:READ|WRITE))_{_TYPE}"
    rf"(?P<half>_D16(?:_HI)?)?{_FORM}{_VARIANT}"
)
_PAIR = re.compile(rf"DS_(?:READ|WRITE)2(?P<spread>ST64)?_{_TYPE}{_VARIANT}")
_ATOMIC = re.compile(rf"(?:FLAT|GLOBAL|BUFFER)_ATOMIC_(?P<name>[A-Z]+)(?P<wide>_X2)?{_FORM}(?:_RTN)?{_VARIANT}")
_LOCAL_ATOMIC = re.compile(rf"DS_(?P<name>[A-Z]+)(?:_RTN)?_(?P<sign>[BUI])(?P<bits>32|64){_VARIANT}")
_SPILL = re.compile(r"SI_SPILL_(?P<file>S|V|A|AV|WWM_V|WWM_AV)(?P<bits>\d+)_(?P<way>SAVE|RESTORE)")

_UPDATES: dict[str, Callable[..., Value]] = {  # from the old value and the data
    "SWAP": lambda old, new: new,
    "WRXCHG": lambda old, new: new,
    "ADD": lambda old, data: old + data,
    "SUB": lambda old, data: old - data,
    "RSUB": lambda old, data: data - old,
    "AND": lambda old, data: old & data,
    "OR": lambda old, data: old | data,
    "XOR": lambda old, data: old ^ data,
    "SMIN": Value.smin,
    "SMAX": Value.smax,
    "UMIN": Value.umin,
    "UMAX": Value.umax,
    "INC": lambda old, limit: old.uge(limit).select(0, old + 1),
    "DEC": lambda old, limit: (old.eq(0) | old.ugt(limit)).select(limit, old - 1),
    "MSKOR": lambda old, cleared, added: old & ~cleared | added,
    "CMPSWAP": lambda old, new, expected: old.eq(expected).select(new, old),
    "CMPSTORE": lambda old, new, expected: old.eq(expected).select(new, old),
    "CMPST": lambda old, expected, new: old.eq(expected).select(new, old),
}
_GENERIC_NAMES = {
    "SWAP": "XCHG",
    "WRXCHG": "XCHG",
    "SMIN": "MIN",
    "SMAX": "MAX",
    "INC": "UINC_WRAP",
    "DEC": "UDEC_WRAP",
}


def _size(type: str) -> int:
    """In bytes."""
    if type.startswith("DWORD"):
        return _WORD * int(type.removeprefix("DWORD").removeprefix("X") or 1)
    return 1 if type.endswith("BYTE") else 2 if type.endswith("SHORT") else int(type[1:]) // 8


def _is_signed(type: str) -> bool:
    return type in ("SBYTE", "SSHORT", "I8", "I16")


def _pieces(place: Location, size: int) -> list[tuple[Location, int]]:
    """A buffer checks its bounds word by word: a word that is outside reads as zero, and is not written."""
    if place.room is None:
        return [(place, size)]
    step = min(size, _WORD)
    return [(place.plus(at).only(place.room.sge(at + step)), step) for at in range(0, size, step)]


def load_from(state: State, place: Location, size: int) -> Value:
    parts = []
    for piece, piece_size in _pieces(place, size):
        part = state.load(piece.address, piece_size, piece.space, piece.active)
        parts.append(part if piece.room is None or piece.active is None else piece.active.select(part, 0))
    return join(parts)


def store_to(state: State, place: Location, value: Value) -> None:
    pieces = _pieces(place, value.bits // 8)
    for (piece, _), part in zip(pieces, value.split(value.bits // len(pieces)), strict=True):
        state.store(piece.address, part, piece.space, piece.active)


def announce_load(state: State, inst: Instruction, place: Location, size: int) -> None:
    for access in _accesses(inst):
        generic.announce(state, f"load of {8 * size} bits", access, [place.address])


def announce_store(state: State, inst: Instruction, place: Location, value: Value) -> None:
    for access in _accesses(inst):
        generic.announce(state, f"store of {value.bits} bits", access, [place.address, value])


def _accesses(inst: Instruction) -> list[MemoryOperand]:
    """Merged instructions have several memory operands, of which each kind of promise counts once."""
    ordered = {(each.flags, each.orderings, each.sync_scope): each for each in inst.memory if each.is_ordered}
    return list(ordered.values() or inst.memory[:1])


def _announce_atomic(state: State, inst: Instruction, name: str, place: Location, data: list[Value]) -> None:
    """It is atomic whatever its memory operand says. llc takes one that has none to be sequentially consistent."""
    if name.startswith("CMP"):
        action, data = "atomic_cmpxchg", data if name == "CMPST" else data[::-1]
    else:
        action = f"atomicrmw_{_GENERIC_NAMES.get(name, name).lower()}"
    ordering = "monotonic" if inst.memory else "seq_cst"
    accesses = [access for access in _accesses(inst) if access.is_ordered]
    for access in accesses or [MemoryOperand(True, True, None, orderings=(ordering,), address_space=place.space)]:
        generic.announce(state, action, access, [place.address, *data])


def _data(inst: Instruction) -> Operand:
    """What a store writes. Only a scalar store's operand has no name."""
    return inst.named("vdata") or inst.named("data0") or inst.operands[0]


def load(type: str, half: str | None, state: State, inst: Instruction) -> None:
    place, size = locate(state, inst), _size(type)
    announce_load(state, inst, place, size)
    bits = 16 if half or inst.opcode.endswith("_t16") else max(32, 8 * size)
    value = load_from(state, place, size).extend(bits, _is_signed(type))
    if half and not inst.opcode.endswith("_t16"):
        kept = state.read(inst.operands[len(inst.info.operands) - 1], 32)
        value = kept.insert(16 * half.endswith("HI"), value)
    state.write(inst.operands[0], value)


def store(type: str, half: str | None, state: State, inst: Instruction) -> None:
    place, bits = locate(state, inst), 8 * _size(type)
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
        for place, value in zip(places, _sources(state, inst, 8 * size), strict=True):
            announce_store(state, inst, place, value)
            store_to(state, place, value)


def _sources(state: State, inst: Instruction, bits: int) -> list[Value]:
    given = (inst.named("vdata_in") or inst.named("vdata") or inst.named("data0"), inst.named("data1"))
    return [state.read(operand, bits) for operand in given if operand is not None]


def atomic(name: str, bits: int, state: State, inst: Instruction) -> None:
    place = locate(state, inst)
    data = _sources(state, inst, 2 * bits)[0].split(bits) if name == "CMPSWAP" else _sources(state, inst, bits)
    result = _update(state, inst, name, place, data)
    if inst.info.def_count:
        state.write(inst.operands[0], result)


@SEMANTICS.opcode("G_AMDGPU_ATOMIC_CMPXCHG")
def compare_and_swap(state: State, inst: Instruction) -> None:
    """The legalizer has packed the new value and the expected one, as the hardware wants them."""
    address, space = generic.place(state, inst.operands[1])
    data = operands.read_elements(state, inst.operands[2])
    operands.require(len(data) == 2)
    old = _update(state, inst, "CMPSWAP", Location(space, address, state.active()), data)
    operands.write(state, inst.reg(0), generic.for_register(state, inst.reg(0), old))


def _update(state: State, inst: Instruction, name: str, place: Location, data: list[Value]) -> Value:
    """Gives the old value. The lanes take their turns, lowest first."""
    _announce_atomic(state, inst, name, place, data)
    bits = data[0].bits
    result = state.constant(0, bits)
    for lane in range(state.wave_size):
        its_turn = state.lane_id().eq(lane)
        old = load_from(state, place.only(its_turn), bits // 8)
        store_to(state, place.only(its_turn), _UPDATES[name](old, *data))
        result = its_turn.select(old, result)
    return result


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


@SEMANTICS.finder
def memory_access(info: Opcode) -> Meaning | None:
    if match := _TRANSFER.fullmatch(info.name):
        return partial(load if info.def_count else store, match["type"], match["half"])
    if match := _PAIR.fullmatch(info.name):
        size = _size(match["type"])
        return partial(transfer_pair, size, size * (64 if match["spread"] else 1))
    if (match := _ATOMIC.fullmatch(info.name)) and match["name"] in _UPDATES:
        return partial(atomic, match["name"], 64 if match["wide"] else 32)
    if match := _LOCAL_ATOMIC.fullmatch(info.name):
        name = match["name"]
        if name in ("MIN", "MAX"):
            name = ("S" if match["sign"] == "I" else "U") + name
        return partial(atomic, name, int(match["bits"])) if name in _UPDATES else None
    if match := _SPILL.fullmatch(info.name):
        return partial(spill, match["file"], int(match["bits"]), match["way"] == "SAVE")
    return None
