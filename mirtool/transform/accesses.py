"""The arithmetic of memory operands. Sizes, offsets and alignments are in bytes."""

from __future__ import annotations

from dataclasses import replace

from mirtool.ir import Function, MemoryOperand, Type

_TRUE_OF_PARTS = ("alias.scope", "noalias")  # a range or a type tag describes the whole value only


def size_of(function: Function, type: Type) -> int:
    return (function.bits(type) + 7) // 8


def alignment_at(alignment: int, offset: int) -> int:
    """Of the address `offset` bytes from one that has `alignment`."""
    return min(alignment, offset & -offset) if offset else alignment


def _base_alignment(function: Function, access: MemoryOperand) -> int:
    """What is not spelt is the size, rounded up to a power of two."""
    size = size_of(function, access.type) if access.type else 1
    return access.base_align or access.align or 1 << max(size - 1, 0).bit_length()


def alignment_of(function: Function, access: MemoryOperand) -> int:
    return alignment_at(_base_alignment(function, access), access.offset)


def part_of(function: Function, access: MemoryOperand, offset: int, type: Type) -> MemoryOperand:
    """An access of `type`, `offset` bytes after the start of `access`, spelt as LLVM prints it."""
    base = _base_alignment(function, access)
    if access.source is None:  # there is nothing to count an offset from
        base, offset = alignment_at(base, access.offset + offset), 0
    else:
        offset += access.offset
    align = alignment_at(base, offset)
    return replace(
        access,
        type=type,
        offset=offset,
        align=None if align == size_of(function, type) else align,
        base_align=None if base == align else base,
        metadata=tuple(entry for entry in access.metadata if entry[0] in _TRUE_OF_PARTS),
    )


def union_of(function: Function, accesses: list[MemoryOperand], type: Type) -> MemoryOperand:
    """One access in place of adjacent ones, given lowest first. It claims only what they all claim."""
    flags = tuple(flag for flag in accesses[0].flags if all(flag in access.flags for access in accesses))
    return replace(part_of(function, accesses[0], 0, type), flags=flags, metadata=())


def is_simple(access: MemoryOperand) -> bool:
    """Neither volatile nor atomic, so that it may be split, merged or narrowed."""
    return not access.is_ordered and not access.orderings
