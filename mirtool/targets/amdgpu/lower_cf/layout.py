"""Removes the blocks and branches that lowering leaves with nothing to do."""

from __future__ import annotations

from mirtool.ir import Block, Builder, Instruction

from .context import Lowering


def remove_empty_blocks(lowering: Lowering, blocks: set[Block]) -> None:
    function = lowering.function
    if "%bb." in (function.header.raw("frameInfo") or ""):
        return  # the prologue has been given a block
    # From the bottom up, so that an edge into a chain of empty blocks moves once.
    for block in reversed(function.blocks[1:]):
        if block in blocks and _only_passes_on(block):
            _bypass(block)
            lowering.log.count("empty-block")


def _only_passes_on(block: Block) -> bool:
    if len(block.successors) != 1 or block.successors[0] is block or block.is_address_taken or block.is_landing_pad:
        return False
    if any(source.last is not None and source.last.info.is_opaque for source in block.predecessors):
        return False  # it may or may not fall through
    return all(inst.is_debug or inst.opcode == "S_BRANCH" for inst in block)


def _bypass(block: Block) -> None:
    function, successor = block.function, block.successors[0]
    for source in list(block.predecessors):
        falls_in = function.block_after(source) is block and source.can_fall_through
        source.redirect(block, successor)
        if falls_in and function.block_after(block) is not successor:
            Builder(source, None, source.last).emit("S_BRANCH", successor)
    function.remove_block(block)


def remove_branches_to_next(lowering: Lowering) -> None:
    """A conditional branch goes too, if control would fall into its target anyway."""
    function = lowering.function
    for block in function.blocks:
        following = function.block_after(block)
        if following is None or following not in block.successors:
            continue
        for branch in reversed(block.terminators):
            if not _is_plain_branch(branch) or branch.targets != [following]:
                break
            branch.erase()
            lowering.log.count("branch-to-next")


def _is_plain_branch(inst: Instruction) -> bool:
    if inst.opcode not in ("S_BRANCH", "S_CBRANCH_EXECZ") or inst.info.is_opaque or inst.in_bundle:
        return False
    return all(key == "debug-location" for key, _ in inst.attributes)
