"""Cuts in the control-flow graph. Each leaves branches, successors and jump tables in step; `repair` does the rest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from mirtool.analysis.control_flow import BlockOrder
from mirtool.analysis.instructions import instruction_rules
from mirtool.errors import MirError
from mirtool.ir import Block, BlockRef, Builder, Function, Instruction, Property


def with_known_ends(function: Function) -> Function:
    """Without tables, a return seems to fall through. But where llc lists successors, it lists all that there are."""
    listing = {block for block in function.blocks if any(line.kind == "successors" for line in block.heading)}
    for block in function.blocks if listing and not function.machine.has_tables else ():
        is_unknown = block.last is not None and function.machine.opcode(block.last.opcode) is None
        if is_unknown and block not in listing and block.successors and not _branches(block):
            block.set_successors([])
    return function


def later_blocks(function: Function) -> list[Block]:
    return function.blocks[1:]


def bypass_blocks(function: Function, chosen: Sequence[Block]) -> None:
    """An edge into a removed block goes on to the nearest one that stays, if there is any."""
    jumps, gone, unreachable = _Jumps(function), set(chosen), _unreachable(function)
    falls: dict[Block, Block] = {}
    for block in function.blocks:
        if block in gone:
            continue
        fall = _fall_through(block)
        for old in [successor for successor in dict.fromkeys(block.successors) if successor in gone]:
            last, new = _way_out(old, gone)
            if new is None:
                _drop_edge(block, old)
            else:
                if new not in block.successors:
                    _copy_inputs(new, last, block)
                block.redirect(old, new)
            fall = new if fall is old else fall
        if fall is None and not _ends_flow(block) and (ways := _branches(block)):  # the other way out has gone
            fall = ways[-1].targets[0]
        if fall is not None:
            falls[block] = fall
    _remove(function, gone | (_unreachable(function) - unreachable))
    for block, fall in falls.items():
        if function.has_block(block.number):
            jumps.lead(block, fall)


def forks(function: Function) -> list[Block]:
    return [block for block in function.blocks if len(block.successors) > 1 or len(_branches(block)) > 1]


def take_first_edges(function: Function, chosen: Sequence[Block]) -> None:
    _decide(function, {block: block.successors[0] for block in chosen if block.successors})


def take_last_edges(function: Function, chosen: Sequence[Block]) -> None:
    _decide(function, {block: block.successors[-1] for block in chosen if block.successors})


def branching_blocks(function: Function) -> list[Block]:
    """All that do anything but fall into the next block."""
    *earlier, last = function.blocks
    turning = [block for block in earlier if _exits(block) or block.successors != [function.block_after(block)]]
    return [*turning, last] if _branches(last) else turning


def straighten(function: Function, chosen: Sequence[Block]) -> None:
    """Each block falls into the next, so both arms of a branch stay without it."""
    _decide(function, {block: function.block_after(block) for block in chosen})
    for name in function.registers.names():
        function.registers.clear_flags(name)


def sole_successors(function: Function) -> list[Block]:
    return [block for block in function.blocks[1:] if _is_sole_successor(block)]


def merge_blocks(function: Function, chosen: Sequence[Block]) -> None:
    jumps = _Jumps(function)
    for block in filter(_is_sole_successor, chosen):
        [above], fall = block.predecessors, _fall_through(block)
        for branch in _exits(above):
            branch.erase()
        named = {each.register for each in above.liveins} | {result.name for inst in above for result in inst.defs}
        above.set_liveins([*above.liveins, *(each for each in block.liveins if each.register not in named)])
        for inst in list(block):
            if inst.is_phi:
                inst.rewrite("COPY", inst.operands[:2])
        # Taken from the end, the instructions of a bundle stay one.
        moved = [(inst, inst.bundled) for inst in block]
        for inst, _ in reversed(moved):
            inst.erase()
        for inst, is_bundled in moved:
            above.insert(inst, reads_live=True).bundled = is_bundled
        for successor in block.successors:
            successor.rename_incoming(block, above)
        above.set_successors(block.successors, block.probabilities)
        _remove(function, {block})
        if fall is not None:
            jumps.lead(above, fall)


def _is_sole_successor(block: Block) -> bool:
    sources = block.predecessors
    return len(sources) == 1 and sources[0] is not block and sources[0].successors == [block]


def _decide(function: Function, taken: dict[Block, Block | None]) -> None:
    jumps, unreachable = _Jumps(function), _unreachable(function)
    for block, only in taken.items():
        for branch in _exits(block):
            branch.erase()
        block.set_successors([only] if only else [])
    _remove(function, _unreachable(function) - unreachable)
    for block, only in taken.items():
        if only and function.has_block(block.number):
            jumps.lead(block, only)


def _branches(block: Block) -> list[Instruction]:
    return [
        inst for inst in block if not inst.is_phi and inst.targets and (inst.info.is_terminator or inst.info.is_opaque)
    ]


def _exits(block: Block) -> list[Instruction]:
    return list(dict.fromkeys([*block.terminators, *_branches(block)]))


def _ends_flow(block: Block) -> bool:
    """Whether control cannot run past the block's end. Without tables, a last branch is taken to say so."""
    last = next((inst for inst in reversed(block) if not inst.is_debug), None)
    if last is not None and block.function.machine.opcode(last.opcode) is None:
        return bool(last.targets) and set(block.successors) <= {to for inst in _branches(block) for to in inst.targets}
    return not block.can_fall_through


def _fall_through(block: Block) -> Block | None:
    following = block.function.block_after(block)
    is_ordinary = following is not None and following in block.successors and not following.is_landing_pad
    return following if is_ordinary and not _ends_flow(block) else None


def _unreachable(function: Function) -> set[Block]:
    order = function.analysis(BlockOrder)
    return {block for block in function.blocks if not order.is_reachable(block)}


def _way_out(start: Block, gone: Collection[Block]) -> tuple[Block, Block | None]:
    """The nearest edge that leaves the removed blocks."""
    queue, seen = [] if start.is_landing_pad else [start], {start}
    for block in queue:
        for successor in block.successors:
            if successor not in seen and not successor.is_landing_pad:
                if successor not in gone:
                    return block, successor
                seen.add(successor)
                queue.append(successor)
    return start, None


def _copy_inputs(block: Block, old: Block, new: Block) -> None:
    for phi in block.phis:
        values = [value for value, source in phi.incoming if source is old]
        phi.rewrite(operands=[*phi.operands, *(operand for value in values[:1] for operand in (value, new.ref))])


def _drop_edge(block: Block, successor: Block) -> None:
    for branch in _branches(block):
        if successor in branch.targets:
            branch.erase()
    block.remove_successor(successor)


def _remove(function: Function, gone: set[Block]) -> None:
    staying = [block for block in function.blocks if block not in gone]
    for index, numbers in function.jump_tables().items():
        listed = [function.block(number) for number in dict.fromkeys(numbers) if function.has_block(number)]
        other = next((block for block in listed if block not in gone), staying[-1])
        for block in listed:
            if block in gone:
                function.retarget_jump_table(index, block, other)
    for block in gone:
        block.set_successors([])
    for block in staying:
        for inst in block:
            if inst.is_phi:
                kept = [each for value, source in inst.incoming if source not in gone for each in (value, source.ref)]
                if len(kept) < len(inst.operands) - 1:
                    inst.rewrite(operands=[inst.operands[0], *kept])
            elif not gone.isdisjoint(inst.targets):
                inst.erase()
    for block in [block for block in function.blocks if block in gone]:
        function.remove_block(block)


def _has_inputs(branch: Instruction) -> bool:
    return any(use.is_virtual or use.is_physical for use in branch.uses)


class _Jumps:
    """Makes unconditional branches. Where the target names no opcode for them, one in the function is the model."""

    def __init__(self, function: Function) -> None:
        is_generic = bool(function.registers.types) and not function.has(Property.SELECTED)
        self._opcode = "G_BR" if is_generic else instruction_rules(function.machine).jump
        ends = (block.last for block in function.blocks if _ends_flow(block))
        self._model = next((last for last in ends if last and len(last.targets) == 1 and not _has_inputs(last)), None)

    def lead(self, block: Block, target: Block) -> None:
        """Control that runs past the end of `block` must come to `target`."""
        if block.function.block_after(block) is target:
            return
        if self._opcode:
            Builder(block).emit(self._opcode, target)
        elif self._model:
            operands = (target.ref if isinstance(each, BlockRef) else each for each in self._model.operands)
            block.insert(Instruction(self._model.opcode, tuple(operands), self._model.info))
        else:
            raise MirError("no unconditional branch is known")
