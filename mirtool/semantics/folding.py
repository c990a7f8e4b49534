"""Constant folding: runs one instruction on the constants that are known, by the same semantics as everything else."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from mirtool.ir import Instruction

from .concrete import Concrete
from .registry import execute
from .state import State, UnsupportedError
from .value import Value

Lookup = Callable[[str], int | None]


def evaluate(inst: Instruction, known: Lookup) -> dict[str, int] | None:
    """The unsigned value of each register that `inst` writes, in the active lanes, given what `known` says of whole
    registers. None unless all of it is certain: no unknown input, poison, undefined behaviour, memory or effect.
    """
    state = _Folder(inst, known)
    try:
        execute(state, inst)
    except UnsupportedError:
        return None
    if any(value.poison for value in state.written.values()):
        return None
    return {name: value.lanes[0] for name, value in state.written.items()}


class _Folder(State):
    def __init__(self, inst: Instruction, known: Lookup) -> None:
        super().__init__(inst.block.function)
        self._known = known
        self.written: dict[str, Concrete] = {}

    def constant(self, value: int, bits: int) -> Value:
        return Concrete.of(value, bits)

    def arbitrary(self, bits: int) -> Value:
        """As poison, it spoils just the results that depend on it."""
        return Concrete.of(0, bits).poison_if(Concrete.of(1, 1))

    def get(self, name: str, bits: int) -> Value:
        value = self._known(name)
        if value is None:
            raise UnsupportedError(f"{name} is not a constant")
        return Concrete.of(value, bits)

    def put(self, name: str, value: Value) -> None:
        self.written[name] = cast(Concrete, value)

    def active(self) -> Value:
        return Concrete.of(1, 1)

    def merge_active(self, name: str, value: Value) -> Value:
        return value

    def undefined_if(self, condition: Value, reason: str) -> None:
        if cast(Concrete, condition).numbers() != [0]:
            raise UnsupportedError(reason)
