"""After legalization, a rule may create only what is certain to be legal."""

from __future__ import annotations

from collections.abc import Hashable

from mirtool.ir import Function, Instruction, Reg, TypedFloat, TypedInt


class SeenForms:
    """An instruction is legal if the legalized function had one of the same opcode, types, banks and accesses."""

    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._forms = {self._form(inst) for inst in function.instructions() if inst.info.is_generic}

    def allows(self, inst: Instruction) -> bool:
        return not inst.info.is_generic or self._form(inst) in self._forms

    def _form(self, inst: Instruction) -> Hashable:
        types, classes = self._registers.types, self._registers.classes
        operands = tuple(
            (types.get(operand.name), classes.get(operand.name)) if isinstance(operand, Reg) else operand
            for operand in inst.operands
            if not isinstance(operand, TypedInt | TypedFloat)
        )
        accesses = tuple((access.type, access.align, access.orderings) for access in inst.memory)
        return inst.opcode, operands, accesses
