"""Lets a demand skip the blocks that cannot affect it, so that a long life costs no more than a short one."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping

from mirtool.analysis.control_flow import BlockOrder, Dominators
from mirtool.ir import Block, Function

from .demands import Demand


class Shortcuts:
    """Blocks are known by their positions in reverse post-order.

    Going backwards from a block, a path meets no earlier position than a dominator's until it gets there. It can pass a
    later position only over a back edge.
    """

    def __init__(self, function: Function, written: Mapping[Block, tuple[set[Hashable], set[Hashable]]]) -> None:
        order, parents = function.analysis(BlockOrder), function.analysis(Dominators).parent
        self._blocks, self._position = order.blocks, order.position
        self._writers: tuple[dict[Hashable, list[int]], ...] = defaultdict(list), defaultdict(list)
        for position, block in enumerate(order.blocks):
            for writers, stores in zip(self._writers, written[block], strict=True):
                for store in stores:
                    writers[store].append(position)
        self._parent = [order.position[parents.get(block, block)] for block in order.blocks]
        self._jump = _jump_pointers(self._parent)
        self._last_source = [
            max((order.position.get(source, -1) for source in block.predecessors), default=-1) for block in order.blocks
        ]
        self._loop_start = _loop_starts(self._last_source)

    def furthest(self, block: Block, demand: Demand) -> Block:
        """A dominator from whose start to that of `block` no path writes the demand's stores; at worst `block`."""
        here = self._position[block]
        first, stop = 0, len(self._blocks)  # no block in this range writes them
        for writers in self._writers[0].get(demand.old, []), self._writers[1].get(demand.new, []):
            index = bisect_left(writers, here)
            if index:
                first = max(first, writers[index - 1] + 1)
            if index < len(writers):
                stop = min(stop, writers[index])
        while self._loop_start[stop] > here:  # a later loop lies around the next writer
            stop = self._loop_start[stop]
        first = max(first, self._loop_start[stop])
        if self._last_source[here] >= stop:
            return block
        while here and self._parent[here] >= first:
            here = self._jump[here] if self._jump[here] >= first else self._parent[here]
        return self._blocks[here]


def _loop_starts(last_sources: list[int]) -> list[int]:
    """For each position, and for the end: the last earlier one that an edge from there or later leads to, or else 0."""
    starts = [0]
    open_loops = [(0, len(last_sources))]  # each with the position of its last back edge
    for position, last_source in enumerate(last_sources):
        open_loops.append((position, last_source))
        while open_loops[-1][1] <= position:
            open_loops.pop()
        starts.append(open_loops[-1][0])
    return starts


def _jump_pointers(parents: list[int]) -> list[int]:
    """For each node an ancestor, spaced as skew-binary numbers are, so that a climb takes logarithmic time."""
    depths, jumps = [0], [0]
    for parent in parents[1:]:
        far = jumps[parent]
        is_pair = depths[parent] - depths[far] == depths[far] - depths[jumps[far]]
        jumps.append(jumps[far] if is_pair else parent)
        depths.append(depths[parent] + 1)
    return jumps
