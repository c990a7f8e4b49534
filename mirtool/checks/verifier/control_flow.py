"""Blocks: the order of their instructions, their successors, and their PHIs against their predecessors."""

from __future__ import annotations

from collections import Counter

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Block, BlockRef, Function, Instruction, Reg

from .common import Problems, error_at, has_certain_edges, heading_error


def check_control_flow(function: Function) -> Problems:
    order = function.analysis(BlockOrder)
    is_certain = has_certain_edges(function)
    for block in function.blocks:
        yield from _check_order(block)
        yield from _check_successors(block)
        for inst in block:
            if inst.is_phi:
                yield from _check_phi(inst, is_certain and order.is_reachable(block))


def is_well_formed_phi(inst: Instruction) -> bool:
    operands = inst.operands
    values, sources = (*operands[:1], *operands[1::2]), operands[2::2]
    return (
        len(operands) % 2 == 1
        and all(isinstance(value, Reg) for value in values)
        and all(isinstance(source, BlockRef) for source in sources)
    )


def _check_order(block: Block) -> Problems:
    terminator: Instruction | None = None
    phis_ended = False
    for inst in block:
        if inst.is_phi and phis_ended:
            yield inst.error("a PHI must come before the block's other instructions")
        phis_ended = phis_ended or not inst.is_phi
        if inst.info.is_terminator:
            if inst.opcode != "G_INVOKE_REGION_START":  # the call that it announces follows
                terminator = terminator or inst
        elif terminator and not inst.in_bundle and block.function.machine.opcode(inst.opcode):
            yield inst.error(f"{inst.opcode} is no terminator, but follows the terminator {terminator.opcode}")


def _check_successors(block: Block) -> Problems:
    listed = Counter(block.successors)
    for successor, count in listed.items():
        if count > 1:
            yield heading_error(block, "successors", f"{successor} is listed as a successor twice")
    terminators = block.terminators
    branches = [inst for inst in block if inst.opcode == "INLINEASM_BR"]
    is_plain = all(map(_is_plain_branch, terminators))
    for inst in branches + (terminators if is_plain else []):
        for target in inst.targets:
            if target not in listed:
                yield error_at(inst, target.ref, f"{target} is not among the successors of {block}")
    if not is_plain or not block.function.machine.has_tables or any(inst.info.is_opaque for inst in block):
        return
    following = block.function.block_after(block) if block.can_fall_through else None
    reached = {following, *(target for inst in terminators for target in inst.targets)}
    if terminators and block.can_fall_through and following not in listed:
        where = f"into {following}, which is not among its successors" if following else "off the function's end"
        yield terminators[-1].error(f"{block} may fall {where}")
    for successor in listed:
        if successor not in reached and not successor.is_landing_pad and not successor.is_address_taken:
            yield heading_error(block, "successors", f"{block} neither branches nor falls to its successor {successor}")


def _is_plain_branch(inst: Instruction) -> bool:
    """Whether the instruction can go nowhere but to the block that it names, or on."""
    info = inst.info
    is_direct = info.is_branch and not (info.is_indirect_branch or info.is_generic or inst.in_bundle)
    return is_direct and len(inst.targets) == 1


def _check_phi(phi: Instruction, needs_every_value: bool) -> Problems:
    if not is_well_formed_phi(phi):
        yield phi.error("a PHI takes pairs of a register and a block")
        return
    if not phi.reg(0).is_virtual:
        yield phi.error("a PHI must define a virtual register")
    sources, predecessors = dict.fromkeys(phi.targets), dict.fromkeys(phi.block.predecessors)
    for source in sources:
        if source not in predecessors:
            yield error_at(phi, source.ref, f"{source} is not a predecessor of {phi.block}")
    for predecessor in predecessors if needs_every_value else ():
        if predecessor not in sources:
            yield phi.error(f"this PHI has no value for the predecessor {predecessor}")
