"""`dce`: removes instructions that have no effect and whose results nobody needs."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, cached_property

from mirtool.analysis.physical_liveness import LiveRegisters
from mirtool.ir import NO_REGISTER, Block, Function, Instruction, Property, Reg
from mirtool.machine import Machine, Opcode

from .base import Log, Pass, is_labelled

_FRAME_FLAGS = frozenset({"frame-setup", "frame-destroy"})


class Dce(Pass):
    """Remove instructions whose results are never needed."""

    name = "dce"

    def run(self, function: Function, log: Log) -> None:
        dead = _Demand(function).unneeded()
        for inst in dead:
            inst.erase()
        if dead:
            log.count("dead-instruction", len(dead))


def is_removable(inst: Instruction) -> bool:
    """Whether all that the instruction does is to write its virtual registers. They may still have readers."""
    if not _only_computes(inst):
        return False
    writes = False
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def:
            writes = True
            if operand.name[0] == "$" and not _is_discarded(inst.block.function.machine, operand):
                return False
    return writes


def erase_if_dead(inst: Instruction) -> int:
    """Erase `inst` if nobody reads its results, and then the inputs that die with it. Returns how many went."""
    registers = inst.block.function.registers
    erased = 0
    pending = [inst]
    while pending:
        inst = pending.pop()
        if inst.placed and not _is_read(inst) and is_removable(inst):
            inst.erase()
            erased += 1
            for operand in inst.operands:
                if type(operand) is Reg and not operand.is_def and (name := operand.name)[0] == "%":
                    pending += registers.defs(name) if len(registers.uses(name)) <= 1 else ()
    return erased


def _is_read(inst: Instruction) -> bool:
    """Whether another instruction reads a virtual register that this one writes."""
    registers = inst.block.function.registers
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def:
            readers = registers.uses(operand.name)
            if len(readers) > (inst in readers):
                return True
    return False


def _only_computes(inst: Instruction) -> bool:
    """Whether the instruction has no effect apart from the registers that it writes."""
    info = inst.info
    if _always_has_effect(info) or inst.in_bundle:
        return False
    if info.may_load and (not inst.memory or any(access.is_ordered for access in inst.memory)):
        return False
    if info.may_raise_fp_exception and "nofpexcept" not in inst.flags:
        return False
    if inst.attributes and is_labelled(inst):
        return False
    return not inst.flags or _FRAME_FLAGS.isdisjoint(inst.flags)


@cache
def _always_has_effect(info: Opcode) -> bool:
    # Inline assembly stays even if it declares no effect, as in LLVM: much of it declares too little.
    is_assembly = info.name.startswith("INLINEASM")
    return info.has_side_effects or info.may_store or info.is_call or info.is_terminator or is_assembly


def _is_discarded(machine: Machine, written: Reg) -> bool:
    return written.name == NO_REGISTER or (written.dead and not _is_machine_state(machine, written.name))


@cache
def _is_machine_state(machine: Machine, register: str) -> bool:
    """Whether a write may matter with no reader in sight, even if it is marked dead, as one to `$exec` does."""
    table = machine.registers
    if table.is_constant(register):
        return False
    pointers = (pointer for pointer in (table.stack_pointer, table.frame_pointer) if pointer)
    if not table.has(register) or table.is_reserved(register):
        return True
    return any(table.overlap(register, pointer) for pointer in pointers)


class _Demand:
    """Works back from the instructions with effects, so that a cycle of values that only feed each other is dead."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._machine = function.machine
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
            elif _only_computes(inst) and (units := self._tracked_units(inst)):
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
        """After a write to `$exec`, overwriting a vector register leaves some lanes of the old value."""
        return operand.is_def and operand.name.startswith("$exec")

    def _tracked_units(self, inst: Instruction) -> list[int]:
        """The units of the physical results, if each of those matters only where it is seen to be read."""
        units: list[int] = []
        for written in inst.defs:
            if written.is_physical and not _is_discarded(self._machine, written):
                if not self._is_tracked(inst, written):
                    return []
                units += self._machine.registers.units(written.name)
        return units

    def _is_tracked(self, inst: Instruction, written: Reg) -> bool:
        table = self._machine.registers
        if _is_machine_state(self._machine, written.name):
            return False
        if written.name in inst.info.implicit_defs or table.is_constant(written.name):
            return True
        # On a CPU, a platform or a command line can reserve any register, and the file does not say which.
        return self._machine.arch == "amdgpu" and self._own_units.isdisjoint(table.units(written.name))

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
