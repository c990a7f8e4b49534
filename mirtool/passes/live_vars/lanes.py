"""Values that survive a write, because it ran with some of their lanes switched off.

Take a point, a later write and a still later read. Lanes that are active at the point can reach the read only if
`$exec` changes both before the write and after it.
"""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Block

from .flow import Flow, Step


@dataclass(slots=True)
class Lanes:
    """A cursor that moves up. Its sets are masks from `Flow.lane_mask`: in a loop they hold all that it writes."""

    live: int = 0  # read before the next write
    beyond_switch: int = 0  # read after `$exec` changes
    exposed: int = 0  # of those, the ones that no write under this mask comes before

    def step_back(self, step: Step, flow: Flow) -> None:
        kept = ~flow.lane_mask(step.ends)
        if step.switches_lanes:
            self.exposed = self.beyond_switch = self.beyond_switch | self.live
        else:
            self.exposed &= kept
        if step.begins:
            older = ~flow.lane_mask(step.begins)
            self.beyond_switch &= older
            self.exposed &= older
        self.live = self.live & kept | flow.lane_mask(step.reads)

    def absorb(self, other: Lanes) -> bool:
        """True if that added anything."""
        before = self.live, self.beyond_switch, self.exposed
        self.live |= other.live
        self.beyond_switch |= other.beyond_switch
        self.exposed |= other.exposed
        return before != (self.live, self.beyond_switch, self.exposed)


def lanes_at_end(block: Block, at_start: dict[Block, Lanes]) -> Lanes:
    lanes = Lanes()
    for successor in block.successors:
        lanes.absorb(at_start[successor])
    return lanes


def lanes_at_starts(flow: Flow) -> dict[Block, Lanes]:
    at_start = {block: Lanes() for block in flow.function.blocks}
    pending = set(at_start) if flow.per_lane else set()
    order = dict.fromkeys([*flow.function.analysis(BlockOrder).postorder, *reversed(flow.function.blocks)])
    while pending:
        for block in order:
            if block in pending:
                pending.remove(block)
                lanes = lanes_at_end(block, at_start)
                for step in reversed(flow.steps[block]):
                    lanes.step_back(step, flow)
                if at_start[block].absorb(lanes):
                    pending.update(block.predecessors)
    return at_start
