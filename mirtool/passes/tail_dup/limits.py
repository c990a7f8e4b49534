"""What must not be duplicated, changed or removed."""

from __future__ import annotations

import re

from mirtool.analysis.instructions import exit_of, instruction_rules, is_direct_branch
from mirtool.ir import Block, Function, Imm, Instruction, Property
from mirtool.ir.operands import McSymbol, without_target_flags
from mirtool.transform.base import is_labelled

from .wide_phis import WidePhis

_ENTERED_SPECIALLY = ("landing-pad", "ehfunclet-entry", "ehscope-entry", "inlineasm-br-indirect-target")
_CONVERGENT_ASM = 32  # in the flags that follow the text of inline assembly


def obstacle(function: Function) -> str | None:
    """Why the whole function has to stay as it is."""
    registers = function.registers
    if any(registers.defs(name) for name in registers.types) and not function.has(Property.SELECTED):
        return "its instructions are not selected yet"
    if any(word.startswith("bbsections") for block in function.blocks for word in block.attributes):
        return "its blocks are assigned to sections"
    if instruction_rules(function.machine).counts_on_distances(function):
        return "its branches may be a hazard's wait states"
    phis = [phi for block in function.blocks for phi in block.phis]
    if phis and not function.has(Property.SSA):
        return "it has PHIs but is not in SSA form"
    for phi in phis:
        if not phi.operands or {source for _, source in phi.incoming} != set(phi.block.predecessors):
            return f"a PHI in bb.{phi.block.number} does not list that block's predecessors"
    return None


class Limits:
    def __init__(self, function: Function, wide_phis: WidePhis) -> None:
        self._function = function
        self._wide_phis = wide_phis
        self._provided: dict[tuple[Instruction, str], bool] = {}  # just after an instruction
        self._rules = instruction_rules(function.machine)
        self._in_tables = {number for table in function.jump_tables().values() for number in table}
        # The header names the blocks that get the prologue and the epilogue.
        header = function.header.text.replace(function.header.raw("jumpTable") or "", "")
        self._fixed = {int(number) for number in re.findall(r"%bb\.(\d{1,9})", re.sub("#.*", "", header))}
        # `asm goto` and hardware loops name blocks, and are no branches that could be changed.
        for inst in function.instructions():
            if not (inst.is_phi or inst.info.is_terminator) and (inst.targets or inst.opcode == "INLINEASM_BR"):
                self._fixed.update(block.number for block in (inst.block, *inst.targets))

    def must_stay(self, block: Block) -> bool:
        """Whether something other than a branch holds the block's address."""
        return block.is_address_taken or block.number in self._in_tables

    def may_change(self, source: Block) -> bool:
        """Whether the block's branches may be replaced."""
        return source.number not in self._fixed and exit_of(source) is not None

    def may_extend(self, source: Block, tail: Block) -> bool:
        if len(set(source.successors)) > 1 or not self.may_change(source):
            return False
        # A block may list a live-in that a predecessor never writes. The copy would read an undefined register.
        overlap = self._function.machine.registers.overlap
        code = (inst for inst in tail if not (inst.is_debug or inst.is_phi))
        read = {operand.name for inst in code for operand in inst.uses if operand.is_physical}
        needed = (name for name, _ in tail.liveins if any(overlap(name, other) for other in read))
        return all(self._provides(source, name) for name in needed)

    def may_copy(self, tail: Block) -> bool:
        if tail.number in self._fixed or tail in tail.successors:
            return False
        if any(map(_is_entered_specially, (tail, *tail.successors))) or not all(map(_is_duplicable, tail)):
            return False
        return not self._rules.has_lanes or self._is_safe_for_lanes(tail)

    def _is_safe_for_lanes(self, tail: Block) -> bool:
        """A new PHI would carry only the lanes that are active at its place, so none may be needed."""
        registers = self._function.registers
        for written in (operand for inst in tail for operand in inst.defs):
            if written.name in self._rules.lane_registers:
                return False
            if any(not reader.is_phi and reader.block is not tail for reader in registers.uses(written.name)):
                return False
            if any(source is not tail for source in self._wide_phis.sources_of(written.name)):
                return False
        return True

    def _provides(self, block: Block, register: str) -> bool:
        """Whether some part of a physical register has a value at the block's end.

        A block may take in one tail after another, so the search goes on from where the last one began.
        """
        table = self._function.machine.registers
        if table.is_reserved(register):
            return True
        start = None
        for inst in reversed(block):
            if start is None and not inst.info.is_terminator:
                start = inst
            answer = self._provided.get((inst, register))
            if answer is not None or (answer := _leaves_value(inst, register)) is not None:
                break
        else:
            answer = any(table.overlap(name, register) for name, _ in block.liveins)
        if start is not None:
            self._provided[start, register] = answer
        return answer


def _leaves_value(inst: Instruction, register: str) -> bool | None:
    """None if the instruction neither writes nor kills the register."""
    table = inst.block.function.machine.registers
    if written := [operand for operand in inst.defs if table.overlap(operand.name, register)]:
        return not all(operand.dead for operand in written)
    if any(operand.kill and table.units(register) <= table.units(operand.name) for operand in inst.uses):
        return False
    return None


def _is_entered_specially(block: Block) -> bool:
    return any(word in _ENTERED_SPECIALLY for word in block.attributes)


def _is_duplicable(inst: Instruction) -> bool:
    info = inst.info
    if info.is_opaque or info.is_not_duplicable or info.is_convergent or inst.opcode.startswith("SEH_"):
        return False
    if is_labelled(inst):
        return False
    if any(isinstance(without_target_flags(operand), McSymbol) for operand in inst.operands):
        return False
    if inst.opcode == "INLINEASM":
        return not any(not isinstance(flags, Imm) or flags.value & _CONVERGENT_ASM for flags in inst.operands[1:2])
    if not info.is_terminator or is_direct_branch(inst):
        return True
    leaves = info.is_indirect_branch or (info.is_return and not inst.block.successors)
    return leaves and not inst.in_bundle and not any(written.is_virtual for written in inst.defs)
