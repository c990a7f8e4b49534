"""Backward liveness of named values, at a cost that follows the length of their lives.

One bit set over all names would give each block a set as wide as the function is long. So the names are solved in
groups of neighbours, and a group has a set only in the blocks where one of its names is live.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from heapq import heapify, heappop, heappush

from mirtool.ir import Block, Function

from .order import BlockOrder

_GROUP_SIZE = 512

Edge = tuple[Block, Block]


class Group:
    """Bit sets over some of the values."""

    def __init__(self) -> None:
        self.live_in: dict[Block, int] = defaultdict(int)
        self.live_out: dict[Block, int] = defaultdict(int)
        self.ended: dict[Block | Edge, int] = defaultdict(int)


class LiveSets:
    """`exposed` has the names that each block reads before it writes them, and `ended` those that it overwrites.

    An edge that leaves from a block's middle has an entry of its own in `ended`, which counts instead of the block's.
    """

    def __init__(
        self, function: Function, exposed: Mapping[Block, Iterable[str]], ended: Mapping[Block | Edge, Iterable[str]]
    ) -> None:
        self._places: dict[str, tuple[Group, int]] = {}
        groups: list[Group] = []
        for block, names in exposed.items():
            for name in names:
                if name not in self._places:
                    index = len(self._places) % _GROUP_SIZE
                    if index == 0:
                        groups.append(Group())
                    self._places[name] = groups[-1], 1 << index
                group, bit = self._places[name]
                group.live_in[block] |= bit
        for where, names in ended.items():
            for group, bit in filter(None, map(self._places.get, names)):
                group.ended[where] |= bit
        propagate(function, groups, {where for where in ended if isinstance(where, tuple)})

    def is_live_in(self, name: str, block: Block) -> bool:
        place = self._places.get(name)
        return place is not None and bool(place[0].live_in.get(block, 0) & place[1])

    def is_live_out(self, name: str, block: Block) -> bool:
        """Whether the name is live into some successor."""
        place = self._places.get(name)
        return place is not None and bool(place[0].live_out.get(block, 0) & place[1])


def propagate(function: Function, groups: Iterable[Group], early_exits: Collection[Edge] = ()) -> None:
    """Carries each group's `live_in` up to where the values are ended.

    It works in post-order sweeps. What goes round a back edge waits for the next, so nested loops share one.
    """
    blocks = list(dict.fromkeys([*function.analysis(BlockOrder).postorder, *function.blocks]))
    ranks = {block: rank for rank, block in enumerate(blocks)}
    for group in groups:
        live_in, waiting = group.live_in, set(group.live_in)
        work = [(0, ranks[block]) for block in waiting]
        heapify(work)
        while work:
            sweep, rank = heappop(work)
            block = blocks[rank]
            waiting.remove(block)
            live = live_in[block]
            for source in block.predecessors:
                group.live_out[source] |= live
                where = (source, block) if (source, block) in early_exits else source
                if added := live & ~group.ended.get(where, 0) & ~live_in.get(source, 0):
                    live_in[source] |= added
                    if source not in waiting:
                        waiting.add(source)
                        heappush(work, (sweep + (ranks[source] <= rank), ranks[source]))
