"""Folds the branches that always go one way, and removes the blocks that nothing reaches any more.

Instruction selection cannot cope with blocks that are cut off, so either they can all go, or no branch is folded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mirtool.ir import CERTAIN, Block, Builder, Function, Instruction
from mirtool.ir.phi_inputs import prune_phis

JumpFor = Callable[[Instruction], str | None]
"""The opcode of the plain jump that may take the place of a branch; None keeps the branch."""


class Folded(NamedTuple):
    branches: int
    blocks: int


def generic_jump_for(branch: Instruction) -> str | None:
    """A GPU's branches keep the shape that its control-flow intrinsics need."""
    return "G_BR" if branch.opcode in ("G_BR", "G_BRCOND") and not branch.block.function.machine.wave_size else None


def fold_branches(function: Function, taken: dict[Block, Block], jump_for: JumpFor) -> Folded:
    """`taken` gives the only way out of each block whose branch is decided."""
    if not taken:
        return Folded(0, 0)
    reached = _reached(function, taken)
    lost = [block for block in function.blocks if block not in reached]
    if not _named_elsewhere(function, reached, taken).isdisjoint(lost):
        return Folded(0, 0)
    jumps = {block: (block.terminators[0], only) for block, only in taken.items() if block in reached}
    for block, (_, only) in jumps.items():
        for branch in block.terminators:
            branch.erase()
        if len(set(block.successors)) > 1:
            block.set_successors([only], [CERTAIN if block.probabilities[block.successors.index(only)] else None])
    for block in lost:
        block.set_successors([])
    for block in function.blocks:
        if block in reached:
            prune_phis(block)
    for block in lost:
        function.remove_block(block)
    for block, (branch, only) in jumps.items():
        if function.block_after(block) is not only and (jump := jump_for(branch)):
            Builder(block, origin=branch).emit(jump, only)
    return Folded(len(jumps), len(lost))


def _reached(function: Function, taken: dict[Block, Block]) -> set[Block]:
    pending = function.blocks[:1]
    reached = set(pending)
    while pending:
        block = pending.pop()
        for successor in [taken[block]] if block in taken else block.successors:
            if successor not in reached:
                reached.add(successor)
                pending.append(successor)
    return reached


def _named_elsewhere(function: Function, reached: set[Block], taken: dict[Block, Block]) -> set[Block]:
    """The blocks that something would still name after the folds: an address, a table or a loop set-up."""
    in_tables = {number for table in function.jump_tables().values() for number in table}
    named = {block for block in function.blocks if block.is_address_taken or block.number in in_tables}
    named.update(block for block in function.blocks if block.is_landing_pad)
    for block in reached:
        for inst in block:
            if not inst.is_phi and not (block in taken and inst.info.is_terminator):
                named.update(inst.targets)
    return named
