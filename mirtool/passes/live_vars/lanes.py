"""Values that survive a write, because it ran with some of their lanes switched off.

Take a point, a later write and a still later read. Lanes that are active at the point can reach the read only if
`$exec` changes both before the write and after it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from mirtool.ir import Block

from .flow import Flow, Step
from .roles import Key


@dataclass
class Lanes:
    """A cursor that moves up. It follows only `Flow.per_lane`."""

    live: set[Key] = field(default_factory=set)  # read before the next write
    beyond_switch: set[Key] = field(default_factory=set)  # read after `$exec` changes
    exposed: set[Key] = field(default_factory=set)  # of those, the ones that no write under this mask comes before

    def step_back(self, step: Step, flow: Flow) -> None:
        if step.switches_lanes:
            self.beyond_switch |= self.live
            self.exposed = set(self.beyond_switch)
        else:
            self.exposed -= step.ends
        self.beyond_switch -= step.begins
        self.exposed -= step.begins
        self.live -= step.ends
        self.live |= step.reads & flow.per_lane

    def absorb(self, other: Lanes) -> bool:
        """True if that added anything."""
        grows = False
        for mine, theirs in (
            (self.live, other.live),
            (self.beyond_switch, other.beyond_switch),
            (self.exposed, other.exposed),
        ):
            grows |= not theirs <= mine
            mine |= theirs
        return grows


def lanes_at_end(block: Block, at_start: dict[Block, Lanes]) -> Lanes:
    lanes = Lanes()
    for successor in block.successors:
        lanes.absorb(at_start[successor])
    return lanes


def lanes_at_starts(flow: Flow) -> dict[Block, Lanes]:
    at_start = {block: Lanes() for block in flow.function.blocks}
    pending = set(at_start) if flow.per_lane else set()
    while pending:
        for block in reversed(flow.function.blocks):
            if block in pending:
                pending.remove(block)
                lanes = lanes_at_end(block, at_start)
                for step in reversed(flow.steps[block]):
                    lanes.step_back(step, flow)
                if at_start[block].absorb(lanes):
                    pending.update(block.predecessors)
    return at_start
