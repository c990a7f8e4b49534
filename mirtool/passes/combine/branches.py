"""Branches on constants and on inverted conditions. They change edges, so they run between rounds of the rules."""

from __future__ import annotations

from mirtool.ir import CERTAIN, Block, Builder, Function, Instruction, Reg
from mirtool.ir.phi_inputs import prune_phis
from mirtool.transform.base import Log
from mirtool.transform.values import Values

BRANCH_RULES = ("constant-branch", "inverted-branch")


def simplify_branches(function: Function, log: Log, disabled: frozenset[str]) -> bool:
    """Whether anything changed. AMDGPU's control-flow intrinsics need their branches as they are."""
    if function.machine.arch == "amdgpu":
        return False
    values, version = Values(function), function.version
    decided: dict[Block, Block] = {}
    for block in function.blocks:
        targets = _two_ways(values, block)
        if targets is None:
            continue
        branch, *jump = block.terminators
        condition = branch.reg(0).name
        constant, inverted = values.constant(condition), values.match(condition, "G_XOR")
        if constant in (0, 1) and "constant-branch" not in disabled:
            decided[block] = targets[0] if constant else targets[1]
        elif jump and inverted and "inverted-branch" not in disabled and _is_inversion(values, condition, *inverted):
            branch.rewrite(operands=[Reg(inverted[0]), targets[1].ref])
            jump[0].rewrite(operands=[targets[0].ref])
            log.count("inverted-branch")
    if decided:
        _take_decided_edges(function, decided, log)
    return function.version != version


def _is_inversion(values: Values, condition: str, source: str, mask: str) -> bool:
    is_bit = values.width_of(condition) == 1
    return is_bit and values.constant(mask) == 1 and values.is_interchangeable(condition, source)


def _two_ways(values: Values, block: Block) -> tuple[Block, Block] | None:
    """Where a conditional branch goes if it is taken, and if not."""
    terminators = block.terminators
    if [inst.opcode for inst in terminators] not in (["G_BRCOND"], ["G_BRCOND", "G_BR"]):
        return None
    if not all(values.is_plain(inst) and len(inst.targets) == 1 for inst in terminators):
        return None
    taken = terminators[0].targets[0]
    other = terminators[1].targets[0] if terminators[1:] else block.function.block_after(block)
    return (taken, other) if other is not None and {taken, other} == set(block.successors) else None


def _take_decided_edges(function: Function, decided: dict[Block, Block], log: Log) -> None:
    """Instruction selection cannot cope with the blocks that this cuts off, so they must all be able to go."""
    reached, pending = {function.blocks[0]}, [function.blocks[0]]
    while pending:
        block = pending.pop()
        fresh = {decided[block]} - reached if block in decided else set(block.successors) - reached
        reached |= fresh
        pending += fresh
    lost = [block for block in function.blocks if block not in reached]
    in_tables = {number for table in function.jump_tables().values() for number in table}
    if any(block.is_address_taken or block.is_landing_pad or block.number in in_tables for block in lost):
        return
    for block, target in decided.items():
        _jump(block, target, block.terminators)
        log.count("constant-branch")
    for block in lost:
        block.set_successors([])
    for block in function.blocks:
        if block in reached:
            prune_phis(block)
    for block in lost:
        function.remove_block(block)


def _jump(block: Block, target: Block, terminators: list[Instruction]) -> None:
    if block.function.block_after(block) is not target:
        Builder.before(terminators[0]).emit("G_BR", target)
    for inst in terminators:
        inst.erase()
    if len(set(block.successors)) > 1:
        share = block.probabilities[block.successors.index(target)]
        block.set_successors([target], [CERTAIN if share else None])
