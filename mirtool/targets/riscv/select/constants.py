"""A 64-bit number in few instructions, each of which reads only the result of the one before.

The search runs backwards. For a number, `_last_steps` lists the instructions that could have made it, each with the
number that it would have read. Chains of one, two, three steps and so on are tried until one starts from nothing.
A number that needs more than `_DEEPEST` loses its low bits to an addition or a shift, and the rest is searched again.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mirtool.ir import Imm
from mirtool.semantics.value import ones, signed
from mirtool.transform.powers_of_two import trailing_zeros

if TYPE_CHECKING:
    from mirtool.machine import Machine
    from mirtool.transform.emitter import Emitter

_DEEPEST = 4
_ALL = ones(64)
_MULTIPLIERS = {3: "SH1ADD", 5: "SH2ADD", 9: "SH3ADD"}


class Step(NamedTuple):
    """The first of a chain reads `$x0`, if anything. One with no immediate reads its source twice."""

    opcode: str
    immediate: int | None = None


class _Extensions(NamedTuple):
    zba: bool
    zbb: bool
    zbs: bool


def steps_for(value: int, machine: Machine) -> tuple[Step, ...]:
    """The number may be signed or not. Zero takes a step too."""
    return _chain(_wrapped(value), _Extensions(*map(machine.has, _Extensions._fields)))


def build_constant(at: Emitter, value: int) -> str:
    """A new `gpr` that holds the number."""
    result = "$x0"
    for opcode, immediate in steps_for(value, at.function.machine):
        second = result if immediate is None else Imm(immediate)
        result = at.emit(opcode, *(() if opcode == "LUI" else (result,)), second, type="gpr")
    return result


def _wrapped(value: int, bits: int = 64) -> int:
    return signed(value & ones(bits), bits)


@lru_cache(maxsize=4096)
def _chain(value: int, has: _Extensions) -> tuple[Step, ...]:
    for length in range(1, _DEEPEST + 1):
        if found := _within(value, length, has):
            return found
    if low := _wrapped(value, 12):
        return (*_chain(_wrapped(value - low), has), Step("ADDI", low))
    zeros = trailing_zeros(value)
    return (*_chain(value >> zeros, has), Step("SLLI", zeros))


def _within(value: int, length: int, has: _Extensions) -> tuple[Step, ...] | None:
    if -2048 <= value < 2048:
        return (Step("ADDI", value),)
    if -(1 << 31) <= value < 1 << 31 and not value & 0xFFF:
        return (Step("LUI", value >> 12 & ones(20)),)
    if has.zbs and (value & _ALL).bit_count() == 1:
        return (Step("BSETI", trailing_zeros(value)),)
    if length > 1:
        for source, step in _last_steps(value, has):
            if found := _within(_wrapped(source), length - 1, has):
                return (*found, step)
    return None


def _last_steps(value: int, has: _Extensions) -> Iterator[tuple[int, Step]]:
    """Where a step drops bits of its source, they are filled so as to give runs. Those that compress come first."""
    pattern, low = value & _ALL, _wrapped(value, 12)
    zeros, spare = trailing_zeros(pattern), 64 - pattern.bit_length()
    shifts = [shift for shift in (zeros, zeros - 12) if shift > 0]  # the second leaves the zeros of a `LUI`
    for shift in shifts:
        yield value >> shift, Step("SLLI", shift)
    if low and value == _wrapped(value, 32):
        yield _wrapped(value - low, 32), Step("ADDIW", low)
    elif low:
        yield value - low, Step("ADDI", low)
    if spare:
        yield pattern << spare | ones(spare), Step("SRLI", spare)
        yield pattern << spare, Step("SRLI", spare)
    if low < 0:
        yield value ^ low, Step("XORI", low)
    if value < 0:
        yield ~value, Step("XORI", -1)
    if has.zba:
        for shift in (*shifts, 0):
            if (pattern >> shift).bit_length() == 32:
                yield _wrapped(pattern >> shift, 32), Step("SLLI_UW", shift)
        for factor, opcode in _MULTIPLIERS.items():
            if value % factor == 0:
                yield value // factor, Step(opcode)
    if has.zbb:
        yield from _rotations(pattern)
    if has.zbs:
        # The highest bit that keeps the number from being a word, of either sign.
        for opcode, wrong in (("BSETI", pattern), ("BCLRI", pattern ^ _ALL)):
            if (place := wrong.bit_length() - 1) >= 31:
                yield pattern ^ 1 << place, Step(opcode, place)


def _rotations(pattern: int) -> Iterator[tuple[int, Step]]:
    """The one that brings a run of over 32 ones to the top, which leaves a word. Shifts do as well for zeros."""
    run = max(f"{pattern:064b}{pattern:064b}".split("0"), key=len)
    if len(run) > 32 and (amount := f"{pattern:064b}{pattern:064b}".index(run)):
        for turn in (amount, (amount + 12) % 64):
            yield pattern << turn | pattern >> 64 - turn, Step("RORI", turn)
