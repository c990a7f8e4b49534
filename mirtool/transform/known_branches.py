"""Folds the branches that the bit tracker has decided."""

from __future__ import annotations

from mirtool.analysis.bits import BitTracker
from mirtool.ir import Block, Function

from .base import Log
from .branches import JumpFor, fold_branches


def fold_known_branches(function: Function, tracker: BitTracker, jump_for: JumpFor, log: Log) -> None:
    taken = {block: only for block in function.blocks if (only := _only_way(block, tracker, jump_for))}
    folded = fold_branches(function, taken, jump_for)
    for name, times in (("known-branch", folded.branches), ("unreachable-block", folded.blocks)):
        if times:
            log.count(name, times)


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
