"""What the checkers must know of x86. Above all, the domain forms of one operation compute the same."""

from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import CanonicalForm, CheckRules
from mirtool.ir import Instruction

from .domains import operation
from .immediates import fields_of
from .instructions import commutes


class X86Checks(CheckRules):
    blank_info: ClassVar = {"amxProgModel": "None"}
    ambient_registers = ("$ssp",)
    program_counter = "$rip"

    def canonical_form(self, inst: Instruction) -> CanonicalForm:
        if shared := operation(inst):
            name, immediate = shared.form.opcode, shared.form.immediate
            if immediate is None:
                return CanonicalForm(name, is_symmetric=shared.symmetric)
            last = len(inst.info.operands) - 1
            return CanonicalForm(f"{name} {immediate}", is_symmetric=shared.symmetric, named_operand=last)
        form = super().canonical_form(inst)
        # Commuting may take another opcode.
        return form._replace(
            is_symmetric=form.is_symmetric and any(each.opcode == inst.opcode for each in commutes(inst))
        )

    def immediate_fields(self, inst: Instruction) -> Fields:
        return fields_of(inst)


CHECKS = X86Checks()
