"""What a target tells the scheduler: which instructions may move, and what each order of them will cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mirtool.ir import Block, Function, Instruction
from mirtool.machine import Machine

# Immutable. It starts with the instructions so far, those that llc will add among them; the cycles so far; and the
# share of an instruction that is paid for and may yet be of use. The rest is the target's.
State = tuple[Any, ...]
COUNT, CYCLES, CREDIT = range(3)


class _Masks(dict[str, int]):
    """Each physical register's units as bits. Units are numbered as they are met, which keeps the masks short."""

    def __init__(self, machine: Machine) -> None:
        self._table = machine.registers
        self._bits: dict[int, int] = {}

    def __missing__(self, name: str) -> int:
        units = () if name == "$noreg" or self._table.is_constant(name) else self._table.units(name)
        mask = self[name] = sum(self._bits.setdefault(unit, 1 << len(self._bits)) for unit in units)
        return mask


_MASKS: dict[Machine, _Masks] = {}


def register_masks(machine: Machine) -> dict[str, int]:
    if machine not in _MASKS:
        _MASKS[machine] = _Masks(machine)
    return _MASKS[machine]


class Op:
    """An instruction as a model sees it."""

    __slots__ = (
        "all_reads",
        "all_writes",
        "awaited",
        "in_flight",
        "inst",
        "latency",
        "may_move",
        "reads",
        "touched",
        "writes",
    )

    inst: Instruction
    may_move: bool  # nothing passes one that may not
    touched: int  # the mask of every register that it names
    all_reads: int
    all_writes: int
    reads: int  # of those whose readers stall for `latency` cycles after a write
    writes: int
    latency: int
    in_flight: int  # the registers of the loads that may not have ended before it
    awaited: int  # the registers of the loads that end with a wait before it


class Model:
    """Of one function. An order's cost is the state after `step` has seen its instructions."""

    def ops(self, block: Block) -> Sequence[Op]:
        """For every instruction but the debug ones."""
        raise NotImplementedError

    def start(self, before: Sequence[State]) -> State:
        """At the top of a block, from the ends of its predecessors that are known. The likeliest comes last."""
        raise NotImplementedError

    def step(self, state: State, op: Any) -> State:
        raise NotImplementedError

    def may_gain(self, ops: Sequence[Any], added: int) -> bool:
        """Whether to search, given how many instructions llc adds to this order."""
        return added > 0

    def renamed(self, ops: list[Any], old: Sequence[Any], is_better: Callable[[list[Any]], bool]) -> list[Any]:
        """Gives a region other registers, with each change that `is_better` accepts. `old` is the region as it came."""
        return ops


class Scheduling:
    """The type of a target's part `schedule`."""

    def model(self, function: Function) -> Model | None:
        """None if no order of this function is known to be better than another."""
        raise NotImplementedError
