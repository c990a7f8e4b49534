"""Liveness as flags and live-ins define it: by unit for physical registers, and whole for virtual ones.

Unlike the analyses that other passes use, it trusts no flag and no live-in, and takes any number of definitions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import chain

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.ir import Block, Function, Instruction, Reg, RegisterMask

from .roles import Key, Keys, Roles

ByBlock = dict[Block, set[Key]]
_NOTHING: Keys = frozenset()


@dataclass(slots=True)
class Step:
    """One instruction, or one whole bundle. It reads before it writes."""

    members: list[Instruction]
    reads: Keys
    writes: Keys
    ends: Keys  # whose earlier value is gone: not after a conditional write, but also after a call's clobber
    switches_lanes: bool = False
    begins: Keys = _NOTHING  # the per-lane virtual registers that no write before this one can have reached
    exits: tuple[Block, ...] = ()  # the successors that control may leave for from here, in the block's middle


class Flow:
    """`live_in` holds the units. Virtual registers, which may be thousands, are asked for by name."""

    def __init__(self, function: Function, roles: Roles) -> None:
        self.function = function
        self.roles = roles
        self._changes_lanes = instruction_rules(function.machine).changes_lanes
        self.per_lane = {key: index for index, key in enumerate(roles.per_lane())}
        self.steps = {block: self._steps(block) for block in function.blocks}
        if self.per_lane:
            self._find_first_writes()
        self._ended: ByBlock = {}
        self._ended_before_exit: dict[Edge, Keys] = {}
        exposed = {block: self._summarize(block) for block in function.blocks}
        self._read_by_phis: ByBlock = {block: set() for block in function.blocks}  # at the block's end
        for block in function.blocks:
            for phi in block.phis:
                for value, source in phi.incoming:
                    if value.reads:
                        self._read_by_phis[source] |= roles.keys(value.name)
        for block, keys in self._read_by_phis.items():
            exposed[block] |= keys - self._ended[block]
        self._wanted: ByBlock = {block: set() for block in function.blocks}
        self.require({block: keys & roles.units for block, keys in exposed.items()})
        virtual = {block: [key for key in keys if isinstance(key, str)] for block, keys in exposed.items()}
        self._virtual = LiveSets[Key](function, virtual, self._endings())

    def lane_mask(self, keys: Iterable[Key]) -> int:
        """A bit for each of the keys that is in `per_lane`."""
        mask = 0
        for key in keys:
            if key in self.per_lane:
                mask |= 1 << self.per_lane[key]
        return mask

    def live_at_end(self, block: Block, names: Iterable[str]) -> set[Key]:
        """The live units, and the live ones among some virtual registers."""
        read = self._read_by_phis[block]
        live = {name for name in names if name in read or self._virtual.is_live_out(name, block)}
        passed = (self._passed_to(target) for target in block.successors)
        return (read & self.roles.units).union(live, *passed)

    def live_at_exit(self, target: Block, names: Iterable[str]) -> Set[Key]:
        """The same, on an edge that leaves from a block's middle."""
        virtual = {name for name in names if self._virtual.is_live_in(name, target)}
        return self._passed_to(target) | virtual

    def effect(self, inst: Instruction) -> Step:
        reads: list[Key] = []
        writes: list[Key] = []
        ends: list[Key] = []
        is_conditional = "Predicated" in inst.info.traits
        for operand in inst.operands[:1] if inst.is_phi else inst.operands:
            if type(operand) is Reg:
                keys = self.roles.keys(operand.name)
                if operand.reads:
                    reads += keys
                if operand.is_def:
                    writes += keys
                    if operand.is_virtual:
                        ends += keys if operand.undef or not operand.sub else ()
                    elif not is_conditional:
                        ends += keys
            elif type(operand) is RegisterMask and not (is_conditional or inst.info.is_return):
                ends += self.roles.clobbered(operand)
        if inst.info.is_return:
            reads += self.roles.restored
        switches_lanes = bool(self.per_lane) and self._changes_lanes(inst)
        return Step([inst], frozenset(reads), frozenset(writes), frozenset(ends), switches_lanes)

    def _steps(self, block: Block) -> list[Step]:
        steps: list[Step] = []
        for inst in block:
            if inst.is_debug:
                continue
            step = self.effect(inst)
            if inst.bundled and steps:
                bundle = steps[-1]
                if len(bundle.members) == 1 and bundle.members[0].opcode == "BUNDLE":
                    bundle.ends = _NOTHING  # the members know whether a write is certain
                bundle.members.append(inst)
                bundle.reads |= step.reads
                bundle.writes |= step.writes
                bundle.ends |= step.ends
                bundle.switches_lanes |= step.switches_lanes
            else:
                steps.append(step)
        pads = tuple(successor for successor in block.successors if successor.is_landing_pad)
        for step in reversed(steps):
            if any(inst.opcode == "INLINEASM_BR" for inst in step.members):
                step.exits = tuple(target for inst in step.members for target in inst.targets)
            elif pads and any(inst.info.is_call for inst in step.members):
                step.exits, pads = pads, ()
        return steps

    def _find_first_writes(self) -> None:
        """Lanes are not followed above these, which keeps the sets small."""
        order = self.function.analysis(BlockOrder)
        unwritten = {key for key in self.per_lane if isinstance(key, str)}
        loop_end = -1  # the furthest block that branches back to here or above
        for position, block in enumerate(order.blocks):
            loop_end = max([loop_end, *(order.position.get(source, -1) for source in block.predecessors)])
            for step in self.steps[block]:
                if first := step.writes & unwritten:
                    unwritten.difference_update(first)
                    step.begins = first if loop_end < position else _NOTHING

    def _summarize(self, block: Block) -> set[Key]:
        """Note what the block ends, and return what it reads before that."""
        exposed: set[Key] = set()
        ended = self._ended[block] = set()
        for step in self.steps[block]:
            exposed |= step.reads - ended
            ended |= step.ends
            for target in step.exits:
                self._ended_before_exit.setdefault((block, target), frozenset(ended))
        return exposed

    def _passed_to(self, block: Block) -> Set[Key]:
        """Those of a block's live units that its predecessors must supply."""
        return self.live_in[block] - self.roles.from_unwinder if block.is_landing_pad else self.live_in[block]

    def require(self, wanted: Mapping[Block, Set[Key]]) -> None:
        """Make units live into blocks, and from there up to their writes."""
        for block, keys in wanted.items():
            self._wanted[block] |= keys
        ended = self._endings()
        for pad in (block for block in self.function.blocks if block.is_landing_pad):
            for source in pad.predecessors:
                ended[source, pad] = self.roles.from_unwinder | self._ended_on(source, pad)
        solved = LiveSets(self.function, self._wanted, ended)
        self.live_in: ByBlock = {block: set(solved.live_into(block)) for block in self.function.blocks}

    def _endings(self) -> dict[Block | Edge, Set[Key]]:
        return dict(chain(self._ended.items(), self._ended_before_exit.items()))

    def _ended_on(self, source: Block, target: Block) -> Set[Key]:
        return self._ended_before_exit.get((source, target), self._ended[source])

    def spread(self, given: Iterable[tuple[Block, Set[Key]]], stoppers: ByBlock | None = None) -> ByBlock:
        """Where the values that enter some blocks arrive while they are live."""
        arrived: ByBlock = {block: set() for block in self.function.blocks}
        pending: ByBlock = {}
        for block, entering in given:
            pending.setdefault(block, set()).update(entering)
        pending = dict(reversed(pending.items()))
        while pending:
            block, keys = pending.popitem()
            keys = (keys & self.live_in[block]) - arrived[block]
            arrived[block] |= keys
            for target in block.successors if keys else ():
                through = keys - self._ended_on(block, target)
                pending.setdefault(target, set()).update(through - stoppers[block] if stoppers else through)
        return arrived
