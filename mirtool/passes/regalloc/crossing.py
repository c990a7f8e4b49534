"""Which virtual registers carry a value from one block to another, and so need it in their stack slot."""

from __future__ import annotations

from collections.abc import Mapping

from mirtool.analysis.order import BlockOrder
from mirtool.ir import Block, Function

from .steps import Schedule


def is_side_entry(block: Block) -> bool:
    """Whether control comes here from the middle of a predecessor."""
    return block.is_landing_pad or "inlineasm-br-indirect-target" in block.attributes


class Crossings:
    """Liveness out of SSA form. What a side exit needs counts as live throughout the block that it leaves."""

    def __init__(self, function: Function, schedules: Mapping[Block, Schedule]) -> None:
        self._index: dict[str, int] = {}
        self._live_in: dict[Block, int] = {}
        written: dict[Block, set[str]] = {}
        for block, schedule in schedules.items():
            written[block], exposed = set(), 0
            for step in schedule.steps:
                for name in step.inputs:
                    if name not in written[block]:
                        exposed |= 1 << self._index.setdefault(name, len(self._index))
                written[block].update(step.outputs)
            self._live_in[block] = exposed
        kept = {block: ~sum(map(self._bit, names)) for block, names in written.items()}
        self._live_out = dict.fromkeys(schedules, 0)
        self._live_aside = dict.fromkeys(schedules, 0)
        self._propagate(function, kept)

    def is_live_in(self, name: str, block: Block) -> bool:
        return bool(self._live_in[block] & self._bit(name))

    def is_live_out(self, name: str, block: Block) -> bool:
        return bool(self._live_out[block] & self._bit(name))

    def is_live_at_side_exit(self, name: str, block: Block) -> bool:
        return bool(self._live_aside[block] & self._bit(name))

    def _bit(self, name: str) -> int:
        return 1 << self._index[name] if name in self._index else 0

    def _propagate(self, function: Function, kept: dict[Block, int]) -> None:
        order = function.analysis(BlockOrder)
        blocks = order.postorder + [block for block in function.blocks if not order.is_reachable(block)]
        side_entries = set(filter(is_side_entry, blocks))
        changed = True
        while changed:
            changed = False
            for block in blocks:
                for successor in block.successors:
                    self._live_out[block] |= self._live_in[successor]
                    if successor in side_entries:
                        self._live_aside[block] |= self._live_in[successor]
                live = self._live_in[block] | self._live_out[block] & kept[block] | self._live_aside[block]
                if live != self._live_in[block]:
                    self._live_in[block], changed = live, True
