"""Facts about lane masks that allow a cheaper lowering."""

from __future__ import annotations

from mirtool.ir import Block, Instruction, Operand, Reg
from mirtool.targets.amdgpu.instructions import writes_exec

from .context import Lowering, before


def simple_ifs(lowering: Lowering, branches: list[Instruction]) -> set[Instruction]:
    """The SI_IFs whose result may hold all the active lanes, and not just those that skip the region.

    It may if it is only ever ORed back into exec, and no lane is killed on the way: that lane would come back.
    """
    found = set()
    known: dict[Block, Block | None] = {}  # by a region's head: its end, or None if it may kill
    for branch in reversed(branches):  # inner regions first, so that no block is walked once for each level
        end = _only_end(lowering, branch)
        if end is not None:
            may_kill = _may_kill_between(lowering, branch.block, end, known)
            known[branch.block] = None if may_kill else end
            if not may_kill:
                found.add(branch)
    return found


def _only_end(lowering: Lowering, branch: Instruction) -> Block | None:
    """The block of the SI_END_CF that alone reads an SI_IF's result."""
    registers = lowering.function.registers
    saved = branch.reg(0)
    users = list(registers.uses(saved.name))
    if len(users) != 1 or users[0].opcode != "SI_END_CF" or registers.definition(saved.name) is not branch:
        return None
    return users[0].block if saved.sub is None else None


def _may_kill_between(lowering: Lowering, start: Block, end: Block, known: dict[Block, Block | None]) -> bool:
    if not lowering.killing_blocks:
        return False
    seen = {end}
    pending = list(start.successors)
    while pending:
        block = pending.pop()
        if block not in seen:
            inner_end = known.get(block, block)
            if inner_end is None or block in lowering.killing_blocks:
                return True
            seen.add(block)
            pending += block.successors if inner_end is block else [inner_end]
    # A kill in the last block counts only if it comes before the SI_END_CF.
    opcodes = [inst.opcode for inst in end if inst.opcode.startswith(("SI_KILL", "SI_DEMOTE", "SI_END_CF"))]
    return any(opcode != "SI_END_CF" for opcode in opcodes[: opcodes.count("SI_END_CF")])


def without_exec(lowering: Lowering, branch: Instruction) -> tuple[Reg, Instruction] | None:
    """For an SI_IF on `exec & x`, which ANDs with exec anyway: `x`, and the AND that it need not read."""
    condition = branch.reg(1)
    masking = lowering.function.registers.definition(condition.name)
    if masking is None or masking.opcode != f"S_AND_B{lowering.lanes}" or masking.info.is_opaque:
        return None
    others = [operand for operand in masking.operands[1:3] if not _holds_exec(lowering, operand, masking)]
    if condition.sub or len(others) != 1 or not isinstance(others[0], Reg) or not others[0].is_virtual:
        return None
    writers = lowering.function.registers.defs(others[0].name)
    for inst in before(branch):
        if inst in writers or writes_exec(inst):
            break
        if inst is masking:
            return others[0].as_use(), masking
    return None


def _holds_exec(lowering: Lowering, operand: Operand, reader: Instruction) -> bool:
    """Whether the operand is exec, or a copy of it that is still up to date."""
    if not isinstance(operand, Reg) or not operand.is_virtual or operand.sub:
        return lowering.is_exec(operand)
    copy = lowering.function.registers.definition(operand.name)
    if copy is None or copy.opcode != "COPY" or not lowering.is_exec(copy.operands[1]) or copy.reg(0).sub:
        return False
    return next((inst for inst in before(reader) if inst is copy or writes_exec(inst)), None) is copy


def masked_breaks(lowering: Lowering, block: Block) -> list[Instruction]:
    """The SI_IF_BREAKs of a block whose condition is sure to be zero in every inactive lane."""
    found = []
    masked = {lowering.exec}
    for inst in block:
        if inst.opcode == "SI_IF_BREAK" and _is_among(inst.operands[1], masked):
            found.append(inst)
        result = _masked_result(lowering, inst, masked)
        for written in inst.defs:
            masked.discard(written.name)
        if inst.info.is_opaque or writes_exec(inst):
            masked = {lowering.exec}
        elif result is not None and result.is_virtual and result.sub is None:
            masked.add(result.name)
    return found


def _masked_result(lowering: Lowering, inst: Instruction, masked: set[str]) -> Reg | None:
    """The lane mask that `inst` writes, if it is zero in every inactive lane."""
    if inst.info.is_opaque or not inst.info.def_count:
        return None
    if inst.opcode.startswith(("V_ADD", "V_SUB")) and "sdst" in inst.info.index:
        return inst.reg(inst.info.index["sdst"])  # the carry
    return inst.reg(0) if _keeps_inactive_zero(lowering, inst, masked) else None


def _keeps_inactive_zero(lowering: Lowering, inst: Instruction, masked: set[str]) -> bool:
    if inst.opcode.startswith("V_CMP_"):
        return True
    operation = inst.opcode.removesuffix(f"_B{lowering.lanes}")
    if operation in ("COPY", "S_ANDN2"):
        return _is_among(inst.operands[1], masked)
    if operation == "S_AND":
        return any(_is_among(operand, masked) for operand in inst.operands[1:3])
    return operation in ("S_OR", "S_XOR") and all(_is_among(operand, masked) for operand in inst.operands[1:3])


def _is_among(operand: object, names: set[str]) -> bool:
    return isinstance(operand, Reg) and operand.name in names and operand.sub is None and not operand.undef
