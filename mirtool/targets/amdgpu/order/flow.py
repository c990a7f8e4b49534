"""Carries a step from one instruction to the next over all paths, until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from heapq import heappop, heappush
from typing import TypeVar

from mirtool.ir import Block, Function, Instruction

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


def latest(function: Function, marks: Mapping[Instruction, int]) -> dict[Instruction, frozenset[int]]:
    """For each instruction, the numbers of the marked ones that can be the last to have run. -1 stands for none."""

    def step(fact: frozenset[int], inst: Instruction) -> frozenset[int]:
        return frozenset({marks[inst]}) if inst in marks else fact

    return dict(at_instructions(function, frozenset({-1}), step, frozenset.union))
