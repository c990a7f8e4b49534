"""Removes the end of an inner region when the end of the `if` around it follows at once."""

from __future__ import annotations

from mirtool.ir import Instruction, Reg

from .context import Lowering, starting_at
from .layout import remove_empty_blocks


def remove_redundant_restores(lowering: Lowering) -> None:
    """Regions nest, so a mask of all the lanes that entered the outer `if` holds those that the inner end restores."""
    if not lowering.allows("redundant-end-cf"):
        return
    redundant = []
    for restore in lowering.restores:
        following = _next_to_need_exec(lowering, restore)
        if following in lowering.restores and lowering.restores[following].name in lowering.whole_masks:
            redundant.append(restore)
    for restore in redundant:
        restore.erase()
        lowering.log.count("redundant-end-cf")
    if redundant and lowering.allows("empty-block"):
        remove_empty_blocks(lowering, {restore.block for restore in redundant})


def _next_to_need_exec(lowering: Lowering, restore: Instruction) -> Instruction | None:
    """The next instruction for which exec matters, if it lies in a later block and no path avoids it."""
    block, first = restore.block, restore.next
    seen = {block}
    while True:
        for inst in starting_at(first):
            if not _ignores_exec(lowering, inst):
                # The ends within one block may come in either order, so nothing says which is the outer one.
                return inst if block is not restore.block else None
        if len(block.successors) != 1 or block.successors[0] in seen:
            return None
        block = block.successors[0]
        first = block.first
        seen.add(block)


def _ignores_exec(lowering: Lowering, inst: Instruction) -> bool:
    info = inst.info
    if inst.is_debug or inst.opcode in ("IMPLICIT_DEF", "KILL", "S_BRANCH"):
        return True
    if info.has_side_effects or info.may_store or info.is_call or info.is_terminator or info.is_generic:
        return False
    if inst.opcode != "COPY" and "SALU" not in info.traits:
        return False
    return all(lowering.is_scalar(operand.name) for operand in inst.operands if isinstance(operand, Reg))
