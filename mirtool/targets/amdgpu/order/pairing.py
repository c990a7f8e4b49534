"""Which instruction of the changed function is which of the original, and what lies before it on each path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

from mirtool.checks.rules import Objection
from mirtool.ir import Block, Function, Instruction, Reg

from .instructions import is_access, is_barrier, operand_named

# Carries a step from one instruction to the next over all paths, until nothing changes.


Fact = TypeVar("Fact")


def at_blocks(
    function: Function, start: Fact, step: Callable[[Fact, Instruction], Fact], merge: Callable[[Fact, Fact], Fact]
) -> dict[Block, Fact]:
    """What holds at the top of each block that can be reached. Facts are immutable, and `merge` only grows."""
    places = {block: place for place, block in enumerate(function.blocks)}
    facts = {function.blocks[0]: start}
    work, queued = [0], {0}

    def reach(block: Block, fact: Fact) -> None:
        merged = merge(facts[block], fact) if block in facts else fact
        if block not in facts or merged != facts[block]:
            facts[block] = merged
            if places[block] not in queued:
                queued.add(places[block])
                heappush(work, places[block])

    while work:
        block = function.blocks[heappop(work)]
        queued.remove(places[block])
        fact = facts[block]
        for inst in block:
            fact = step(fact, inst)
            if inst.info.is_branch:
                for target in inst.targets:
                    reach(target, fact)
        for successor in block.successors:
            reach(successor, fact)
    return facts


def at_instructions(
    function: Function, start: Fact, step: Callable[[Fact, Instruction], Fact], merge: Callable[[Fact, Fact], Fact]
) -> Iterator[tuple[Instruction, Fact]]:
    """Each instruction that can be reached, with what holds just before it."""
    facts = at_blocks(function, start, step, merge)
    for block in function.blocks:
        if block in facts:
            fact = facts[block]
            for inst in block:
                yield inst, fact
                fact = step(fact, inst)


def latest_marks(function: Function, marks: Mapping[Instruction, int]) -> dict[Instruction, frozenset[int]]:
    """For each instruction, the numbers of the marked ones that can be the last to have run. -1 stands for none."""

    def step(fact: frozenset[int], inst: Instruction) -> frozenset[int]:
        return frozenset({marks[inst]}) if inst in marks else fact

    return dict(at_instructions(function, frozenset({-1}), step, frozenset.union))


# Which instruction of the changed function is which of the original.
#
# Instructions are paired by ever looser descriptions, from their whole text down to the memory that they name. Those
# that look alike are paired in their order. Values are compared elsewhere, so a partner need only play the same part.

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
        was = latest_marks(self.before, {mark: place for place, mark in enumerate(kept)})
        now = latest_marks(self.after, {self.changed[mark]: place for place, mark in enumerate(kept)})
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
