"""Edges of the control-flow graph: which are ordinary, and how to put a new block on one."""

from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import CERTAIN, Block, Builder, Instruction


def is_side_entry(block: Block) -> bool:
    """Whether control may come here from the middle of a predecessor."""
    return block.is_landing_pad or "inlineasm-br-indirect-target" in block.attributes


def can_split_edge(source: Block, target: Block) -> bool:
    """Whether the edge is an ordinary one: a fall-through, or a direct branch that can be pointed elsewhere."""
    if (
        instruction_rules(source.function.machine).jump is None
        or target not in source.successors
        or target.is_address_taken
    ):
        return False
    if any(successor.is_landing_pad for successor in source.successors):
        return False
    terminators = source.terminators
    if not all(map(_is_direct_branch, terminators)):
        return False
    for inst in source:
        # Hexagon's loop set-up names a block without branching to it.
        if inst.opcode == "INLINEASM_BR" or (not inst.is_phi and inst not in terminators and target in inst.targets):
            return False
    return target is _fall_through(source) or any(target in branch.targets for branch in terminators)


def split_edge(source: Block, target: Block) -> Block:
    """Return the new block, which is laid out after `source`. `can_split_edge` must hold.

    PHIs are the caller's to change, so that one with many edges is rewritten once.
    """
    function = source.function
    jump = instruction_rules(function.machine).jump
    assert jump is not None
    fall_through = _fall_through(source)
    middle = function.new_block(after=source)
    if fall_through is not None and fall_through is not target:
        Builder(source, origin=source.last).emit(jump, fall_through)
    source.redirect(target, middle)
    middle.set_successors([target], [CERTAIN])
    middle.set_liveins(target.liveins)
    if function.block_after(middle) is not target:
        Builder(middle, origin=source.last).emit(jump, target)
    return middle


def _is_direct_branch(inst: Instruction) -> bool:
    info = inst.info
    if not info.is_branch or info.is_indirect_branch or info.is_generic or info.is_opaque or inst.in_bundle:
        return False
    return len(inst.targets) == 1 and not any(written.is_virtual for written in inst.defs)


def _fall_through(block: Block) -> Block | None:
    following = block.function.block_after(block)
    return following if block.can_fall_through and following in block.successors else None
