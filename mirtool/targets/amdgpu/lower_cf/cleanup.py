"""Removes what lowering leaves with nothing to do: restores, blocks and branches.

The end of an inner region goes when the end of the `if` around it follows at once. A branch around a region goes when
the region is so short that running it with no lanes costs less.

That branch's edge also tells later passes that lanes get to the join without running the region. Without it they
would take a write of a vector register in the region, or a copy that they put there, to reach every lane. So the
edge goes only where no vector value depends on it. Elsewhere it is marked as never taken, and llc drops the branch
after it has allocated registers.
"""

from __future__ import annotations

from functools import cached_property

from mirtool.analysis.liveness import VirtualLiveness
from mirtool.ir import Block, Builder, Instruction, Property, Reg
from mirtool.ir.block import CERTAIN

from .context import Lowering, starting_at

_MOVES = frozenset({"COPY", "REG_SEQUENCE", "INSERT_SUBREG"})
_FREE = frozenset({"IMPLICIT_DEF", "KILL", "S_BRANCH"})
_IGNORING_EXEC = frozenset({"SOPP", "IsMAI", "IsWMMA", "IsSWMMAC"})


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


def drop_short_skips(lowering: Lowering, threshold: int) -> None:
    values = _Values(lowering)
    dropped = []
    for skip in lowering.skips:
        head, join = skip.block, skip.targets[0]
        region = _straight_region(skip, join)
        if not region or len(region) >= threshold or not all(map(is_safe_without_lanes, region)):
            continue
        written = [operand.name for inst in region for operand in inst.defs]
        if any(not values.is_vector(name) and values.is_needed(name, join) for name in written):
            continue  # a scalar is written even if there are no lanes
        if values.has_virtual_vector(join) or any(values.is_needed(name, join) for name in written):
            head.set_successors(head.successors, [0 if block is join else CERTAIN for block in head.successors])
            lowering.log.count("unlikely-skip")
        else:
            dropped.append(skip)
    for skip in dropped:
        skip.block.remove_successor(skip.targets[0])
        skip.erase()
        lowering.log.count("dropped-skip")


def is_safe_without_lanes(inst: Instruction) -> bool:
    """Whether, with exec zero, it does no more than write its scalar results. Only plain arithmetic qualifies."""
    info = inst.info
    if info.has_side_effects or info.may_load or info.may_store or info.is_convergent:
        return False
    if info.is_call or info.is_terminator or inst.in_bundle or not _IGNORING_EXEC.isdisjoint(info.traits):
        return False
    registers = inst.block.function.machine.registers
    if any(operand.is_physical and registers.is_reserved(operand.name) for operand in inst.defs):
        return False  # exec, the mode and other state
    if "VALU" in info.traits:
        return any(name.startswith("$exec") for name in info.implicit_uses)
    return "SALU" in info.traits or inst.opcode in _MOVES


def _straight_region(skip: Instruction, join: Block) -> list[Instruction] | None:
    """The code that `skip` jumps over, if it is one path that nothing else enters."""
    others = [block for block in skip.block.successors if block is not join]
    branches = [inst for inst in skip.block.terminators if join in inst.targets]
    if len(others) != 1 or join not in skip.block.successors or branches != [skip]:
        return None
    region: list[Instruction] = []
    block = others[0]
    while block is not join:
        if len(block.predecessors) != 1 or len(block.successors) != 1:
            return None
        region += [inst for inst in block if not inst.is_debug and inst.opcode not in _FREE]
        block = block.successors[0]
    return region


class _Values:
    """What is live at a join. Nothing is worked out until a region is short and safe."""

    def __init__(self, lowering: Lowering) -> None:
        self._function = lowering.function
        self._is_scalar = lowering.is_scalar

    def is_vector(self, name: str) -> bool:
        if name.startswith("$"):
            return name.startswith(("$vgpr", "$agpr"))
        found = self._function.registers.register_class(name)
        return found is not None and "sgpr" not in found.files

    def is_needed(self, name: str, join: Block) -> bool:
        if name.startswith("%"):
            return self._virtual.is_live_in(name, join)
        if not self._function.has(Property.TRACKS_LIVENESS):
            return True
        return any(self._function.machine.registers.overlap(name, live.register) for live in join.liveins)

    def has_virtual_vector(self, join: Block) -> bool:
        return self._vectors.has_live_in(join)

    @cached_property
    def _virtual(self) -> VirtualLiveness:
        return VirtualLiveness(self._function)

    @cached_property
    def _vectors(self) -> VirtualLiveness:
        names = self._function.registers.names()
        return VirtualLiveness(self._function, [name for name in names if not self._is_scalar(name)])
