"""What the fields of RISC-V's header are if they are left out."""

from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import CheckRules
from mirtool.ir import Imm, Instruction, Reg

from .immediates import fields_of


class RiscvChecks(CheckRules):
    blank_info: ClassVar = {"varArgsFrameIndex": "0", "varArgsSaveSize": "0"}
    zero_registers = ("$x0",)
    inverse_branches: ClassVar = {"BNE": "BEQ", "BGE": "BLT", "BGEU": "BLTU"}

    def copied_operand(self, inst: Instruction) -> int | None:
        match inst.opcode, inst.explicit_operands[1:]:
            case ("ADDI", [Reg(), Imm(0)]):
                return 1
        return None

    def immediate_fields(self, inst: Instruction) -> Fields:
        return fields_of(inst.info)


CHECKS = RiscvChecks()
