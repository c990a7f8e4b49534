"""Which instruction of the changed function is which of the original.

Instructions are paired by ever looser descriptions, from their whole text down to the memory that they name. Those that
look alike are paired in their order. Values are compared elsewhere, so a partner need only play the same part.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from mirtool.checks.rules import Objection
from mirtool.ir import Function, Instruction, Reg

from .flow import latest
from .instructions import is_access, is_barrier, operand_named

Describe = Callable[[Instruction], Hashable | None]


def at(inst: Instruction) -> str:
    return f"{inst.opcode} on line {inst.line}" if inst.line else inst.opcode


def spelling(inst: Instruction) -> Hashable:
    """Without the flags of its registers and its cache policy."""
    policy = inst.info.index.get("cpol") if operand_named(inst, "cpol") is not None else None
    operands = (each[:3] if type(each) is Reg else each for place, each in enumerate(inst.operands) if place != policy)
    return inst.opcode, tuple(operands), _memory(inst)


def _memory(inst: Instruction) -> Hashable:
    return tuple((each.loads, each.stores, each.source, each.offset, each.address_space) for each in inst.memory)


def _opcode(inst: Instruction) -> Hashable:
    return inst.opcode, _memory(inst)


def _part(inst: Instruction) -> Hashable | None:
    if is_access(inst):
        return _memory(inst) or None
    if inst.info.is_call or inst.info.is_return or is_barrier(inst):
        return inst.info.is_call, inst.info.is_return
    return None


def _edges(function: Function) -> dict[int, set[int]]:
    return {block.number: {each.number for each in block.successors} for block in function.blocks}


class Pairing:
    """Nothing is paired until somebody asks."""

    def __init__(self, before: Function, after: Function) -> None:
        self.before, self.after = before, after

    @cached_property
    def original(self) -> dict[Instruction, Instruction]:
        """From the instructions of `after` to those of `before`."""
        found: dict[Instruction, Instruction] = {}
        old, new = list(self.before.instructions()), list(self.after.instructions())
        spelt = {inst: spelling(inst) for inst in (*old, *new)}

        def pair(describe: Describe, only_equal_counts: bool = True) -> None:
            groups: dict[Hashable, tuple[list[Instruction], list[Instruction]]] = defaultdict(lambda: ([], []))
            taken = set(found.values())
            for side, instructions in enumerate((old, new)):
                for inst in instructions:
                    if inst not in taken and inst not in found and (key := describe(inst)) is not None:
                        groups[key][side].append(inst)
            for earlier, later in groups.values():
                if len(earlier) == len(later) or not only_equal_counts:
                    found.update(zip(later, earlier, strict=False))

        if _edges(self.before) == _edges(self.after):
            pair(lambda inst: (inst.block.number, spelt[inst]))
        pair(spelt.get)
        # Where some of a kind were added or removed, the nearest paired instruction above tells them apart.
        for describe in (spelt.get, _opcode):
            above = _paired_above(old, {inst: inst for inst in found.values()}) | _paired_above(new, found)
            pair(lambda inst: (above[inst], describe(inst)), only_equal_counts=False)  # noqa: B023 - used at once
        pair(spelt.get, only_equal_counts=False)
        pair(_opcode, only_equal_counts=False)
        pair(_part, only_equal_counts=False)
        return found

    @cached_property
    def changed(self) -> dict[Instruction, Instruction]:
        """From the instructions of `before` to those of `after`."""
        return {old: new for new, old in self.original.items()}

    def crossings(self, marks: Sequence[Instruction], matters: Callable[[Instruction], bool]) -> Iterator[Crossing]:
        """The instructions that matter and that no longer follow the same ones of the original's `marks`."""
        kept = [mark for mark in marks if mark in self.changed]
        if not kept:
            return
        was = latest(self.before, {mark: place for place, mark in enumerate(kept)})
        now = latest(self.after, {self.changed[mark]: place for place, mark in enumerate(kept)})
        for inst, latest in now.items():
            if not matters(inst):
                continue
            if inst not in self.original:
                yield Crossing(inst, self.changed[kept[max(latest)]], is_new=True)
            elif difference := latest ^ was.get(self.original[inst], latest):
                yield Crossing(inst, self.changed[kept[max(difference)]], is_new=False)


class Crossing(NamedTuple):
    inst: Instruction
    mark: Instruction
    is_new: bool  # it has no partner, so its place cannot be compared

    def objection(self) -> Objection:
        if self.is_new:
            return Objection(
                f"{at(self.inst)} is new, and may be on the wrong side of {at(self.mark)}", self.inst, False
            )
        return Objection(f"{at(self.inst)} and {at(self.mark)} have changed places", self.inst, False)


def _paired_above(
    instructions: list[Instruction], identity: dict[Instruction, Instruction]
) -> dict[Instruction, Instruction | None]:
    above: dict[Instruction, Instruction | None] = {}
    last = None
    for inst in instructions:
        above[inst] = last
        last = identity.get(inst, last)
    return above
