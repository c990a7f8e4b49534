"""Loads or stores of the parts of one integer become one access, with a byte swap if the order is reversed."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Instruction, MemoryOperand, Scalar
from mirtool.transform.accesses import alignment_of, is_simple, union_of
from mirtool.transform.dead_code import erase_if_dead

from .abilities import INTEGER_WIDTHS, allows_misaligned, is_little_endian, swaps_bytes
from .memory_access import Access, access_of, base_and_offset, load_at, may_change_memory, neighbours, sole_load
from .registry import rule
from .site import Site

_MAX_NODES = 32  # eight bytes, each with an extension, a shift and an or


class Part(NamedTuple):
    access: Access
    position: int  # of its lowest bit in the integer


class Whole(NamedTuple):
    pointer: str
    memory: MemoryOperand
    bits: int
    position: int
    is_swapped: bool


def _whole(at: Site, parts: list[Part]) -> Whole | None:
    """The one access that covers the parts, if they are adjacent both in memory and in the integer."""
    bits = sum(part.access.bits for part in parts)
    if len(parts) < 2 or bits not in INTEGER_WIDTHS or bits > at.machine.pointer_bits():
        return None
    parts = sorted(parts, key=lambda part: base_and_offset(at, part.access.pointer)[1])
    pointer, lowest = parts[0].access.pointer, min(part.position for part in parts)
    base, start = base_and_offset(at, pointer)
    done, in_order, is_swapped = 0, True, swaps_bytes(at.machine)
    for access, position in parts:
        if base_and_offset(at, access.pointer) != (base, start + done // 8):
            return None
        in_order &= position == lowest + done
        done += access.bits
        is_swapped &= access.bits == 8 and position == lowest + bits - done
    memory = union_of(at.function, [part.access.memory for part in parts], Scalar(bits))
    is_fast = allows_misaligned(at.machine) or 8 * alignment_of(at.function, memory) >= bits
    if not (is_little_endian(at.function) and is_fast and (in_order or is_swapped)):
        return None
    return Whole(pointer, memory, bits, lowest, is_swapped)


def _loaded_parts(at: Site, left: str, right: str) -> list[Part] | None:
    """The loads under a tree of ors, shifts and zero extensions that loses no bit and has no other reader."""
    parts = []
    pending = [(left, 0, at.width), (right, 0, at.width)]
    for _ in range(_MAX_NODES):
        value, position, end = pending.pop()
        end = min(end, position + at.width_of(value))
        if not at.has_one_use(value):
            return None
        if load := sole_load(at, value):
            fills_with_zeros = load.inst.opcode == "G_ZEXTLOAD" or load.bits == at.width_of(value)
            if not fills_with_zeros or position + load.bits > end:
                return None
            parts.append(Part(load, position))
        elif inner := at.match(value, "G_OR", "G_ZEXT"):
            pending += [(source, position, end) for source in inner]
        elif (inner := at.match(value, "G_SHL")) and (amount := at.constant(inner[1])) is not None:
            pending.append((inner[0], position + amount, end))
        else:
            return None
        if not pending:
            return parts
    return None


def _last_of(loads: list[Instruction]) -> Instruction | None:
    """The last of the loads, if they are close together and nothing between them may change memory."""
    missing, last = set(loads[1:]), loads[0]
    for forwards in (False, True):
        for inst in neighbours(loads[0], forwards):
            if not missing or may_change_memory(inst):
                break
            if inst in missing:
                missing.remove(inst)
                last = inst if forwards else last
    return None if missing else last


@rule("G_OR")
def merged_loads(at: Site, left: str, right: str) -> str | None:
    """p[0] | p[1] << 8 | ... = one load"""
    readers = at.registers.uses(at.results[0])
    if len(readers) == 1 and next(iter(readers)).opcode == "G_OR":
        return None  # the root of the tree sees all of the parts
    parts = _loaded_parts(at, left, right)
    if not parts or not (whole := _whole(at, parts)) or not (last := _last_of([part.access.inst for part in parts])):
        return None
    value = load_at(at, last, "G_LOAD", whole.pointer, whole.memory, whole.bits)
    value = at.resize(at.emit("G_BSWAP", value) if whole.is_swapped else value, at.width, "G_ZEXT")
    return at.emit("G_SHL", value, whole.position) if whole.position else value


def _stored_part(at: Site, inst: Instruction) -> tuple[str, Part] | None:
    """The integer of which a store writes a part, and that part."""
    store = access_of(at, inst, "G_STORE")
    if store is None or not is_simple(store.memory):
        return None
    value, position = _untruncated(at, store.value), 0
    if (shift := at.match(value, "G_LSHR", "G_ASHR")) and (amount := at.constant(shift[1])) is not None:
        if amount + store.bits > at.width_of(value):
            return None
        value, position = _untruncated(at, shift[0]), amount
    return value, Part(store, position)


def _untruncated(at: Site, value: str) -> str:
    wide = at.match(value, "G_TRUNC")
    return at.origin(wide[0] if wide else value)


def _sibling_stores(at: Site, value: str, forwards: bool) -> list[Part]:
    """The stores of other parts of `value` that no other access separates from this one, nearest first."""
    parts = []
    for inst in neighbours(at.inst, forwards):
        if inst.info.may_load or may_change_memory(inst):
            found = _stored_part(at, inst)
            if found is None or found[0] != value:
                break
            parts.append(found[1])
            if len(parts) == 7:
                break
    return parts


@rule("G_STORE")
def merged_stores(at: Site, _value: str, _pointer: str) -> tuple[()] | None:
    """p[0] = x; p[1] = x >> 8; ... = one store"""
    # This rule erases the earlier stores itself, so it cannot run where the driver might take its work back.
    found = None if at.is_legalized else _stored_part(at, at.inst)
    if found is None:
        return None
    value, own = found
    if any(part.position != own.position for part in _sibling_stores(at, value, forwards=True)[:1]):
        return None  # the last store sees all of the parts
    parts = [own, *_sibling_stores(at, value, forwards=False)]
    while not (whole := _whole(at, parts)):
        parts.pop()
        if not parts:
            return None
    value = at.resize(at.emit("G_LSHR", value, whole.position) if whole.position else value, whole.bits)
    value = at.emit("G_BSWAP", value) if whole.is_swapped else value
    at.emit_into("G_STORE", [], value, whole.pointer, memory=[whole.memory])
    for store, _ in parts[1:]:
        store.inst.erase()
        for register in (store.value, store.pointer):
            if source := at.registers.definition(register):
                erase_if_dead(source)
    return ()
