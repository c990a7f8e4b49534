"""`dce`: removes instructions that have no effect and whose results nobody needs."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, cached_property

from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import LiveRegisters
from mirtool.ir import Block, Function, Instruction, Property, Reg
from mirtool.machine import Machine
from mirtool.transform.base import Log, Pass
from mirtool.transform.dead_code import is_discarded, is_machine_state, is_removable, only_computes


class Dce(Pass):
    """Remove instructions whose results are never needed."""

    name = "dce"

    def run(self, function: Function, log: Log) -> None:
        dead = _Demand(function).unneeded()
        rules = instruction_rules(function.machine)
        if dead and rules.counts_on_distances(function):
            reason = f"dead instructions may be {rules.distance_role}"
            log.note(dead[0].line, f"dce leaves '{function.name}' alone: {reason}")
            return
        for inst in dead:
            inst.erase()
        if dead:
            log.count("dead-instruction", len(dead))


class _Demand:
    """Works back from the instructions with effects, so that a cycle of values that only feed each other is dead."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._machine = function.machine
        self._target = instruction_rules(function.machine)
        self._roots: list[Instruction] = []
        self._candidates: dict[Instruction, None] = {}
        self._physical_inputs: dict[Instruction, list[Instruction]] = defaultdict(list)
        for block in function.blocks:
            self._classify(block)

    def unneeded(self) -> list[Instruction]:
        defs, unneeded = self._function.registers.defs, self._candidates
        seen: set[str] = set()
        pending = self._roots
        for root in pending:
            unneeded.pop(root, None)
        while pending and unneeded:
            inst = pending.pop()
            inputs = self._physical_inputs.pop(inst, [])
            for operand in inst.operands:
                if type(operand) is Reg and not operand.is_def and operand.name not in seen:
                    seen.add(operand.name)
                    inputs += defs(operand.name)
            for source in inputs:
                if source in unneeded:
                    del unneeded[source]
                    pending.append(source)
        return list(unneeded)

    def _classify(self, block: Block) -> None:
        writers: dict[int, Instruction] = {}  # by unit: the candidate whose value it holds
        for inst in block:
            if inst.is_debug:
                continue
            if writers:
                self._follow_physical(inst, writers)
            if is_removable(inst):
                self._candidates[inst] = None
            elif only_computes(inst) and (units := self._tracked_units(inst)):
                self._candidates[inst] = None
                writers.update(dict.fromkeys(units, inst))
            else:
                self._roots.append(inst)
        if writers:
            live_out = LiveRegisters(block).units if self._lists_live_out(block) else writers
            self._roots += [writer for unit, writer in writers.items() if unit in live_out]

    def _follow_physical(self, inst: Instruction, writers: dict[int, Instruction]) -> None:
        """Link `inst` to the writers of what it reads, and forget those that it overwrites."""
        units = self._machine.registers.units
        physical = [operand for operand in inst.operands if type(operand) is Reg and operand.name[0] == "$"]
        if inst.info.is_opaque or inst.in_bundle or any(map(self._changes_lanes, physical)):
            self._roots += writers.values()
            writers.clear()
        for operand in physical:
            if not operand.is_def and not operand.undef:
                self._physical_inputs[inst] += [writers[unit] for unit in units(operand.name) if unit in writers]
        for operand in physical:
            if operand.is_def and not inst.info.is_predicable:
                for unit in units(operand.name):
                    writers.pop(unit, None)
        if inst.info.is_predicable and any(operand.is_def for operand in physical):
            # It may not run, and then what it would overwrite lives on.
            self._roots += [writers[unit] for operand in physical for unit in units(operand.name) if unit in writers]

    def _changes_lanes(self, operand: Reg) -> bool:
        """Once the active lanes change, overwriting a vector register leaves some lanes of the old value."""
        return operand.is_def and operand.name in self._target.lane_registers

    def _tracked_units(self, inst: Instruction) -> list[int]:
        """The units of the physical results, if each of those matters only where it is seen to be read."""
        units: list[int] = []
        for written in inst.defs:
            if written.is_physical and not is_discarded(self._machine, written):
                if not self._is_tracked(inst, written):
                    return []
                units += self._machine.registers.units(written.name)
        return units

    def _is_tracked(self, inst: Instruction, written: Reg) -> bool:
        table = self._machine.registers
        if is_machine_state(self._machine, written.name):
            return False
        if written.name in inst.info.implicit_defs or table.is_constant(written.name):
            return True
        # On a CPU, a platform or a command line can reserve any register, and the file does not say which.
        return self._target.has_lanes and self._own_units.isdisjoint(table.units(written.name))

    @cached_property
    def _own_units(self) -> frozenset[int]:
        """The registers to which this function may have given a role."""
        named = re.findall(r"\$\w+", self._function.header.raw("machineFunctionInfo") or "")
        return _callee_saved_units(self._machine).union(*map(self._machine.registers.units, named))

    def _lists_live_out(self, block: Block) -> bool:
        """Whether the successors' `liveins` name all that is needed after the block."""
        if block.successors:
            return self._function.has(Property.TRACKS_LIVENESS)
        # Once there is an epilogue, the registers that it restores are live with no mention on the return.
        return not (block.last and block.last.info.is_return and self._restores_registers)

    @cached_property
    def _restores_registers(self) -> bool:
        frame = "".join(self._function.header.raw(key) or "" for key in ("stack", "fixedStack"))
        return "$" in frame


@cache
def _callee_saved_units(machine: Machine) -> frozenset[int]:
    table = machine.registers
    return frozenset[int]().union(*map(table.units, table.callee_saved))
