"""The fields of AArch64's header that frame lowering fills in."""

from typing import ClassVar

from mirtool.checks.immediates import Fields
from mirtool.checks.rules import Above, BranchTest, CheckRules
from mirtool.ir import Imm, Instruction, Operand, Reg, StackRef

from .immediates import fields_of

_BRANCH_TARGETS = [(Imm(number),) for number in (34, 36, 38)]  # BTI c, j and jc


class Aarch64Checks(CheckRules):
    records = ("hasRedZone", "hasStackFrame", "stackSizeSVE", "stackSizeZPR", "stackSizePPR")
    blank_info: ClassVar = {"hasRedZone": "false"}
    zero_registers = ("$wzr", "$xzr")
    inverse_branches: ClassVar = {"CBNZW": "CBZW", "CBNZX": "CBZX", "TBNZW": "TBZW", "TBNZX": "TBZX"}

    def branch_test(self, branch: Instruction) -> BranchTest:
        """The lowest bit of a condition negates it, but 14 and 15 both mean always."""
        test = super().branch_test(branch)
        match test.operands:
            case [Imm(condition)] if branch.opcode == "Bcc" and 0 <= condition < 14:
                return BranchTest(test.name, [Imm(condition & ~1)], bool(condition & 1))
        return test

    def expanded_return(self, inst: Instruction) -> tuple[str, list[Operand]] | None:
        """Until the frame is there, `$lr` is a register like any other."""
        has_frame = inst.block.function.frame.info.get("isCalleeSavedInfoValid") == "true"
        return ("RET", [Reg("$lr")]) if inst.opcode == "RET_ReallyLR" and has_frame else None

    def admits_indirect_branch(self, inst: Instruction) -> bool:
        return inst.opcode == "HINT" and inst.operands[:1] in _BRANCH_TARGETS

    def above_write(self, bits: int) -> Above:
        return Above.CLEARED

    def copied_operand(self, inst: Instruction) -> int | None:
        match inst.opcode, inst.explicit_operands[1:]:
            case ("ORRWrs" | "ORRXrs", [Reg("$wzr" | "$xzr"), Reg(), Imm(0)]):
                return 2
            case ("ORRWrr" | "ORRXrr", [Reg("$wzr" | "$xzr"), Reg()]):
                return 2
        return None

    def immediate_fields(self, inst: Instruction) -> Fields:
        # Frame lowering splits an offset from a stack object that does not fit.
        return {} if any(isinstance(operand, StackRef) for operand in inst.operands) else fields_of(inst.info)


CHECKS = Aarch64Checks()
