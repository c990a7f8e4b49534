"""Chooses the registers of one step, and puts them into its instructions.

Choosing changes no code, so a choice that fails can be made again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from mirtool.ir import Function, Instruction, Operand, Reg
from mirtool.transform.base import is_labelled

from .homes import Homes, Value
from .steps import EVERY_REGISTER, CodeStep, Demand, Footprints, Timeline


@dataclass
class Chooser:
    function: Function
    footprints: Footprints
    homes: Homes
    timeline: Timeline
    residents: Mapping[str, Value]
    use_hints: bool

    def order(self, name: str) -> dict[str, int]:
        return self.footprints.orders[self.function.registers.classes[name]]

    def choose(self, step: CodeStep, number: int) -> None:
        """Set each demand's register. Values stay where they are unless that leaves another operand without one."""
        if (step.is_plain and self._choose_in_place(step, number)) or self._attempt(step, number, keep=True) is None:
            return
        if (unmet := self._attempt(step, number, keep=False)) is not None:
            class_name = self.function.registers.classes[unmet.name]
            inst = step.members[0]
            what = "inline assembly" if inst.opcode.startswith("INLINEASM") else inst.opcode
            raise inst.error(f"ran out of registers: {what} leaves none of class {class_name} for {unmet.name}")

    def _choose_in_place(self, step: CodeStep, number: int) -> bool:
        """`_attempt` for the usual case: the inputs are in registers, and one is free for the result."""
        for name, demand in step.inputs.items():
            resident = self.residents.get(name)
            if resident is None or resident.footprint & step.fixed_in:
                return False
            demand.register = resident.register
        if len(step.outputs) != 1:
            return not step.outputs
        barred = step.fixed_out
        for name, value in self.residents.items():
            if name not in step.inputs or step.inputs[name].outlives_step:
                barred |= value.footprint
        [result] = step.outputs.values()
        result.register = self._free(step, number, result, barred)
        return bool(result.register)

    def _attempt(self, step: CodeStep, number: int, keep: bool) -> Demand | None:
        """Return the demand that could not be met, if any."""
        held_in = held_out = 0  # by values that would have to be evicted
        for name, value in self.residents.items():
            held_in |= value.footprint
            if _outlives(step, name):
                held_out |= value.footprint

        def urgency(demand: Demand) -> tuple[bool, bool, int, bool]:
            stays = keep and demand.reads and demand.name in self.residents
            return not stays, keep and not demand.on_entry, len(self.order(demand.name)), not demand.writes

        demands = step.demands
        for demand in demands:
            demand.register = ""
        taken_in, taken_out = step.fixed_in, step.fixed_out
        for demand in sorted(demands, key=urgency):
            barred = (taken_in if demand.on_entry else 0) | (taken_out if demand.writes else 0)
            resident = self.residents.get(demand.name) if keep and demand.reads else None
            if resident is not None and not resident.footprint & barred:
                demand.register = resident.register
            else:
                held = held_in if demand.on_entry else held_out
                demand.register = self._free(step, number, demand, barred | held) or self._cheapest(demand, barred)
            if not demand.register:
                return demand
            footprint = self.footprints.of(demand.register)
            taken_in |= footprint if demand.on_entry else 0
            taken_out |= footprint if demand.writes else 0
            held_out |= footprint if demand.outlives_step else 0
        return None

    def _free(self, step: CodeStep, number: int, demand: Demand, barred: int) -> str:
        """The best empty register."""
        order = self.order(demand.name)
        for wanted, avoided in self._preferences(step, number, demand):
            avoided |= barred
            for register, footprint in order.items():
                if footprint & wanted and not footprint & avoided:
                    return register
        return ""

    def _preferences(self, step: CodeStep, number: int, demand: Demand) -> Iterator[tuple[int, int]]:
        """What to want and to avoid: a register that can keep the value to its last use, then one that saves a copy."""
        occupied, start = self.timeline.occupied, 2 * number + (2 if demand.writes else 1)
        own = occupied(start, 2 * demand.until)
        source = self._source(step, demand) if self.use_hints and step.copied else 0
        if source:
            yield source, own
        chain = own if demand.reach == demand.until else occupied(start, 2 * demand.reach)
        if self.use_hints and demand.hint:
            yield demand.hint, chain
        if demand.lingers:
            yield EVERY_REGISTER, chain | occupied(start, self.timeline.end)
        yield EVERY_REGISTER, chain
        yield EVERY_REGISTER, own
        for avoided in occupied(start, 2 * (demand.next_use or number)), 0:
            yield source, avoided
            yield EVERY_REGISTER, avoided

    def _source(self, step: CodeStep, demand: Demand) -> int:
        """The footprint of the register that the step copies into the demand."""
        if step.copied is None or demand.reads:
            return 0
        copied = step.inputs.get(step.copied.name)
        register = copied.register if copied else step.copied.name
        return self.footprints.of(register) if register.startswith("$") else 0

    def _cheapest(self, demand: Demand, barred: int) -> str:
        """The register whose values need the fewest stores, and are needed latest."""

        def cost(footprint: int) -> tuple[int, int]:
            evicted = [value for value in self.residents.values() if value.footprint & footprint]
            traffic = sum(1 if self.homes.is_safe(value) else 2 for value in evicted)
            return traffic or 2, -min((value.next_use for value in evicted), default=0)

        order = self.order(demand.name)
        allowed = (register for register, footprint in order.items() if not footprint & barred)
        return min(allowed, key=lambda register: cost(order[register]), default="")


def _outlives(step: CodeStep, name: str) -> bool:
    demand = step.inputs.get(name)
    return demand is None or (demand.outlives_step and not demand.writes)


def rewrite_plain_step(step: CodeStep, pinned: Mapping[str, str], unread: Collection[str]) -> None:
    is_alone = len(step.members) == 1
    for inst in step.members:
        operands, is_changed = list(inst.operands), False
        for position, operand in enumerate(operands):
            if type(operand) is not Reg or (name := operand.name)[0] != "%":
                continue
            if name in pinned:
                register, ends = pinned[name], False
            elif operand.is_def:
                register, ends = step.outputs[name].register, name in unread
            else:
                register, ends = step.inputs[name].register, is_alone and not step.inputs[name].outlives_step
            operands[position], is_changed = _allocated(register, operand.is_def, operand.implicit, ends), True
        if is_changed:
            inst.set_registers(operands)


@cache
def _allocated(register: str, is_def: bool, implicit: bool, ends: bool) -> Reg:
    return Reg(
        register, is_def=is_def, implicit=implicit, kill=ends and not is_def, dead=ends and is_def, renamable=True
    )


def rewrite_step(step: CodeStep, chooser: Chooser, unread: Collection[str]) -> None:
    """`unread` names the results that nothing will read, not even a store."""
    for inst in step.members:
        operands = list(inst.operands)
        wholes: dict[Operand, None] = {}
        for position, operand in enumerate(inst.operands):
            if type(operand) is not Reg or not operand.is_virtual:
                continue
            tied = None if operand.is_def else inst.tied_def(position)
            named = operand if tied is None else inst.reg(tied)
            whole = _register(step, chooser, inst, (tied is None and _tied_twin(inst, operand)) or named)
            is_alone = len(step.members) == 1
            source = step.inputs.get(operand.name)
            is_last_use = source is not None and not source.outlives_step and not source.writes
            dead = is_alone and operand.is_def and operand.name in unread
            operands[position] = operand._replace(
                name=physical_part(inst, whole, named.sub),
                sub=None,
                kill=is_alone and is_last_use and operand.reads and tied is None and not operand.is_def,
                dead=dead,
                undef=operand.undef and not operand.is_def,
                renamable=named.is_virtual,
            )
            if operand.is_def and operand.sub and operand.undef:
                wholes[Reg(whole, is_def=True, implicit=True, dead=dead)] = None
        if tuple(operands) != inst.operands:
            inst.rewrite(operands=[*operands, *wholes])


def _tied_twin(inst: Instruction, use: Reg) -> Reg | None:
    """`undef` reads of one register see one value. If one of them is tied, this is the result that they all read."""
    if use.undef and not use.is_def:
        for position, other in enumerate(inst.operands):
            is_twin = type(other) is Reg and other.name == use.name and other.undef and not other.is_def
            if is_twin and (tied := inst.tied_def(position)) is not None:
                return inst.reg(tied)
        if inst.info.is_opaque:
            return next((result for result in inst.defs if result.name == use.name), None)
    return None


def physical_part(inst: Instruction, register: str, sub: str | None) -> str:
    part = register if sub is None else inst.block.function.machine.registers.sub_register(register, sub)
    if part is None:
        raise inst.error(f"the class of a register here includes {register}, which has no part {sub}")
    return part


def _register(step: CodeStep, chooser: Chooser, inst: Instruction, operand: Reg) -> str:
    if not operand.is_virtual:
        return operand.name
    demand = (step.outputs if operand.is_def else step.inputs).get(operand.name)
    if demand is None and len(step.members) > 1:
        demand = step.outputs.get(operand.name)
    if demand is not None:
        return demand.register
    # An undefined input may be any register that the step does not clobber early.
    early = step.fixed_early
    for result in step.outputs.values():
        early |= chooser.footprints.of(result.register) if result.early else 0
    for register, footprint in chooser.order(operand.name).items():
        if not footprint & early:
            return register
    raise inst.error(f"ran out of registers: {inst.opcode} leaves none for {operand.name}")


def is_identity_copy(step: CodeStep) -> bool:
    """Once its registers are chosen. Only a plain step may still wait for its rewrite."""
    if step.copied is None:
        return False
    if not step.is_plain:
        inst = step.members[0]
        return inst.opcode == "COPY" and not inst.in_bundle and inst.reg(0).name == inst.reg(1).name
    source, target = step.inputs.get(step.copied.name), step.outputs.get(step.target)
    return (source.register if source else step.copied.name) == (target.register if target else step.target)


def must_stay(copy: Instruction) -> bool:
    """An identity copy that also tells of liveness, or carries a label, becomes a KILL, which emits no code."""
    return len(copy.operands) > 2 or copy.reg(1).undef or (bool(copy.attributes) and is_labelled(copy))
