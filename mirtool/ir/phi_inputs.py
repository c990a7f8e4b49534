"""Reads and edits the inputs of a PHI, which may have thousands, without going through all of them for each."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from .instruction import Instruction
from .operands import BlockRef, Operand, Reg

if TYPE_CHECKING:
    from .block import Block
    from .function import Function

_MOST_NARROW_INPUTS = 32


def is_wide_phi(inst: Instruction) -> bool:
    return len(inst.operands) // 2 > _MOST_NARROW_INPUTS and inst.is_phi


def replace_uses(function: Function, old: str, new: str, sub: str | None = None) -> None:
    """`Registers.replace_uses`, for a pass that may replace each input of a PHI in turn."""
    for phi in list(filter(is_wide_phi, function.registers.uses(old))):
        function.registers.clear_flags(new)
        _inputs(phi).replace(old, new, sub)
    function.registers.replace_uses(old, new, sub)


def rename_source(phi: Instruction, old: BlockRef, new: BlockRef) -> None:
    if is_wide_phi(phi):
        _inputs(phi).rename_source(old, new)
    elif old in phi.operands:
        phi.rewrite(operands=[new if operand == old else operand for operand in phi.operands])


def written_by(inst: Instruction) -> list[Reg]:
    """`Instruction.defs`, for code that may ask once for each input of a PHI."""
    return [inst.reg(0)] if is_wide_phi(inst) else inst.defs


def reads_of(phi: Instruction, name: str) -> list[Reg]:
    """The inputs of a PHI that name a register."""
    if is_wide_phi(phi):
        return [phi.reg(position) for position in _inputs(phi).positions.get(name, ())]
    return [use for use in phi.uses if use.name == name]


def inputs_from(phi: Instruction, source: Block) -> list[Reg]:
    """What a PHI takes from a predecessor, which it may list twice."""
    if is_wide_phi(phi):
        return [phi.reg(position - 1) for position in _inputs(phi).sources.get(source.number, ())]
    return [value for value, block in phi.incoming if block is source]


def prune_phis(block: Block) -> None:
    """Drop the inputs from blocks that are no longer predecessors: once, for all the edges that went."""
    sources = set(block.predecessors)
    for phi in block.phis:
        kept = [operand for value, source in phi.incoming if source in sources for operand in (value, source.ref)]
        if len(kept) < len(phi.operands) - 1:
            phi.rewrite(operands=[phi.operands[0], *kept])


class PhiInputs:
    """Where each register and each block stands in a PHI. It holds for as long as the PHI has these very operands."""

    def __init__(self, phi: Instruction) -> None:
        self._phi = phi
        self.operands = phi.operands
        self._editable: list[Operand] = list(phi.operands)
        self.positions: dict[str, list[int]] = defaultdict(list)
        self.sources: dict[int, list[int]] = defaultdict(list)
        for position, operand in enumerate(phi.operands):
            if type(operand) is Reg and not operand.is_def:
                self.positions[operand.name].append(position)
            elif type(operand) is BlockRef:
                self.sources[operand.number].append(position)

    def rename_source(self, old: BlockRef, new: BlockRef) -> None:
        if positions := self.sources.pop(old.number, None):
            for position in positions:
                self._editable[position] = new
            self.sources[new.number] += positions
            self._commit()

    def replace(self, old: str, new: str, sub: str | None) -> None:
        phi, function = self._phi, self._phi.block.function
        positions = self.positions.pop(old)
        before = [phi.reg(position) for position in positions]
        for position, use in zip(positions, before, strict=True):
            self._editable[position] = function.registers.redirected(use, new, sub)
        self.positions[new] += positions
        # The index goes through all that an instruction holds, so it is shown only the inputs that changed.
        phi.operands = tuple(self._editable[position] for position in positions)
        function.registers.reindex(phi, before)
        self._commit()

    def _commit(self) -> None:
        self.operands = self._phi.operands = tuple(self._editable)
        self._phi.text = None
        self._phi.block.function.version += 1


def _inputs(phi: Instruction) -> PhiInputs:
    tables = phi.block.function.phi_tables
    if phi not in tables or tables[phi].operands is not phi.operands:
        tables[phi] = PhiInputs(phi)
    return tables[phi]
