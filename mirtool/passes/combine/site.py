"""What a rule sees: the instruction that it may replace, the values around it, and a way to build new ones."""

from __future__ import annotations

from mirtool.ir import NO_BANK, Function, Instruction, Property, Type, TypedInt
from mirtool.semantics.value import ones
from mirtool.transform.rewrite import Site as InstructionSite

from .constant_pool import EntryConstants


class Site(InstructionSite):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._has_banks = function.has(Property.BANKS_SELECTED)
        self.is_legalized = function.has(Property.LEGALIZED) or self._has_banks
        self._constants = EntryConstants(function)

    def move_to(self, inst: Instruction) -> None:
        super().move_to(inst)
        self.bank = self.registers.classes[self.results[0]] if self.results and self._has_banks else NO_BANK

    @property
    def all_ones(self) -> int:
        return ones(self.width)

    def definition(self, register: str, *opcodes: str) -> Instruction | None:
        """No rule sees through a truncation that may cut poison off: computing on its source would spread that."""
        inst = super().definition(register, *opcodes)
        if inst is not None and inst.opcode == "G_TRUNC":
            whole = inst.reg(1).name
            return None if self.poison.may_be_in_part_of(whole, self.width_of(whole)) else inst
        return inst

    def scalar_constant(self, value: TypedInt, type: Type) -> str:
        """Until legalization, constants are shared and stand in the entry block, as the IR translator leaves them."""
        if self.is_legalized:
            return super().scalar_constant(value, type)
        name, made = self._constants.get(value, type, self.inst)
        if made is not None:
            self.emitted.append(made)
        return name

    def shared_constant(self, value: TypedInt) -> str | None:
        """Another register that holds the value of this `G_CONSTANT`."""
        if self.is_legalized or not self._constants.has_other(value, self.type, self.inst):
            return None
        shared = self.scalar_constant(value, self.type)
        return shared if self.is_interchangeable(shared, self.results[0]) else None

    def can_stand_in(self, values: list[str]) -> bool:
        """Not every copy between banks exists: none leads from a vector register to a scalar one."""
        if not self._has_banks:
            return True
        return all(map(self.is_interchangeable, self.results, values))
