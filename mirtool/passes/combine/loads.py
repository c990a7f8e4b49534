"""Extending and narrowing loads. The new load stands where the old one did, and never reads more."""

from __future__ import annotations

from itertools import islice

from mirtool.ir import Imm, Scalar
from mirtool.transform.accesses import part_of
from mirtool.transform.opcodes import LOADS

from .abilities import INTEGER_WIDTHS, is_little_endian
from .memory_access import Access, access_of, load_at, sole_load
from .registry import rule
from .site import Site

_LOAD_FOR = {"G_ANYEXT": "G_LOAD", "G_ZEXT": "G_ZEXTLOAD", "G_SEXT": "G_SEXTLOAD"}  # the dearest extension is last
_MAX_READERS = 32


def _extending_opcode(at: Site, load: Access, extension: str, bits: int) -> str | None:
    """The load that does the work of `load` and of its extension to `bits`."""
    if bits not in INTEGER_WIDTHS or bits > at.machine.pointer_bits():
        return None
    opcode = load.inst.opcode
    if opcode == "G_LOAD":
        return _LOAD_FOR[extension]
    return None if (opcode, extension) == ("G_SEXTLOAD", "G_ZEXT") else opcode


@rule(*_LOAD_FOR)
def extending_load(at: Site, value: str) -> str | None:
    """ext (load p) = extload p"""
    load = sole_load(at, value)
    if load is None or (opcode := _extending_opcode(at, load, at.opcode, at.width)) is None:
        return None
    return load_at(at, load.inst, opcode, load.pointer, load.memory, at.width)


@rule(*LOADS)
def shared_extending_load(at: Site, pointer: str) -> str | None:
    """load p = trunc (extload p), if a reader extends it. The access stays as it is, so it may be volatile."""
    load = access_of(at, at.inst, *LOADS)
    if load is None or load.memory.orderings or sole_load(at, load.value):
        return None
    choices = []
    for reader in islice(at.registers.uses(load.value), _MAX_READERS):
        if reader.opcode in _LOAD_FOR and at.is_plain(reader):
            bits = at.width_of(reader.reg(0).name)
            if opcode := _extending_opcode(at, load, reader.opcode, bits):
                choices.append((list(_LOAD_FOR).index(reader.opcode), bits, opcode))
    if not choices:
        return None
    _, bits, opcode = max(choices)
    return at.resize(load_at(at, at.inst, opcode, pointer, load.memory, bits), at.width)


@rule(*_LOAD_FOR)
def extended_by_load(at: Site, value: str) -> str | None:
    """ext (trunc (extload p)) = extload p, resized"""
    narrowed = at.match(value, "G_TRUNC")
    load = access_of(at, at.definition(narrowed[0]), _LOAD_FOR[at.opcode]) if narrowed else None
    if load is None or load.bits > at.width_of(value):
        return None
    return at.resize(load.value, at.width, at.opcode)


def _low_bits(at: Site, value: str, bits: int, opcode: str) -> str | None:
    """The low `bits` of a loaded value, extended as `opcode` does."""
    load = sole_load(at, value)
    if load is None or at.width not in INTEGER_WIDTHS:
        return None
    if bits == load.bits or (bits > load.bits and load.inst.opcode in ("G_LOAD", opcode)):
        return load_at(at, load.inst, opcode, load.pointer, load.memory, at.width)
    if bits > load.bits or bits not in INTEGER_WIDTHS or not is_little_endian(at.function):
        return None
    if at.machine.arch == "amdgpu" and bits < 32:
        return None  # the scalar unit loads whole words only
    memory = part_of(at.function, load.memory, 0, Scalar(bits))
    return load_at(at, load.inst, opcode, load.pointer, memory, at.width)


@rule("G_AND")
def masked_load(at: Site, value: str, mask: str) -> str | None:
    """load p & (2^n - 1) = zextload of n bits"""
    kept = at.constant(mask)
    if not kept or kept & (kept + 1) or kept == at.all_ones:
        return None
    return _low_bits(at, value, kept.bit_length(), "G_ZEXTLOAD")


@rule("G_SEXT_INREG")
def sign_extended_load(at: Site, value: str, bits: Imm) -> str | None:
    """sext_inreg (load p), n = sextload of n bits"""
    return _low_bits(at, value, bits.value, "G_SEXTLOAD")


@rule("G_TRUNC")
def truncated_load(at: Site, value: str) -> str | None:
    """trunc (load p) = a load of fewer bytes"""
    load = sole_load(at, value)
    return _low_bits(at, value, at.width, "G_LOAD") if load and at.width < load.bits else None
