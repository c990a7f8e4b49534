"""`live-vars`: makes kill flags, dead flags and block live-ins tell the truth.

A block's `liveins` are the physical registers that are live there and hold a value. The second condition matters
because MIR may read a wide register of which only a part was ever written. A flag is removed where it is false, and
added only where it is certain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from mirtool.ir import Block, Function, Instruction, LiveIn, Property, Reg
from mirtool.transform.base import ALL_TABLES, Log, Pass

from .flow import ByBlock, Flow, FlowStep, Key, Keys, Lanes, Roles, lanes_at_end, lanes_at_starts


@dataclass(frozen=True)
class LiveVars(Pass):
    """Recompute kill flags, dead flags and the live-ins of blocks."""

    name = "live-vars"
    targets = ALL_TABLES

    def run(self, function: Function, log: Log) -> None:
        if function.blocks:
            flow = Flow(function, Roles(function))
            lanes = lanes_at_starts(flow)
            _write_liveins(flow, lanes, log)
            for block in function.blocks:
                _FlagWalk(flow, block, lanes_at_end(block, lanes), log).run()


def _write_liveins(flow: Flow, lanes: dict[Block, Lanes], log: Log) -> None:
    lists = _Lists(flow, lanes)
    while True:
        chosen = lists.choose()
        # A listed register is live as a whole, also where only a part of it is read.
        extra = {block: lists.implied(block, liveins) for block, liveins in chosen.items()}
        if not any(extra.values()):
            break
        flow.require(extra)
    for block, liveins in chosen.items():
        old, new = set(block.liveins), set(liveins)
        for rule, changed in ("live-in-added", new - old), ("live-in-removed", old - new):
            if changed:
                log.count(rule, len(changed))
        block.set_liveins(liveins)


class _Lists:
    def __init__(self, flow: Flow, lanes: dict[Block, Lanes]) -> None:
        self._flow = flow
        self._roles = flow.roles
        self._lanes = lanes
        self._entry = flow.function.blocks[0]
        self._has_phis = not flow.function.has(Property.NO_PHIS)
        self._names = _Names(flow.roles)
        self._written: ByBlock = {block: self._left_by(block) for block in flow.steps}
        self._from_caller = self._arguments()

    def _left_by(self, block: Block) -> set[Key]:
        """The units that the block writes and no later call of its own clobbers."""
        written: set[Key] = set()
        for step in self._flow.steps[block]:
            written -= step.ends
            written |= step.writes & self._roles.units
        return written

    def _listed(self, liveins: Iterable[LiveIn]) -> set[Key]:
        return set().union(*map(self._roles.livein_keys, liveins))

    def _arguments(self) -> set[Key]:
        """What the function declares, and each register that some path reads with no part of it written."""
        flow, roles = self._flow, self._roles
        given = self._listed(self._entry.liveins).union(*map(roles.keys, roles.arguments))
        unset = flow.spread([(self._entry, roles.units - given)], self._written)
        for block, keys in unset.items():
            for read in self._reads_within(block, keys):
                given |= read
        return given

    def _reads_within(self, block: Block, entering: Set[Key]) -> Iterator[Keys]:
        """The registers that the block reads while all their units still have the values of `entering`."""
        left = set(entering)
        for step in self._flow.steps[block]:
            if not left:
                break
            if not left.isdisjoint(step.reads):
                for inst in step.members:
                    names = [use.name for use in inst.uses if use.reads]
                    for name in names + self._roles.saved * inst.info.is_return:
                        if self._roles.keys(name) <= left:
                            yield self._roles.keys(name)
            left -= step.writes
            left -= step.ends

    def choose(self) -> dict[Block, list[LiveIn]]:
        flow, blocks = self._flow, self._flow.function.blocks
        sources: list[tuple[Block, Set[Key]]] = [(self._entry, self._from_caller)]
        sources += [(block, self._roles.from_unwinder) for block in blocks if block.is_landing_pad]
        sources += [(target, self._written[block]) for block in blocks for target in block.successors]
        held = flow.spread(sources)
        return {block: self._choose(block, held[block]) for block in blocks}

    def _choose(self, block: Block, held: set[Key]) -> list[LiveIn]:
        kept = [livein for livein in block.liveins if self._stays(block, livein)]
        listed = self._listed(kept)
        missing = held - listed
        for read in self._reads_within(block, (self._flow.live_in[block] & self._roles.units) - held - listed):
            missing |= read  # nothing writes it, but llc wants every read to be answered for
        added = self._names.cover(missing)
        if self._has_phis and block is not self._entry and not (block.is_landing_pad or block.is_address_taken):
            added = [name for name in added if not self._roles.is_allocatable(name)]  # LLVM allows no others there
        return kept + [LiveIn(name) for name in added]

    def _stays(self, block: Block, livein: LiveIn) -> bool:
        roles, keys = self._roles, self._roles.livein_keys(livein)
        if block is self._entry or roles.is_untracked(livein.register):
            return True
        if self._lanes[block].beyond_switch & self._flow.lane_mask(keys):
            return True
        unwound = roles.from_unwinder if block.is_landing_pad else frozenset()
        reasons = (self._flow.live_in[block], roles.doubtful, unwound)
        return not all(map(keys.isdisjoint, reasons))

    def implied(self, block: Block, liveins: list[LiveIn]) -> set[Key]:
        """What the list makes live beyond what is known to be."""
        live = self._flow.live_in[block]
        partly_live = [livein for livein in liveins if not live.isdisjoint(self._roles.livein_keys(livein))]
        return self._listed(partly_live) - live


class _Names:
    """Spells a set of units with the registers that the function names, and their parts."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        table = roles.table
        parts = [part for name in roles.named for part in table.sub_registers(name).values()]
        names = [name for name in {*roles.named, *parts} if table.size(name) and not roles.is_untracked(name)]
        names.sort(
            key=lambda name: (-len(roles.keys(name)), name not in roles.read, -table.size(name), len(name), name)
        )
        self._rank = {name: rank for rank, name in enumerate(names)}
        self._holders: dict[Key, list[str]] = defaultdict(list)
        for name in names:
            for unit in roles.keys(name):
                self._holders[unit].append(name)

    def cover(self, units: set[Key]) -> list[str]:
        keys, left = self._roles.keys, set(units)
        chosen = []
        for name in sorted({name for unit in units for name in self._holders[unit]}, key=self._rank.__getitem__):
            if keys(name) <= left:
                chosen.append(name)
                left -= keys(name)
        for unit in sorted(left):  # a part with no name of its own, such as the top of $eax
            if unit in left and self._holders[unit]:
                name = min(self._holders[unit], key=lambda holder: len(keys(holder)))
                chosen = [other for other in chosen if not keys(other) <= keys(name)] + [name]
                left -= keys(name)
        return sorted(chosen, key=lambda name: min(keys(name)))


class _FlagWalk:
    """Goes up one block, and sets its kill and dead flags."""

    def __init__(self, flow: Flow, block: Block, lanes: Lanes, log: Log) -> None:
        self._flow = flow
        self._roles = flow.roles
        self._block = block
        self._lanes = lanes
        self._log = log
        self._named = {
            operand.name for inst in block for operand in inst.operands if type(operand) is Reg and operand.is_virtual
        }
        self._live = flow.live_at_end(block, self._named)

    def run(self) -> None:
        flow, live = self._flow, self._live
        for step in reversed(flow.steps[self._block]):
            for target in step.exits:
                live |= flow.live_at_exit(target, self._named)
            if len(step.members) == 1:
                self._mark(step.members[0], step, live)
            else:
                self._mark_bundle(step)
            live -= step.ends
            live |= step.reads
            if flow.per_lane:
                self._lanes.step_back(step, flow)

    def _mark_bundle(self, bundle: FlowStep) -> None:
        """The header speaks for the whole. A member's flags must hold whether the members run in turn or at once."""
        named = {key for inst in bundle.members for use in inst.uses for key in self._roles.keys(use.name)}
        live = self._live & (named | bundle.writes)
        for inst in reversed(bundle.members):
            if inst.opcode == "BUNDLE":
                self._mark(inst, bundle, self._live)
                continue
            step = self._flow.effect(inst)
            self._mark(inst, step, live, bundle)
            live -= step.ends
            live |= step.reads
            live.update(key for use in inst.uses if use.internal for key in self._roles.keys(use.name))

    def _mark(self, inst: Instruction, step: FlowStep, live: Set[Key], bundle: FlowStep | None = None) -> None:
        """`live` holds below the instruction."""
        defs: dict[int, Reg] = {}
        uses: dict[int, Reg] = {}
        for position, operand in enumerate(inst.operands):
            if type(operand) is Reg and not self._roles.is_untracked(operand.name):
                (defs if operand.is_def else uses)[position] = operand
        may_add = not inst.info.is_opaque and not (bundle and bundle.switches_lanes)
        dead = self._dead(inst, defs, live, may_add)
        killed = self._killed(uses, step, live, may_add and not inst.is_phi, bundle)
        changed = {at: reg._replace(dead=not reg.dead) for at, reg in defs.items() if reg.dead != (at in dead)}
        changed |= {at: reg._replace(kill=not reg.kill) for at, reg in uses.items() if reg.kill != (at in killed)}
        for reg in changed.values():
            self._log.count(f"{'dead' if reg.is_def else 'kill'}-{'added' if reg.dead or reg.kill else 'removed'}")
        if changed:
            inst.rewrite(operands=[changed.get(at, operand) for at, operand in enumerate(inst.operands)])

    def _may_be_live(self, keys: Set[Key], live: Set[Key]) -> bool:
        return not (keys.isdisjoint(live) and keys.isdisjoint(self._roles.doubtful)) or self._is_exposed(keys)

    def _is_exposed(self, keys: Iterable[Key]) -> bool:
        return bool(self._lanes.exposed and self._lanes.exposed & self._flow.lane_mask(keys))

    def _dead(self, inst: Instruction, defs: dict[int, Reg], live: Set[Key], may_add: bool) -> set[int]:
        dead = set()
        for position, operand in defs.items():
            keys = self._roles.keys(operand.name)
            needed = {key for key in keys if key in live or self._is_exposed((key,))}
            is_restore = "frame-destroy" in inst.flags and not operand.implicit
            is_for_caller = is_restore or not keys.isdisjoint(self._roles.doubtful)
            if operand.dead:
                # In `dead $eax = ..., implicit-def $al` the second operand answers for what is read later.
                others = (other for other in defs.values() if not other.dead and other.is_physical)
                if not needed or any(needed <= self._roles.keys(other.name) for other in others):
                    dead.add(position)
            elif may_add and not needed and not is_for_caller:
                dead.add(position)
        return dead

    def _killed(
        self, uses: dict[int, Reg], step: FlowStep, live: Set[Key], may_add: bool, bundle: FlowStep | None
    ) -> set[int]:
        keys_of = self._roles.keys
        killed = set()
        covered: set[Key] = set()
        candidates = []
        for position, operand in uses.items():
            keys = keys_of(operand.name)
            surviving = keys - step.ends
            if operand.kill:
                if live.isdisjoint(surviving - bundle.ends if bundle and not operand.internal else surviving):
                    killed.add(position)
                    covered |= keys if operand.reads else set()
            elif may_add and operand.reads and not self._may_be_live(surviving, live):
                candidates.append(position)
        # One flag ends a register, and the widest operand's ends its parts too.
        for position in sorted(candidates, key=lambda position: -len(keys_of(uses[position].name))):
            if not keys_of(uses[position].name) <= covered:
                killed.add(position)
                covered |= keys_of(uses[position].name)
        return killed
