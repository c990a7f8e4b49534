"""Liveness as flags and live-ins define it: by unit for physical registers, and whole for virtual ones.

Unlike the analyses that other passes use, it trusts no flag and no live-in, and takes any number of definitions.
`Roles` has what the frame and the calling convention say, `Flow` what each instruction reads and ends, and `Lanes`
the values that survive a write because it ran with some of their lanes switched off.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from itertools import chain

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import Edge, LiveSets
from mirtool.analysis.registers import preserved_by, register_rules
from mirtool.ir import Block, Function, Instruction, LiveIn, Reg, RegisterMask
from mirtool.machine import Machine

Key = int | str  # a register unit, or a whole virtual register
Keys = frozenset[Key]
ByBlock = dict[Block, set[Key]]

_NOTHING: Keys = frozenset()
_SAVED = re.compile(r"callee-saved-register:\s*['\"]?(\$\w+)")


class Roles:
    def __init__(self, function: Function) -> None:
        self._function = function
        self.table = table = function.machine.registers
        self._keys: dict[str, Keys] = {}
        self._clobbered: dict[RegisterMask, Keys] = {}
        self.arguments = [str(entry.get("reg")) for entry in function.header.entries("liveins")]
        frame = "".join(function.header.raw(key) or "" for key in ("stack", "fixedStack"))
        self.saved = saved = _SAVED.findall(frame)
        self.read = dict.fromkeys(saved)
        self.named = dict.fromkeys([*self.arguments, *saved])
        self._written_by_prologue: set[Key] = set()
        self._written_by_body: set[Key] = set()
        self._has_frame_code = bool(saved)
        for inst in function.instructions():
            self._survey(inst)
        self.named.update((livein.register, None) for block in function.blocks for livein in block.liveins)
        self.units = self._union(self.named)
        self.restored = self._union(saved)  # what a return hands back without naming it
        rules = register_rules(function.machine)
        self.from_unwinder = self._union(rules.exception_registers)

        pointers = [table.frame_pointer or "", *rules.sometimes_reserved]
        if rules.frame_fields:
            self._reserved = self._union(str(function.info.get(field)) for field in rules.frame_fields)
        else:
            self._reserved = self._union(pointers) & self._written_by_prologue - self._written_by_body
        # These may have readers that the body does not show, so they gain no flag and lose no live-in.
        self.doubtful = self._union([*pointers, *self._set_aside()]) | self._kept_for_caller()

    def _survey(self, inst: Instruction) -> None:
        is_prologue, is_epilogue = "frame-setup" in inst.flags, "frame-destroy" in inst.flags
        self._has_frame_code |= is_prologue or is_epilogue
        for operand in inst.operands:
            if type(operand) is Reg and operand.is_physical and not inst.is_debug:
                self.named[operand.name] = None
                if not operand.is_def:
                    self.read[operand.name] = None
                elif is_prologue:
                    self._written_by_prologue |= self.keys(operand.name)
                elif not is_epilogue:
                    self._written_by_body |= self.keys(operand.name)

    def _set_aside(self) -> list[str]:
        """The registers that the header or a `reserve-` feature takes from the allocator."""
        function = self._function
        fields = " ".join(str(value) for field, value in function.info.items() if field != "argumentInfo")
        by_feature = re.findall(r"\breserved?-(\w+)", " ".join(function.machine.features))
        return re.findall(r"\$\w+", fields) + [f"${name}" for name in by_feature]

    def _kept_for_caller(self) -> Keys:
        """Callee-saved registers that no frame entry accounts for, once saving them may have begun."""
        function = self._function
        saves_early = register_rules(function.machine).saves_before_prologue(function)
        if self._has_frame_code or saves_early or function.frame.info.get("isCalleeSavedInfoValid") in (True, "true"):
            return self._union(self.table.callee_saved) - self.restored
        return frozenset()

    def _union(self, names: Iterable[str]) -> Keys:
        return frozenset().union(*(self.table.units(name) for name in names))

    def keys(self, name: str) -> Keys:
        """Nothing for `$noreg`, or for a register that the tables lack."""
        if name not in self._keys:
            self._keys[name] = frozenset({name}) if name[0] == "%" else self.table.units(name)
        return self._keys[name]

    def livein_keys(self, livein: LiveIn) -> Keys:
        if livein.lanes is None:
            return self.keys(livein.register)
        parts = (
            (self.table.sub_index(index), part) for index, part in self.table.sub_registers(livein.register).items()
        )
        listed = self._union(part for index, part in parts if index and not index.lane_mask & ~livein.lanes)
        return listed or self.keys(livein.register)

    def is_untracked(self, name: str) -> bool:
        """Whether flags and live-ins say nothing about the register: it is reserved, or unknown."""
        return name[0] != "%" and (self.keys(name) <= self._reserved or _is_reserved(self._function.machine, name))

    def is_allocatable(self, name: str) -> bool:
        found = self.table.register_class(self.table.minimal_class(name) or "")
        return found is not None and found.allocatable

    def clobbered(self, mask: RegisterMask) -> Keys:
        """A mask that the tables lack ends no life."""
        if mask not in self._clobbered:
            kept = _preserved_units(self._function.machine, mask)
            self._clobbered[mask] = _NOTHING if kept is None else self.units - kept
        return self._clobbered[mask]

    def per_lane(self) -> Keys:
        """The vector registers in which one write may leave lanes of another standing."""
        function, registers = self._function, self._function.registers
        rules = instruction_rules(function.machine)
        if not rules.has_lanes:
            return frozenset()
        rewritten = (name for name in registers.names() if len(registers.defs(name)) > 1)
        virtual = frozenset(name for name in rewritten if rules.is_per_lane(function, name))
        return virtual | self._union(name for name in self.named if rules.is_per_lane(function, name))


@cache
def _is_reserved(machine: Machine, name: str) -> bool:
    return machine.registers.is_reserved(name)


@cache
def _preserved_units(machine: Machine, mask: RegisterMask) -> Keys | None:
    names = preserved_by(machine, mask)
    return None if names is None else frozenset().union(*map(machine.registers.units, names))


@dataclass(slots=True)
class FlowStep:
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

    def effect(self, inst: Instruction) -> FlowStep:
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
        return FlowStep([inst], frozenset(reads), frozenset(writes), frozenset(ends), switches_lanes)

    def _steps(self, block: Block) -> list[FlowStep]:
        steps: list[FlowStep] = []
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


@dataclass(slots=True)
class Lanes:
    """A cursor that moves up. Its sets are masks from `Flow.lane_mask`: in a loop they hold all that it writes.

    Take a point, a later write and a still later read. Lanes that are active at the point can reach the read only if
    the active lanes change both before the write and after it.
    """

    live: int = 0  # read before the next write
    beyond_switch: int = 0  # read after the active lanes change
    exposed: int = 0  # of those, the ones that no write under this mask comes before

    def step_back(self, step: FlowStep, flow: Flow) -> None:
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
