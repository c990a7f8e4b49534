"""Reads and edits the inputs of a PHI, which may have thousands, without going through all of them for each."""

from __future__ import annotations

from collections import defaultdict

from .block import Block
from .function import Function
from .instruction import Instruction
from .operands import Operand, Reg

_MOST_NARROW_INPUTS = 32


def is_wide_phi(inst: Instruction) -> bool:
    return len(inst.operands) // 2 > _MOST_NARROW_INPUTS and inst.is_phi


def replace_uses(function: Function, old: str, new: str, sub: str | None = None) -> None:
    """`Registers.replace_uses`, for a pass that may replace each input of a PHI in turn."""
    for phi in list(filter(is_wide_phi, function.registers.uses(old))):
        function.registers.clear_flags(new)
        _inputs(phi).replace(old, new, sub)
    function.registers.replace_uses(old, new, sub)


def written_by(inst: Instruction) -> list[Reg]:
    """`Instruction.defs`, for code that may ask once for each input of a PHI."""
    return [inst.reg(0)] if is_wide_phi(inst) else inst.defs


def reads_of(phi: Instruction, name: str) -> list[Reg]:
    """The inputs of a PHI that name a register."""
    if is_wide_phi(phi):
        return [phi.reg(position) for position in _inputs(phi).positions.get(name, ())]
    return [use for use in phi.uses if use.name == name]


def prune_phis(block: Block) -> None:
    """Drop the inputs from blocks that are no longer predecessors: once, for all the edges that went."""
    sources = set(block.predecessors)
    for phi in block.phis:
        kept = [operand for value, source in phi.incoming if source in sources for operand in (value, source.ref)]
        if len(kept) < len(phi.operands) - 1:
            phi.rewrite(operands=[phi.operands[0], *kept])


class _Inputs:
    """Where each register stands in a PHI. It holds for as long as the PHI has these very operands."""

    def __init__(self, phi: Instruction) -> None:
        self._phi = phi
        self.operands = phi.operands
        self._editable: list[Operand] = list(phi.operands)
        self.positions: dict[str, list[int]] = defaultdict(list)
        for position, operand in enumerate(phi.operands):
            if type(operand) is Reg and not operand.is_def:
                self.positions[operand.name].append(position)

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
        self.operands = phi.operands = tuple(self._editable)
        phi.text = None
        function.version += 1


class _Tables(dict[Instruction, _Inputs]):
    cfg_only = True  # each table is checked as it is used

    def __init__(self, function: Function) -> None:
        super().__init__()


def _inputs(phi: Instruction) -> _Inputs:
    tables = phi.block.function.analysis(_Tables)
    if phi not in tables or tables[phi].operands is not phi.operands:
        tables[phi] = _Inputs(phi)
    return tables[phi]
