"""Makes new instructions from the target's tables."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache, lru_cache

from mirtool.machine import Machine, Opcode

from .block import Block
from .instruction import Instruction, describe
from .memory import MemoryOperand
from .operands import Imm, Operand, Reg, definition_of, use_of

OperandLike = Operand | str | int | Block
"""A register may be given by its name, an immediate by its value, and a block as itself."""

_immediate = lru_cache(maxsize=4096, typed=True)(Imm)


class Builder:
    """Inserts before one instruction, or at a block's end, with the debug location of `origin`."""

    __slots__ = ("_before", "_origin", "block", "function")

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
        if flags or memory:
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
    explicit: list[Operand] = []
    extra: list[Operand] = []
    for position, operand in enumerate(given):
        if type(operand) is Reg:
            (extra if operand.implicit else explicit).append(operand)
        elif isinstance(operand, str):
            if info is not None and position < info.def_count:
                explicit.append(definition_of(operand, info.operands[position].early_clobber))
            else:
                explicit.append(use_of(operand))
        elif isinstance(operand, int):
            explicit.append(_immediate(operand))
        else:
            explicit.append(operand.ref if isinstance(operand, Block) else operand)
    if info is not None and (info.implicit_defs or info.implicit_uses):
        explicit += _implicit_operands(info, frozenset(dead))
    return tuple(explicit + extra if extra else explicit)


@cache
def _implicit_operands(info: Opcode, dead: frozenset[str]) -> tuple[Reg, ...]:
    defs = (Reg(name, is_def=True, implicit=True, dead=name in dead) for name in info.implicit_defs)
    return (*defs, *(Reg(name, implicit=True) for name in info.implicit_uses))
