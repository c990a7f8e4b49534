"""Where 32-bit Arm code depends on the number of its instructions."""

from mirtool.analysis.instructions import InstructionRules
from mirtool.ir import Function

from .predicates import opens_block

# These come from passes that have measured the code: pools among it, and branches with a least reach.
_MEASURED = ("CONSTPOOL_ENTRY", "JUMPTABLE_", "tCBZ", "tCBNZ")


class ArmInstructions(InstructionRules):
    def counts_on_distances(self, function: Function) -> bool:
        return any(
            inst.opcode.startswith(_MEASURED) or (opens_block(inst) and not inst.in_bundle)
            for inst in function.instructions()
        )


INSTRUCTIONS = ArmInstructions(distance_role="part of an IT or VPT block, or of a measured distance")
