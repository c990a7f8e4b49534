"""What the equivalence check must know of 32-bit Arm's conditions."""

from mirtool.checks.rules import CheckRules
from mirtool.ir import Instruction

from .predicates import is_conditional, opens_block


class ArmChecks(CheckRules):
    def defies_stand_in(self, inst: Instruction) -> str | None:
        info = inst.info
        if opens_block(inst):
            return "it makes other instructions conditional"
        if info.is_opaque:
            return "it may be conditional"
        if is_conditional(inst) and (info.is_call or info.is_barrier or any(reg.is_physical for reg in inst.defs)):
            return "it is conditional"
        return None


CHECKS = ArmChecks()
