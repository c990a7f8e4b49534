"""`regalloc-fast`: one pass over the blocks, with a stack slot behind each value that has no register of its own.

First, values that leave their block are pinned to a register where one is free for their whole life. Then each
block is walked from the top, keeping track of which value is in which register. A value may leave its register only
when it is safe: stored right after its write, or cheap to make again. So an eviction costs no code at its place, and no
block depends on where another left a value, except where all predecessors agree.

`steps` works out what the code demands, `pins` and `choice` pick the registers, and `homes` keeps what is in none.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from mirtool.analysis.allocation import allocation_order
from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.registers import register_rules
from mirtool.ir import Block, Function, Instruction, Property, describe
from mirtool.machine import Machine
from mirtool.target import TARGET_NAMES, target_named, targets_with
from mirtool.transform.base import Log, Pass
from mirtool.transform.edges import is_side_entry
from mirtool.transform.leave_ssa import leave_ssa

from .choice import Chooser, is_identity_copy, must_stay, rewrite_plain_step, rewrite_step
from .homes import Arrival, Homes, Place, Sighting, Value, mark_read, relocate
from .pins import Pins
from .steps import CodeStep, Demand, Order, Schedule, SlotLiveness, footprints_for

__all__ = ["Place", "RegallocFast", "allocate"]


@dataclass(frozen=True)
class RegallocFast(Pass):
    """Give every virtual register a physical one, spilling where there are too few."""

    name = "regalloc-fast"
    llc_places = ("before regallocfast",)
    targets = targets_with(lambda target: target.registers and target.registers.can_allocate)
    needs = (Property.TRACKS_LIVENESS, Property.NO_PHIS, Property.TWO_ADDRESS)
    rules = ("pin", "hint", "carry", "rematerialize", "identity-copy")

    def covers(self, machine: Machine) -> bool:
        return super().covers(_borrowed(machine) or machine)

    def run(self, function: Function, log: Log) -> None:
        _allocate_on_any_machine(function, log, self.disabled)


def allocate(function: Function, log: Log, disabled: frozenset[str] = frozenset()) -> dict[str, Place]:
    """Allocate in place, and tell where each virtual register went."""
    allocator = _allocate_on_any_machine(function, log, disabled)
    return allocator.places() if allocator else {}


def _allocate_on_any_machine(function: Function, log: Log, disabled: frozenset[str]) -> Allocator | None:
    own = function.machine
    borrowed = _borrowed(own)
    if borrowed is None:
        return _allocate(function, log, disabled, allocation_order)
    _describe_by(function, borrowed)
    try:
        return _allocate(function, log, disabled, _narrow_order)
    finally:
        _describe_by(function, own)


def _borrowed(machine: Machine) -> Machine | None:
    """The machine that lends its tables to one that has none."""
    lenders = () if machine.has_tables else (target_named(name).registers for name in TARGET_NAMES)
    return next(filter(None, (rules.lent_machine(machine) for rules in lenders if rules)), None)


def _narrow_order(function: Function, class_name: str) -> tuple[str, ...]:
    return register_rules(function.machine).narrow_order(function, allocation_order(function, class_name))


def _describe_by(function: Function, machine: Machine) -> None:
    function.machine = machine
    for inst in function.instructions():
        inst.info = describe(machine, inst.opcode, inst.operands)


def _allocate(function: Function, log: Log, disabled: frozenset[str], order: Order) -> Allocator | None:
    allocator = Allocator(function, log, disabled, order) if function.registers.names() else None
    if allocator:
        allocator.run()
    leave_ssa(function)
    function.set(Property.NO_VIRTUAL_REGISTERS, True)
    _forget_virtual_registers(function)
    return allocator


def _forget_virtual_registers(function: Function) -> None:
    header = function.header
    if (declared := header.raw("registers")) is not None and re.search(r"(?m)^[^#\n]*?\bid:", declared):
        comments = "".join(f"\n{header.indent}{text}{header.line_end}" for text in re.findall(r"#[^\r\n]*", declared))
        gap = " " if declared[0] in "\r\n" else ""
        header.set_raw("registers", f"{gap}[]{header.line_end}{comments}")
    if (liveins := header.raw("liveins")) is not None:
        header.set_raw("liveins", re.sub(r"""(virtual-reg:\s*)(['"]?)%[\w.$-]+\2""", r"\1''", liveins))


class Allocator:
    """Edits that would disturb the walk, or that depend on all of it, wait until its end."""

    def __init__(self, function: Function, log: Log, disabled: frozenset[str], order: Order) -> None:
        self.function = function
        self.log = log
        self.disabled = disabled
        self.footprints = footprints_for(function, order)
        self.schedules = {block: Schedule(block, self.footprints) for block in function.blocks}
        self.liveness = SlotLiveness(function, self.schedules)
        self.names = function.registers.names()
        steps = (step for schedule in self.schedules.values() for step in schedule.steps)
        sourceless = [name for step in steps if not step.inputs for name in step.outputs]
        self.homes = Homes(function, log, () if "rematerialize" in disabled else sourceless)
        self.pinned: dict[str, str] = {}
        if "pin" not in disabled:
            self.pinned = Pins(function, self.footprints, self.schedules, self.liveness, self.homes.recipes).registers
        if self.pinned:
            log.count("pin", len(self.pinned))
        self.used = list(self.pinned.items())  # each register that a virtual one got
        self.constants: list[Value] = []
        self.identity_copies: dict[Instruction, bool] = {}  # with whether each must stay
        self.exits: dict[Block, dict[str, Value]] = {}  # what a block leaves in registers for its successors
        self.debug: list[tuple[Instruction, dict[str, Sighting]]] = []
        self.has_debug_uses = any(map(function.registers.debug_uses, self.names))

    def run(self) -> None:
        for block in dict.fromkeys([*self.function.analysis(BlockOrder).blocks, *self.function.blocks]):
            _BlockWalk(self, block, self.schedules[block]).run()
        self.homes.emit_stores()
        for value in self.constants:
            if value.origin is not None and not value.is_read_from_origin:
                value.origin.erase()
                self.log.count("dead-definition")
        for inst, sightings in self.debug:
            relocate(inst, sightings, self.homes)
        for copy, stays in self.identity_copies.items():
            if stays:
                copy.rewrite("KILL")
            else:
                copy.erase()
            self.log.count("identity-copy")

    def places(self) -> dict[str, Place]:
        used: dict[str, dict[str, None]] = {name: {} for name in self.names}
        for name, register in self.used:
            used[name][register] = None
        slots, remade = self.homes.slots, self.homes.remade
        return {name: Place(tuple(found), slots.get(name), name in remade) for name, found in used.items()}


class _BlockWalk:
    def __init__(self, allocator: Allocator, block: Block, schedule: Schedule) -> None:
        self._allocator = allocator
        self._block = block
        self._steps = schedule.steps
        self._first_uses = schedule.first_uses
        self._carries = "carry" not in allocator.disabled and _ends_plainly(block, schedule)
        self._drops_copies = "identity-copy" not in allocator.disabled
        self._homes = allocator.homes
        self._footprints = allocator.footprints
        self._values: dict[str, Value] = {}
        self._residents: dict[str, Value] = {}  # in a register, and to be read again
        self._intact: dict[str, Value] = {}  # for the debugger: in a register, needed or not
        timeline, hints = schedule.plan(self._footprints, self._lingers), "hint" not in allocator.disabled
        self._chooser = Chooser(block.function, self._footprints, self._homes, timeline, self._residents, hints)

    def _lingers(self, name: str) -> bool:
        return self._carries and self._allocator.liveness.is_live_out(name, self._block)

    def run(self) -> None:
        self._inherit()
        for number, step in enumerate(self._steps):
            if step.outputs and self._is_unneeded_constant(step):
                self._allocator.constants.append(Value(next(iter(step.outputs)), step.members[0]))
            elif step.inputs or step.outputs:
                self._chooser.choose(step, number)
                self._read(step)
                self._rewrite(step, self._write(step))
            elif step.members:
                self._vacate(step.fixed_in | step.fixed_out | step.clobbered)
                if step.has_pins or step.copied or not step.is_plain:
                    self._rewrite(step, ())
            for inst in step.debug:
                self._sight(inst)
        if self._carries:
            self._allocator.exits[self._block] = self._residents

    def _rewrite(self, step: CodeStep, unread: Collection[str]) -> None:
        if not step.is_plain:
            rewrite_step(step, self._chooser, unread)
        if step.copied and self._drops_copies and is_identity_copy(step):
            stays = self._allocator.identity_copies[step.members[0]] = must_stay(step.members[0])
            if not stays:
                return
        if step.is_plain:
            rewrite_plain_step(step, self._allocator.pinned, unread)

    def _inherit(self) -> None:
        """Start with the values that all predecessors leave in the same register. A loop's header starts empty."""
        block = self._block
        exits = [self._allocator.exits.get(source, {}) for source in block.predecessors]
        if (
            not (exits and all(exits))
            or is_side_entry(block)
            or block.is_address_taken
            or block is block.function.blocks[0]
        ):
            return
        for name, first in exits[0].items():
            sources = [left[name] for left in exits if name in left and left[name].register == first.register]
            if len(sources) == len(exits) and self._allocator.liveness.is_live_in(name, block):
                value = Value(name, is_stored=True, arrival=Arrival(block, first.register, sources))
                value.register, value.footprint = first.register, first.footprint
                value.next_use = self._first_uses.get(name, len(self._steps))
                self._values[name] = self._residents[name] = value
                if self._allocator.has_debug_uses and name not in self._homes.recipes:
                    self._intact[name] = value
        self._vacate(self._steps[0].fixed_in)

    def _is_unneeded_constant(self, step: CodeStep) -> bool:
        recipes = self._homes.recipes
        return not step.inputs and any(name in recipes and not step.outputs[name].next_use for name in step.outputs)

    def _read(self, step: CodeStep) -> None:
        """Bring the inputs into their registers."""
        needed = step.fixed_in
        for demand in step.inputs.values() if step.is_plain else step.demands:
            resident = self._residents.get(demand.name) if demand.reads else None
            if resident is not None and resident.register == demand.register:
                continue
            if resident is not None:
                self._homes.save(self._residents.pop(demand.name))
            needed |= self._footprints.of(demand.register) if demand.on_entry else 0
        self._vacate(needed)
        for name, demand in step.inputs.items():
            value = self._residents.get(name)
            if value is None:
                value = self._values.setdefault(name, Value(name, is_stored=True))
                value.is_reloaded, value.arrival = True, None
                self._homes.restore(name, demand.register, step.members[0])
                self._settle(value, demand)
            if value.arrival is not None or not value.is_read_from_origin:
                mark_read(value)
            if self._allocator.has_debug_uses:
                self._intact[name] = value
            if demand.writes or not demand.outlives_step:
                del self._residents[name]
            else:
                value.next_use = demand.next_use or len(self._steps)

    def _write(self, step: CodeStep) -> list[str]:
        """Enter the results, store those that other blocks need, and return those that nothing reads."""
        overwritten = step.fixed_out | step.clobbered
        for demand in step.outputs.values():
            overwritten |= self._footprints.of(demand.register)
        self._vacate(overwritten)
        liveness, last = self._allocator.liveness, step.members[-1]
        unread = []
        for name, demand in step.outputs.items():
            value = self._values[name] = Value(name, last, demand.register)
            self._settle(value, demand)
            leaves = liveness.is_live_at_side_exit(name, self._block) or (
                demand.is_final and liveness.is_live_out(name, self._block)
            )
            if name in self._homes.recipes:
                self._allocator.constants.append(value)
            elif leaves:
                self._hand_on(step, value)
            if not demand.outlives_step:
                del self._residents[name]
                if not leaves:
                    unread.append(name)
        return unread

    def _hand_on(self, step: CodeStep, value: Value) -> None:
        """Store a value for other blocks. What a branch itself writes is stored where the branch arrives."""
        block, writer = self._block, step.members[0]
        if any(inst.info.is_terminator for inst in step.members):
            arrivals, ordinary = block.successors, []
            value.is_stored = True
        else:
            self._homes.save(value)
            if writer.opcode != "INLINEASM_BR":
                return
            arrivals = [target for target in block.successors if is_side_entry(target) or target in writer.targets]
            ordinary = [target for branch in block.terminators for target in branch.targets]
            if len(arrivals) == len(block.successors) and block.can_fall_through:
                ordinary += filter(None, [block.function.block_after(block)])
        for target in dict.fromkeys(arrivals):
            if self._allocator.liveness.is_live_in(value.name, target):
                if len(target.predecessors) > 1 or target in ordinary:
                    raise writer.error(
                        f"cannot store {value.name} on the way to {target}, which is reached in other ways too;"
                        " put a block on that edge"
                    )
                self._homes.save_on_arrival(value, target)

    def _settle(self, value: Value, demand: Demand) -> None:
        value.register, value.footprint = demand.register, self._footprints.of(demand.register)
        value.next_use = demand.next_use or len(self._steps)
        self._residents[value.name] = value
        self._allocator.used.append((value.name, value.register))
        if self._allocator.has_debug_uses:
            self._intact[value.name] = value

    def _vacate(self, footprint: int) -> None:
        for value in tuple(self._residents.values()):
            if value.footprint & footprint:
                self._homes.save(self._residents.pop(value.name))
        if self._intact:
            self._intact = {name: value for name, value in self._intact.items() if not value.footprint & footprint}

    def _sight(self, inst: Instruction) -> None:
        names = [use.name for use in inst.uses if use.is_virtual]
        sightings = {}
        for name in names:
            if name in self._values:
                value = self._values[name]
                sightings[name] = Sighting(value, value.register if name in self._intact else "", value.is_reloaded)
            elif self._allocator.liveness.is_live_in(name, self._block):
                sightings[name] = Sighting(Value(name, is_stored=True), "", False)
        if names:
            self._allocator.debug.append((inst, sightings))


def _ends_plainly(block: Block, schedule: Schedule) -> bool:
    """Whether the registers reach each ordinary successor as they are at the block's end."""
    unusual = [inst.opcode for step in schedule.steps if not step.is_plain for inst in step.members]
    return "INLINEASM_BR" not in unusual and all(inst.info.is_branch for inst in block.terminators)
