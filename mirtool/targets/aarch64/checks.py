"""The fields of AArch64's header that frame lowering fills in."""

from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import CheckRules
from mirtool.ir import Instruction, StackRef

from .immediates import fields_of


class Aarch64Checks(CheckRules):
    records = ("hasRedZone", "hasStackFrame", "stackSizeSVE", "stackSizeZPR", "stackSizePPR")
    blank_info: ClassVar = {"hasRedZone": "false"}

    def immediate_fields(self, inst: Instruction) -> Fields:
        # Frame lowering splits an offset from a stack object that does not fit.
        return {} if any(isinstance(operand, StackRef) for operand in inst.operands) else fields_of(inst.info)


CHECKS = Aarch64Checks()
