"""An operation is what is left of an opcode without its encoding: `ADD_F32` of `V_ADD_F32_sdwa`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mirtool.ir import Instruction
from mirtool.semantics.state import State
from mirtool.semantics.value import Value


class Type(NamedTuple):
    """Spelt as a letter and a width, such as `u32`.

    `u` and `i` are unsigned and signed integers, `f` is a float, and `m` is a lane's bit of a scalar mask. `r` is a
    raw float: it takes the source modifiers, but the denormal mode does not touch it.
    """

    kind: str
    bits: int

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def is_float(self) -> bool:
        return self.kind in "fr"


MASK = Type("m", 1)


class Site(NamedTuple):
    """Where an operation runs."""

    state: State
    inst: Instruction
    clamp: bool


Compute = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    may_round: bool
    result: Type
    sources: tuple[Type, ...]
    compute: Compute  # of the site and the sources
    carry: Compute | None = None  # likewise: a second result, of one bit for each lane
    saturates: bool = False  # whether `compute` itself honours the clamp bit


OPERATIONS: dict[str, Operation] = {}


def define_at(
    names: str, signature: str, compute: Compute, carry: Compute | None = None, saturates: bool = False
) -> None:
    """`signature` reads like `u32 u32 -> u64`. Several names, apart by spaces, share the meaning."""
    *sources, result = (Type(word[0], int(word[1:])) for word in signature.split() if word != "->")
    may_round = result != MASK and any(type.kind == "f" for type in (result, *sources))
    operation = Operation(names.split()[0], may_round, result, tuple(sources), compute, carry, saturates)
    OPERATIONS.update(dict.fromkeys(names.split(), operation))


def define(names: str, signature: str, compute: Compute) -> None:
    """For a function of the sources alone."""
    define_at(names, signature, lambda _, *sources: compute(*sources))


def uniform(type: str, count: int) -> str:
    """The signature of `count` sources and a result of one type."""
    return f"{f'{type} ' * count}-> {type}"
