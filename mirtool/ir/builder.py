"""Makes new instructions from the target's tables."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from mirtool.machine import Machine, Opcode

from .block import Block
from .instruction import Instruction, describe
from .memory import MemoryOperand
from .operands import Imm, Operand, Reg

OperandLike = Operand | str | int | Block
"""A register may be given by its name, an immediate by its value, and a block as itself."""


class Builder:
    """Inserts before one instruction, or at a block's end, with the debug location of `origin`."""

    def __init__(self, block: Block, before: Instruction | None = None, origin: Instruction | None = None) -> None:
        self.block = block
        self.function = block.function
        self._before = before
        self._origin = origin or before

    @classmethod
    def before(cls, inst: Instruction) -> Builder:
        return cls(inst.block, inst)

    @classmethod
    def after(cls, inst: Instruction) -> Builder:
        return cls(inst.block, inst.next, inst)

    def emit(
        self,
        opcode: str,
        *operands: OperandLike,
        dead: Collection[str] = (),
        flags: Iterable[str] = (),
        memory: Iterable[MemoryOperand] = (),
    ) -> Instruction:
        """Give the definitions first. The opcode's implicit operands are added; `dead` names those nobody reads."""
        machine = self.function.machine
        complete = complete_operands(machine, opcode, operands, dead)
        inst = Instruction(opcode, complete, describe(machine, opcode, complete))
        inst.flags, inst.memory = tuple(flags), tuple(memory)
        if self._origin is not None:
            inst.line = self._origin.line
            if self._origin.attributes:
                inst.attributes = tuple(pair for pair in self._origin.attributes if pair[0] == "debug-location")
        return self.block.insert(inst, self._before)


def complete_operands(
    machine: Machine, opcode: str, given: Iterable[OperandLike], dead: Collection[str] = ()
) -> tuple[Operand, ...]:
    """The whole operand list for `opcode`: the explicit operands, the opcode's implicit ones, then any others."""
    info = machine.opcode(opcode)
    def_count = info.def_count if info else 0
    explicit: list[Operand] = []
    extra: list[Operand] = []
    for position, operand in enumerate(given):
        if isinstance(operand, str):
            early = info is not None and position < def_count and info.operands[position].early_clobber
            explicit.append(Reg(operand, is_def=position < def_count, early_clobber=early))
        elif isinstance(operand, int):
            explicit.append(Imm(operand))
        elif isinstance(operand, Block):
            explicit.append(operand.ref)
        else:
            (extra if isinstance(operand, Reg) and operand.implicit else explicit).append(operand)
    if info is None:
        return (*explicit, *extra)
    return (*explicit, *_implicit_operands(info, frozenset(dead)), *extra)


@cache
def _implicit_operands(info: Opcode, dead: frozenset[str]) -> tuple[Reg, ...]:
    defs = (Reg(name, is_def=True, implicit=True, dead=name in dead) for name in info.implicit_defs)
    return (*defs, *(Reg(name, implicit=True) for name in info.implicit_uses))
