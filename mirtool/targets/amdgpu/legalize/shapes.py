"""The types that AMDGPU's registers hold, and the clauses that lead other types there."""

from __future__ import annotations

from mirtool.ir import Pointer, Scalar, Type, Vector, element_of
from mirtool.machine import Machine
from mirtool.transform.policy import S16, S32, Action, Clause, Query, Step, fit, legal, only, scalarize, split

V2S16, V4S16, V2S32 = Vector(2, S16), Vector(4, S16), Vector(2, S32)
REGISTER_BITS = (*range(32, 385, 32), 512, 1024)


def is_register(query: Query, index: int = 0) -> bool:
    """Whether the type fills a register or a tuple, with no element that is smaller than half a register."""
    type, width = query.types[index], query.width(index)
    if isinstance(type, Vector) and (type.scalable or width not in (16, 32, 64, 128, 256)):
        return False
    return query.bits(index) in REGISTER_BITS


def is_plain_pointer(query: Query, index: int = 0) -> bool:
    """Not a buffer's, which is wider."""
    return isinstance(query.types[index], Pointer) and query.width(index) <= 64


def words(bits: int) -> Type:
    """The type in which whole registers are moved."""
    return Scalar(bits) if bits <= 32 else Vector(bits // 32, S32)


def has_halves(machine: Machine) -> bool:
    return machine.has("16-bit-insts")


def in_pairs(index: int = 0) -> Clause:
    """Cuts a vector of 16-bit elements into packed pairs."""
    return lambda query: split(2, index)(query) if element_of(query.types[index]) == S16 else None


def packed(machine: Machine, *forms: Type | tuple[Type, ...]) -> list[Clause]:
    """For an operation that has a packed 16-bit form from gfx9 on. Any other vector goes element by element."""
    return [legal(*forms or [V2S16]), in_pairs(), scalarize()] if machine.has("vop3p") else [scalarize()]


def arithmetic(machine: Machine, *wider: int) -> list[Clause]:
    """For an operation on 32 bits, on 16 bits where the GPU has that, and on the `wider` widths."""
    widths = (*[16] * has_halves(machine), 32, *wider)
    return [legal(*map(Scalar, widths)), *packed(machine), fit(*widths)]


def convert(action: Action, type: Type, index: int = 0) -> Clause:
    return lambda query: Step(action, index, type)


def resize(bits: int, index: int) -> Clause:
    """Takes a scalar that is only an amount or a count to `bits` in one step."""

    def clause(query: Query) -> Step | None:
        type = query.types[index]
        if not isinstance(type, Scalar) or type.bits == bits:
            return None
        return Step(Action.WIDEN if type.bits < bits else Action.NARROW, index, Scalar(bits))

    return clause


def widen_half(index: int = 0) -> Clause:
    """For floats, of which no other width can be widened."""
    widen = convert(Action.WIDEN, S32, index)
    return only(widen, S16) if index == 0 else lambda query: widen(query) if query.types[index] == S16 else None
