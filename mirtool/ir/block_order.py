"""The layout of a function's blocks."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .block import Block

_GAP = 1 << 48


class BlockOrder:
    """A list that finds a block's position by bisection: each block has a rank, and ranks rise along the list."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._ranks: dict[Block, int] = {}

    def position(self, block: Block) -> int:
        return bisect_left(self.blocks, self._ranks[block], key=self._ranks.__getitem__)

    def insert(self, position: int, block: Block) -> None:
        """Spread out as many of the following blocks as it takes to leave room, which is few on average."""
        blocks, ranks = self.blocks, self._ranks
        blocks.insert(position, block)
        below = ranks[blocks[position - 1]] if position else 0
        end = position + 1
        while end < len(blocks) and ranks[blocks[end]] - below <= (end - position + 1) ** 2:
            end += 1
        step = (ranks[blocks[end]] - below) // (end - position + 1) if end < len(blocks) else _GAP
        for count, moved in enumerate(blocks[position:end], 1):
            ranks[moved] = below + count * step

    def remove(self, block: Block) -> int:
        """Returns the position that it had."""
        position = self.position(block)
        del self.blocks[position], self._ranks[block]
        return position
