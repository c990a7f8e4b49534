"""Folds the branches that always go one way, and removes the blocks that nothing reaches any more."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.analysis.bits import BitTracker
from mirtool.ir import CERTAIN, Block, Builder, Function, Instruction
from mirtool.ir.phi_inputs import prune_phis
from mirtool.transform.base import Log

JumpFor = Callable[[Instruction], str | None]


def fold_branches(function: Function, tracker: BitTracker, jump_for: JumpFor, log: Log) -> None:
    taken = {block: only for block in function.blocks if (only := _only_way(block, tracker, jump_for))}
    if not taken:
        return
    reached = _reached(function, taken)
    unreached = [block for block in function.blocks if block not in reached]
    if not _named_elsewhere(function, reached, taken).isdisjoint(unreached):
        return
    jumps = {block: (block.terminators[0], only) for block, only in taken.items() if block in reached}
    for block, (_, only) in jumps.items():
        for branch in block.terminators:
            branch.erase()
        block.set_successors([only], [CERTAIN])
        log.count("known-branch")
    for block in unreached:
        block.set_successors([])
    for block in function.blocks:
        if block in reached:
            prune_phis(block)
    for block in unreached:
        function.remove_block(block)
        log.count("unreachable-block")
    for block, (branch, only) in jumps.items():
        if function.block_after(block) is not only and (jump := jump_for(branch)):
            Builder(block, origin=branch).emit(jump, only)


def _only_way(block: Block, tracker: BitTracker, jump_for: JumpFor) -> Block | None:
    successors = list(dict.fromkeys(block.successors))
    if len(successors) < 2 or not tracker.is_executable(block):
        return None
    live = [successor for successor in successors if tracker.is_edge_executable(block, successor)]
    branches = block.terminators
    if len(live) != 1 or not branches or any(other.is_landing_pad or other.is_address_taken for other in successors):
        return None
    for branch in branches:
        if branch.info.is_opaque or branch.in_bundle or not branch.targets or not jump_for(branch):
            return None
    return live[0]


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
    """The blocks that something would still name after the folds: an address, a jump table or a loop set-up."""
    in_tables = {number for table in function.jump_tables().values() for number in table}
    named = {block for block in function.blocks if block.is_address_taken or block.number in in_tables}
    for block in reached:
        for inst in block:
            if not inst.is_phi and not (block in taken and inst.info.is_terminator):
                named.update(inst.targets)
    return named
