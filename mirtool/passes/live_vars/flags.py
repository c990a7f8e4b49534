"""Kill and dead flags. One is removed where it is false, and added only where it is certain."""

from __future__ import annotations

from collections.abc import Iterable, Set

from mirtool.ir import Block, Instruction, Reg
from mirtool.transform.base import Log

from .flow import Flow, Step
from .lanes import Lanes, lanes_at_end
from .roles import Key


def write_flags(flow: Flow, lanes: dict[Block, Lanes], log: Log) -> None:
    for block in flow.function.blocks:
        _Walk(flow, block, lanes_at_end(block, lanes), log).run()


class _Walk:
    """Goes up one block."""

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

    def _mark_bundle(self, bundle: Step) -> None:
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

    def _mark(self, inst: Instruction, step: Step, live: Set[Key], bundle: Step | None = None) -> None:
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

    def _killed(self, uses: dict[int, Reg], step: Step, live: Set[Key], may_add: bool, bundle: Step | None) -> set[int]:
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
