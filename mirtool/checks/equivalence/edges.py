"""Follows the branches whose target has changed. That such a branch ran says nothing unless it was taken."""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Block, Function, Instruction


class NewEdges:
    def __init__(self, removed: Sequence[Instruction], added: Sequence[Instruction]) -> None:
        old = {(inst.block.number, inst.opcode): inst for inst in removed if inst.targets}
        self._untaken: dict[tuple[Block, Block], Instruction] = {}
        for inst in added:
            twin = old.get((inst.block.number, inst.opcode))
            if twin and _numbers(twin.block.function.blocks) == _numbers(inst.block.function.blocks):
                known = _numbers(twin.targets)
                self._untaken |= {(inst.block, _landing(to)): inst for to in inst.targets if to.number not in known}
        self._taken: set[tuple[Block, Block]] = set()
        self._last: Instruction | None = None

    def begin_trial(self) -> None:
        self._taken, self._last = set(), None

    def watch(self, inst: Instruction) -> None:
        last, self._last = self._last, inst
        if self._untaken and last is not None and last.next is not inst:
            self._taken.add((last.block, inst.block))

    def accept(self) -> None:
        """Counts a trial that showed no difference."""
        for edge in self._taken:
            self._untaken.pop(edge, None)

    def untaken(self) -> Instruction | None:
        return next(iter(self._untaken.values()), None)


def redirected_setup(before: Function, after: Function) -> Instruction | None:
    """One that names another block for a later jump, as a hardware loop's setup does. No run follows that."""
    old = {(inst.block.number, inst.opcode, *_numbers(inst.targets)) for inst in _setups(before)}
    starts = {(inst.opcode, *_numbers(inst.targets)) for inst in _setups(before)}
    places = {(number, opcode) for number, opcode, *_ in old}
    for inst in _setups(after):
        place, targets = (inst.block.number, inst.opcode), _numbers(inst.targets)
        if (*place, *targets) not in old and (place in places or (inst.opcode, *targets) not in starts):
            return inst
    return None


def _setups(function: Function) -> list[Instruction]:
    return [inst for inst in function.instructions() if not (inst.info.is_terminator or inst.is_phi) and inst.targets]


def stray_branches(function: Function) -> list[Instruction]:
    """Those to a block that is no successor. `verify` allows that of a pseudo, but llc goes by both."""
    terminators = (inst for block in function.blocks for inst in block.terminators)
    return [inst for inst in terminators if not set(inst.targets) <= set(inst.block.successors)]


def _numbers(blocks: Sequence[Block]) -> set[int]:
    return {block.number for block in blocks}


def _landing(block: Block) -> Block:
    """The block of the first instruction that runs."""
    while block.last is None and (following := block.function.block_after(block)):
        block = following
    return block
