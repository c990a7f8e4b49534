"""Addresses, and the loads and stores of integers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from mirtool.ir import Builder, Imm, Instruction, MemoryOperand, Pointer, Scalar
from mirtool.semantics.value import ones, signed
from mirtool.transform.accesses import alignment_of, is_simple, part_of, union_of
from mirtool.transform.combiner import Combiner
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.opcodes import CONSTANTS, LOADS
from mirtool.transform.rewrite import rule

_WINDOW = 64  # how far a rule looks along a block, which keeps the work linear

INTEGER_WIDTHS = (8, 16, 32, 64)
_SHORT_OFFSETS = range(-256, 2048)  # what the common addressing modes all hold
_LOAD_FOR = {"G_ANYEXT": "G_LOAD", "G_ZEXT": "G_ZEXTLOAD", "G_SEXT": "G_SEXTLOAD"}  # the dearest extension is last
_MAX_READERS = 32
_MAX_NODES = 32  # eight bytes, each with an extension, a shift and an or


class Access(NamedTuple):
    inst: Instruction
    value: str
    pointer: str
    memory: MemoryOperand
    bits: int  # in memory


def access_of(at: Combiner, inst: Instruction | None, *opcodes: str) -> Access | None:
    if inst is None or inst.opcode not in opcodes or len(inst.memory) != 1 or not at.is_plain(inst):
        return None
    value, memory = inst.reg(0).name, inst.memory[0]
    if not isinstance(memory.type, Scalar) or memory.type.bits not in INTEGER_WIDTHS:
        return None
    if not isinstance(at.type_of(value), Scalar):
        return None
    return Access(inst, value, inst.reg(1).name, memory, memory.type.bits)


def sole_load(at: Combiner, register: str) -> Access | None:
    """The load of a register, if it will go when the register's one reader does."""
    load = access_of(at, at.registers.definition(register), *LOADS)
    return load if load and is_simple(load.memory) and at.has_one_use(register) else None


def load_at(at: Combiner, place: Instruction, opcode: str, pointer: str, memory: MemoryOperand, bits: int) -> str:
    """A load that stands before `place`, and so sees the same memory. It extends as `opcode` does, if at all."""
    here, at.builder = at.builder, Builder.before(place)
    loaded = at.emit("G_LOAD" if memory.type == Scalar(bits) else opcode, pointer, type=Scalar(bits), memory=[memory])
    at.builder = here
    return loaded


def base_and_offset(at: Combiner, pointer: str) -> tuple[str, int]:
    found = at.match(pointer, "G_PTR_ADD")
    if found and (offset := at.constant(found[1])) is not None:
        return at.origin(found[0]), signed(offset, at.width_of(found[1]))
    return at.origin(pointer), 0


def may_change_memory(inst: Instruction) -> bool:
    """An ordered load counts, since it may make another thread's stores visible."""
    info = inst.info
    if info.may_store or info.is_call or info.has_side_effects:
        return True
    return info.may_load and not (inst.memory and all(map(is_simple, inst.memory)))


def neighbours(inst: Instruction, forwards: bool) -> Iterator[Instruction]:
    """The next few instructions of the block in one direction, but for debug ones."""
    left = _WINDOW
    other = inst.next if forwards else inst.prev
    while other is not None and left:
        if not other.is_debug:
            left -= 1
            yield other
        other = other.next if forwards else other.prev


# Chains of `G_PTR_ADD`. A constant offset moves outwards, where an addressing mode can take it.


@rule("G_PTR_ADD", first=["G_PTR_ADD"], second=CONSTANTS)
def offset_chain(at: Combiner, pointer: str, offset: str) -> str | None:
    """(p + C) + D = p + (C + D)"""
    inner, second = at.definition(pointer, "G_PTR_ADD"), at.constant(offset)
    if inner is None or second is None:
        return None
    base, inner_offset = inner.reg(1).name, inner.reg(2).name
    first, bits = at.constant(inner_offset), at.width_of(offset)
    if first is None or at.width_of(inner_offset) != bits:
        return None
    total = signed(first, bits) + signed(second, bits)
    if not at.has_one_use(pointer) and signed(second, bits) in _SHORT_OFFSETS and total not in _SHORT_OFFSETS:
        return None  # a shared base with short offsets is cheaper than a long offset for each access
    wraps = total != signed(total & ones(bits), bits)
    flags = [flag for flag in at.flags if flag in inner.flags and (flag == "nuw" or not wraps)]
    return at.emit("G_PTR_ADD", base, at.make_constant(total, at.type_of(offset)), flags=flags)


@rule("G_PTR_ADD", first=["G_PTR_ADD"])
def offset_out_of_base(at: Combiner, pointer: str, index: str) -> str | None:
    """(p + C) + x = (p + x) + C"""
    inner = at.match(pointer, "G_PTR_ADD")
    if not inner or not at.has_one_use(pointer) or at.constant(inner[1]) is None or at.constant(index) is not None:
        return None
    return at.emit("G_PTR_ADD", at.emit("G_PTR_ADD", inner[0], index), inner[1])


@rule("G_PTR_ADD", second=["G_ADD"])
def offset_out_of_index(at: Combiner, pointer: str, index: str) -> str | None:
    """p + (x + C) = (p + x) + C"""
    inner = at.match(index, "G_ADD")
    if not inner or not at.has_one_use(index) or at.constant(inner[1]) is None:
        return None
    if at.width_of(index) != at.width_of(pointer):
        return None
    return at.emit("G_PTR_ADD", at.emit("G_PTR_ADD", pointer, inner[0]), inner[1])


@rule("G_PTR_ADD", first=["G_INTTOPTR", *CONSTANTS])
def absolute_address(at: Combiner, pointer: str, offset: str) -> str | None:
    """null + x = inttoptr x; inttoptr C + D = inttoptr (C + D)"""
    if at.type != Pointer(0) or at.width_of(offset) != at.width:
        return None
    if at.constant(pointer) == 0:
        return at.emit("G_INTTOPTR", offset, type=at.type)
    cast = at.match(pointer, "G_INTTOPTR")
    if not cast or (base := at.constant(cast[0])) is None or (step := at.constant(offset)) is None:
        return None
    return at.emit("G_INTTOPTR", at.make_constant(base + step, at.type_of(offset)), type=at.type)


# Extending and narrowing loads. The new load stands where the old one did, and never reads more.


def _extending_opcode(at: Combiner, load: Access, extension: str, bits: int) -> str | None:
    """The load that does the work of `load` and of its extension to `bits`."""
    if bits not in INTEGER_WIDTHS or bits > at.machine.pointer_bits():
        return None
    opcode = load.inst.opcode
    if opcode == "G_LOAD":
        return _LOAD_FOR[extension]
    return None if (opcode, extension) == ("G_SEXTLOAD", "G_ZEXT") else opcode


@rule(*_LOAD_FOR, first=LOADS)
def extending_load(at: Combiner, value: str) -> str | None:
    """ext (load p) = extload p"""
    load = sole_load(at, value)
    if load is None or (opcode := _extending_opcode(at, load, at.opcode, at.width)) is None:
        return None
    return load_at(at, load.inst, opcode, load.pointer, load.memory, at.width)


@rule(*LOADS)
def shared_extending_load(at: Combiner, pointer: str) -> str | None:
    """load p = trunc (extload p), if a reader extends it. The access stays as it is, so it may be volatile."""
    readers = [each for each in islice(at.registers.uses(at.results[0]), _MAX_READERS) if each.opcode in _LOAD_FOR]
    load = access_of(at, at.inst, *LOADS) if readers else None
    if load is None or load.memory.orderings or sole_load(at, load.value):
        return None
    choices = []
    for reader in readers:
        if at.is_plain(reader):
            bits = at.width_of(reader.reg(0).name)
            if opcode := _extending_opcode(at, load, reader.opcode, bits):
                choices.append((list(_LOAD_FOR).index(reader.opcode), bits, opcode))
    if not choices:
        return None
    _, bits, opcode = max(choices)
    return at.resize(load_at(at, at.inst, opcode, pointer, load.memory, bits), at.width)


@rule(*_LOAD_FOR, first=["G_TRUNC"])
def extended_by_load(at: Combiner, value: str) -> str | None:
    """ext (trunc (extload p)) = extload p, resized"""
    narrowed = at.match(value, "G_TRUNC")
    load = access_of(at, at.definition(narrowed[0]), _LOAD_FOR[at.opcode]) if narrowed else None
    if load is None or load.bits > at.width_of(value):
        return None
    return at.resize(load.value, at.width, at.opcode)


def _low_bits(at: Combiner, value: str, bits: int, opcode: str) -> str | None:
    """The low `bits` of a loaded value, extended as `opcode` does."""
    load = sole_load(at, value)
    if load is None or at.width not in INTEGER_WIDTHS:
        return None
    if bits == load.bits or (bits > load.bits and load.inst.opcode in ("G_LOAD", opcode)):
        return load_at(at, load.inst, opcode, load.pointer, load.memory, at.width)
    if bits > load.bits or bits not in INTEGER_WIDTHS or not at.is_little_endian:
        return None
    if bits < at.costs.narrowest_load:
        return None
    memory = part_of(at.function, load.memory, 0, Scalar(bits))
    return load_at(at, load.inst, opcode, load.pointer, memory, at.width)


@rule("G_AND", first=LOADS)
def masked_load(at: Combiner, value: str, mask: str) -> str | None:
    """load p & (2^n - 1) = zextload of n bits"""
    kept = at.constant(mask)
    if not kept or kept & (kept + 1) or kept == at.all_ones:
        return None
    return _low_bits(at, value, kept.bit_length(), "G_ZEXTLOAD")


@rule("G_SEXT_INREG", first=LOADS)
def sign_extended_load(at: Combiner, value: str, bits: Imm) -> str | None:
    """sext_inreg (load p), n = sextload of n bits"""
    return _low_bits(at, value, bits.value, "G_SEXTLOAD")


@rule("G_TRUNC", first=LOADS)
def truncated_load(at: Combiner, value: str) -> str | None:
    """trunc (load p) = a load of fewer bytes"""
    load = sole_load(at, value)
    return _low_bits(at, value, at.width, "G_LOAD") if load and at.width < load.bits else None


# Loads or stores of the parts of one integer become one access, with a byte swap if the order is reversed.


class Part(NamedTuple):
    access: Access
    position: int  # of its lowest bit in the integer


class Whole(NamedTuple):
    pointer: str
    memory: MemoryOperand
    bits: int
    position: int
    is_swapped: bool


def _whole(at: Combiner, parts: list[Part]) -> Whole | None:
    """The one access that covers the parts, if they are adjacent both in memory and in the integer."""
    bits = sum(part.access.bits for part in parts)
    if len(parts) < 2 or bits not in INTEGER_WIDTHS or bits > at.machine.pointer_bits():
        return None
    parts = sorted(parts, key=lambda part: base_and_offset(at, part.access.pointer)[1])
    pointer, lowest = parts[0].access.pointer, min(part.position for part in parts)
    base, start = base_and_offset(at, pointer)
    done, in_order, is_swapped = 0, True, at.costs.swaps_bytes
    for access, position in parts:
        if base_and_offset(at, access.pointer) != (base, start + done // 8):
            return None
        in_order &= position == lowest + done
        done += access.bits
        is_swapped &= access.bits == 8 and position == lowest + bits - done
    memory = union_of(at.function, [part.access.memory for part in parts], Scalar(bits))
    is_fast = at.costs.allows_misaligned or 8 * alignment_of(at.function, memory) >= bits
    if not (at.is_little_endian and is_fast and (in_order or is_swapped)):
        return None
    return Whole(pointer, memory, bits, lowest, is_swapped)


def _loaded_parts(at: Combiner, left: str, right: str) -> list[Part] | None:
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
def merged_loads(at: Combiner, left: str, right: str) -> str | None:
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


def _stored_part(at: Combiner, inst: Instruction) -> tuple[str, Part] | None:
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


def _untruncated(at: Combiner, value: str) -> str:
    wide = at.match(value, "G_TRUNC")
    return at.origin(wide[0] if wide else value)


def _sibling_stores(at: Combiner, value: str, forwards: bool) -> list[Part]:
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
def merged_stores(at: Combiner, _value: str, _pointer: str) -> tuple[()] | None:
    """p[0] = x; p[1] = x >> 8; ... = one store"""
    # This rule erases the earlier stores itself, so it cannot run where the driver might take its work back.
    found = None if at.is_legalized else _stored_part(at, at.inst)
    if found is None:
        return None
    value, own = found
    if own.access.bits >= at.function.bits(at.type_of(value)):
        return None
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
