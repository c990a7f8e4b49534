"""Pointers, loads, stores and atomics."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Scalar
from mirtool.machine import Machine
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.transform.accesses import part_of
from mirtool.transform.policy import (
    S8,
    S16,
    S32,
    S64,
    Policy,
    Query,
    accept,
    custom,
    fit,
    legal,
    libcall,
    lower,
    only,
    when,
)
from mirtool.transform.rewrite import Replacement

from .clauses import P0, for_scalars

_UPDATES = ("XCHG", "ADD", "AND", "OR", "XOR", "MIN", "MAX", "UMIN", "UMAX")


def add_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    on("G_FRAME_INDEX", "G_GLOBAL_VALUE", "G_JUMP_TABLE", "G_CONSTANT_POOL", "G_BLOCK_ADDR")(legal(P0))
    on("G_PTR_ADD", "G_PTRMASK", "G_INTTOPTR")(legal((P0, S64)), only(fit(64, index=1), P0))
    on("G_PTRTOINT")(legal((S64, P0)), fit(64))

    # A whole s16 or s32 stays as it is, because it may be a float.
    on("G_LOAD", "G_STORE")(when(_fills_its_register, only(when(_is_one_access, accept), S16, S32, P0)))
    # A byte is stored from an s16. Without that truncation, llc may leave a float's low byte in a float register.
    on("G_STORE")(when(_is_one_access, legal(S16)), when(_is_one_access, only(fit(16), S8)))
    on("G_LOAD", "G_STORE", "G_SEXTLOAD", "G_ZEXTLOAD")(
        when(_is_one_access, legal(S64)), when(_is_plain_memory, fit(64)), when(_is_plain_memory, lower)
    )
    on("G_MEMCPY", "G_MEMMOVE", "G_MEMSET")(only(libcall, P0))
    on("G_MEMCPY_INLINE")(only(custom(_copy_without_call), (P0, P0)))

    on("G_ATOMIC_CMPXCHG_WITH_SUCCESS")(lower)
    if machine.has("zaamo"):
        on(*(f"G_ATOMICRMW_{name}" for name in _UPDATES))(when(_is_word_or_double, custom(_in_whole_registers)))
        on("G_ATOMICRMW_SUB")(custom(_add_negated))
    if machine.has("zalrsc"):
        on("G_ATOMIC_CMPXCHG", "G_ATOMICRMW_NAND")(when(_is_word_or_double, custom(_in_whole_registers)))


def _is_plain_memory(query: Query) -> bool:
    return query.types[1] == P0 and len(query.accesses) == 1


def _fills_its_register(query: Query) -> bool:
    return _is_plain_memory(query) and query.accesses[0].bits == query.bits()


def _is_one_access(query: Query) -> bool:
    if not _is_plain_memory(query):
        return False
    bits, alignment, is_atomic = query.accesses[0]
    any_address = query.machine.has("unaligned-scalar-mem") and not is_atomic
    return bits in (8, 16, 32, 64) and (any_address or 8 * alignment >= bits)


def _is_word_or_double(query: Query) -> bool:
    return _is_one_access(query) and query.accesses[0].bits >= 32


def _add_negated(at: Site, pointer: str, amount: str) -> str:
    return at.emit("G_ATOMICRMW_ADD", pointer, at.emit("G_SUB", 0, amount), type=at.type, memory=at.inst.memory)


def _in_whole_registers(at: Site, pointer: str, *values: str) -> Replacement:
    """`lr.w` sign-extends what it loads, and a loop compares all 64 bits with the expected value."""
    if at.type == S64:
        return KEEP
    if at.type == P0:
        words = [at.emit("G_PTRTOINT", value, type=S64) for value in values]
    else:
        words = [*(at.resize(expected, 64, "G_SEXT") for expected in values[:-1]), at.resize(values[-1], 64)]
    old = at.emit(at.opcode, pointer, *words, type=S64, memory=at.inst.memory)
    return at.emit("G_INTTOPTR", old, type=P0) if at.type == P0 else at.resize(old, at.width)


def _copy_without_call(at: Site, target: str, source: str, length: str) -> Replacement:
    total = at.constant(length)
    written, read = ([access for access in at.inst.memory if access.stores is stores] for stores in (True, False))
    if total is None or len(written) != 1 or len(read) != 1:
        return None
    for offset in range(0, total, 8):
        type = Scalar(8 * min(8, total - offset))
        load, store = (part_of(at.function, access, offset, type) for access in (*read, *written))
        value = at.emit("G_LOAD", at.offset_pointer(source, offset), type=type, memory=[load])
        at.emit_into("G_STORE", [], value, at.offset_pointer(target, offset), memory=[store])
    return ()
