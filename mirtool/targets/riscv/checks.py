"""What the fields of RISC-V's header are if they are left out."""

from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import CheckRules
from mirtool.ir import Instruction

from .immediates import fields_of


class RiscvChecks(CheckRules):
    blank_info: ClassVar = {"varArgsFrameIndex": "0", "varArgsSaveSize": "0"}

    def immediate_fields(self, inst: Instruction) -> Fields:
        return fields_of(inst.info)


CHECKS = RiscvChecks()
