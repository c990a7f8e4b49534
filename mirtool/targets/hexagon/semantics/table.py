"""The table of Hexagon's meanings. Most are formulas, which map the values of the sources to that of the result."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.generic.integers import clamped
from mirtool.semantics.registry import Meaning, Semantics
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .operands import first_source, guard, operand_bits, read, require_sequential, write

OVERFLOW = "$usr_ovf"

Operation = Callable[[Value, Value], Value]
OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(("add", "acc"), operator.add),
    **dict.fromkeys(("sub", "nac"), operator.sub),
    **dict.fromkeys(("xor", "xacc"), operator.xor),
    "and": operator.and_,
    "or": operator.or_,
    "andn": lambda left, right: left & ~right,
    "orn": lambda left, right: left | ~right,
}
"""By the words that opcode names use for them."""


class _PacketSemantics(Semantics):
    """Every meaning first checks the packet that it is in."""

    def find(self, info: Opcode) -> Meaning | None:
        meaning = super().find(info)
        return None if meaning is None else partial(_run_checked, meaning)


def _run_checked(meaning: Meaning, state: State, inst: Instruction) -> None:
    if inst.in_bundle:
        require_sequential(state, inst)
    meaning(state, inst)


SEMANTICS: Semantics = _PacketSemantics(data_layout="i64:64")


class Saturated(NamedTuple):
    """A result that also sets the sticky overflow bit."""

    value: Value
    overflowed: Value


def saturate(exact: Value, bits: int, result_bits: int, is_signed: bool = True) -> Saturated:
    """Clamps a signed value to the range of `bits` bits."""
    limited = clamped(exact, bits, is_signed)
    return Saturated(limited.trunc(bits).extend(result_bits, is_signed), limited.ne(exact))


Compute = Callable[..., Value | Saturated]


@dataclass(frozen=True)
class Formula:
    """The meaning of an instruction with one result.

    `compute` gets the sources as values, but the last `positions` of them, which count bits, as Python integers.
    """

    compute: Compute
    positions: int = 0
    sense: str | None = None  # of a predicated form

    def __call__(self, state: State, inst: Instruction) -> None:
        condition = guard(state, inst, self.sense)
        end = len(inst.info.operands)
        values = [read(state, inst, index) for index in range(first_source(inst, condition), end - self.positions)]
        result = self.compute(*values, *(bit_position(inst, index) for index in range(end - self.positions, end)))
        if isinstance(result, Saturated):
            state.write(OVERFLOW, state.read(OVERFLOW, 1) | result.overflowed)
            result = result.value
        write(state, inst, 0, result, condition)


def bit_position(inst: Instruction, index: int) -> int:
    """An immediate that counts bits. The encoding has no room for the width of the widest operand, or more."""
    number = immediate(inst, index)
    if not 0 <= number < max(operand_bits(inst, other) for other in range(len(inst.info.operands))):
        raise UnsupportedError(f"operand {index} is out of range")
    return number


def define(names: str, compute: Compute, positions: int = 0) -> None:
    SEMANTICS.opcode(*names.split())(Formula(compute, positions))
