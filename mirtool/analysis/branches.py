"""Reads and changes the branches that end a block."""

from typing import NamedTuple

from mirtool.analysis.hooks import hooks_for
from mirtool.ir import Block, Builder, Instruction

_PROGRAM_COUNTER = "$pc"  # every Hexagon branch writes it
_MARKERS = ("EH_SjLj_Setup", "FAULTING_OP")  # described as branches, though control leaves by other means


class Exit(NamedTuple):
    """A block's end that holds nothing but direct branches."""

    conditional: list[Instruction]
    jump: Instruction | None  # None: the block falls through
    default: Block  # where control goes if no condition holds


def is_direct_branch(inst: Instruction) -> bool:
    """Whether all that the instruction does is to go, or not to go, to the block that it names."""
    info = inst.info
    if not info.is_branch or info.is_indirect_branch or info.is_opaque or inst.in_bundle or inst.opcode in _MARKERS:
        return False
    return len(inst.targets) == 1 and all(written.name == _PROGRAM_COUNTER for written in inst.defs)


def exit_of(block: Block) -> Exit | None:
    """None unless direct branches and the fall-through account for every successor."""
    branches = block.terminators
    if not all(map(is_direct_branch, branches)) or any(branch.info.is_barrier for branch in branches[:-1]):
        return None
    before = next((inst for inst in reversed(block) if not inst.is_debug and inst not in branches), None)
    if before is not None and (before.info.is_opaque or before.info.is_barrier):
        return None
    jump = branches.pop() if branches and branches[-1].info.is_barrier else None
    default = jump.targets[0] if jump else block.function.block_after(block)
    if default is None or {default, *(branch.targets[0] for branch in branches)} != set(block.successors):
        return None
    return Exit(branches, jump, default)


def append_jump(block: Block, target: Block) -> None:
    """End the block with an unconditional branch. The successors are the caller's to change."""
    opcode = hooks_for(block.function.machine).jump
    assert opcode is not None
    Builder(block, origin=block.first_terminator).emit(opcode, target)


def drop_needless_branches(block: Block) -> None:
    """Erase the conditions of a block with one successor, and a jump to the next block."""
    end = exit_of(block)
    if end is None:
        return
    if len(set(block.successors)) == 1:
        for branch in end.conditional:
            branch.erase()
    if end.jump is not None and end.default is block.function.block_after(block):
        end.jump.erase()
