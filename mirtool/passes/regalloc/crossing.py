"""Which virtual registers carry a value from one block to another, and so need it in their stack slot."""

from __future__ import annotations

from collections.abc import Mapping

from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.ir import Block, Function
from mirtool.transform.edges import is_side_entry

from .steps import Schedule


class Crossings(LiveSets[str]):
    """Liveness out of SSA form. What a side exit needs counts as live throughout the block that it leaves."""

    def __init__(self, function: Function, schedules: Mapping[Block, Schedule]) -> None:
        self._side_exits: dict[Block, list[Block]] = {}
        ended: dict[Block | Edge, list[str]] = {}
        for block, schedule in schedules.items():
            ended[block] = [name for step in schedule.steps for name in step.outputs]
            for source in block.predecessors if is_side_entry(block) else ():
                self._side_exits.setdefault(source, []).append(block)
                ended[source, block] = []
        super().__init__(function, {block: schedule.first_uses for block, schedule in schedules.items()}, ended)

    def is_live_at_side_exit(self, name: str, block: Block) -> bool:
        return block in self._side_exits and any(self.is_live_in(name, target) for target in self._side_exits[block])
