"""After legalization, a rule may create only what is certain to be legal."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from mirtool.ir import Function, Instruction, Property, Reg, TypedFloat, TypedInt
from mirtool.transform.policy import policy_for, query_of


class LegalForms:
    """An instruction is legal if the legalized function had one of the same opcode, types, banks and accesses.

    Until there are banks, of which they know nothing, it is also legal if the rules of `legalize` say so.
    """

    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._forms = {self._form(inst) for inst in function.instructions() if inst.info.is_generic}
        self._target_allows = _rules_of_target(function)

    def allows(self, inst: Instruction) -> bool:
        return not inst.info.is_generic or self._form(inst) in self._forms or self._target_allows(inst)

    def _form(self, inst: Instruction) -> Hashable:
        types, classes = self._registers.types, self._registers.classes
        operands = tuple(
            (types.get(operand.name), classes.get(operand.name)) if isinstance(operand, Reg) else operand
            for operand in inst.operands
            if not isinstance(operand, TypedInt | TypedFloat)
        )
        accesses = tuple((access.type, access.align, access.orderings) for access in inst.memory)
        return inst.opcode, operands, accesses


def _rules_of_target(function: Function) -> Callable[[Instruction], bool]:
    policy = None if function.has(Property.BANKS_SELECTED) else policy_for(function.machine)
    return lambda inst: policy is not None and policy.is_legal(query_of(function, inst))
