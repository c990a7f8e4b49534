"""How one scalar instruction makes a constant with no literal, or a 64-bit constant with one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from mirtool.machine import Machine

from ..legality import INLINE_INTEGERS, OperandType, is_inline, signed
from .site import WORD, reversed_bits

# ±0.5, ±1, ±2 and ±4, which an integer operand takes as their bits
_INLINE_FLOATS = tuple(sign << 31 | exponent << 23 for sign in (0, 1) for exponent in range(126, 130))
_INLINE = (*(value & WORD for value in INLINE_INTEGERS), *_INLINE_FLOATS)
_INLINE_SET = frozenset(_INLINE)


class Recipe(NamedTuple):
    opcode: str
    sources: tuple[int | str, ...]
    sets_scc: bool = False
    size: int = 4


def _field(value: int) -> tuple[int, int] | None:
    """The width and the offset of a value's only run of ones."""
    offset = (value & -value).bit_length() - 1
    return (value.bit_length() - offset, offset) if value and not (value + (1 << offset)) & value else None


@cache
def _from_two_inline() -> dict[int, Recipe]:
    found = {}
    for first in _INLINE:
        for count in range(1, 32):
            found[first << count & WORD] = Recipe("S_LSHL_B32", (first, count), True)
            found[first >> count] = Recipe("S_LSHR_B32", (first, count), True)
        for second in _INLINE_FLOATS:
            found[first + second & WORD] = Recipe("S_ADD_I32", (first, second), True)
            found[second - first & WORD] = Recipe("S_SUB_I32", (second, first), True)
    # Last, since a product leaves $scc alone.
    return found | {a * b & WORD: Recipe("S_MUL_I32", (a, b)) for a in _INLINE_FLOATS for b in _INLINE}


def word_recipe(value: int) -> Recipe:
    """The shortest, and one that leaves `$scc` alone if there is a choice."""
    if value in _INLINE_SET:
        return Recipe("S_MOV_B32", (value,))
    if signed(value, 16) == signed(value, 32):
        return Recipe("S_MOVK_I32", (signed(value, 16),))
    if reversed_bits(value) in _INLINE_SET:
        return Recipe("S_BREV_B32", (reversed_bits(value),))
    if field := _field(value):
        return Recipe("S_BFM_B32", field)
    return _from_two_inline().get(value) or Recipe("S_MOV_B32", (value,), size=8)


def pair_recipe(machine: Machine, value: int) -> Recipe | None:
    """Only literals below 2^31 count, or those whose extension is shifted out: GPUs extend the others differently."""
    low, high = value & WORD, value >> 32
    mirrored = reversed_bits(low) << 32 | reversed_bits(high)
    if is_inline(machine, signed(value, 64), OperandType("int", 64)):
        return Recipe("S_MOV_B64", (value,))
    if signed(mirrored, 64) in INLINE_INTEGERS:
        return Recipe("S_BREV_B64", (mirrored,))
    if field := _field(value):
        return Recipe("S_BFM_B64", field)
    if value < 1 << 31:
        return Recipe("S_MOV_B64", (value,), size=8)
    if mirrored < 1 << 31:
        return Recipe("S_BREV_B64", (mirrored,), size=8)
    shift = (value & -value).bit_length() - 1
    return Recipe("S_LSHL_B64", (value >> shift, shift), True, 8) if value >> shift < 1 << 31 else None


_DERIVATIONS: dict[str, Callable[[int, int], int]] = {
    "S_ADD_I32": lambda wanted, held: wanted - held & WORD,
    "S_SUB_I32": lambda wanted, held: held - wanted & WORD,
    "S_XOR_B32": lambda wanted, held: wanted ^ held,
}


def derivations(value: int, register: str, held: int) -> Iterator[Recipe]:
    """The 4-byte ways to a value from a scalar register that holds another."""
    if value == held:
        yield Recipe("S_MOV_B32", (register,))
    for opcode, other_source in _DERIVATIONS.items():
        if (other := other_source(value, held)) in _INLINE_SET:
            yield Recipe(opcode, (register, other), True)
