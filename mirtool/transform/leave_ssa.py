"""What LLVM overlooks in a function while it is in SSA form, and demands of it afterwards."""

from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import Function, Property


def leave_ssa(function: Function) -> None:
    """Mark the function as out of SSA form, or raise an error if it is too early for that."""
    adjusts_stack = False
    copies = []
    for block in function.blocks:
        inst = block.first
        while inst is not None:  # every instruction of a file passes here, and a generator would double the cost
            if inst.opcode == "COPY":
                copies.append(inst)
            elif inst.info.has_side_effects or inst.info.implicit_defs:
                adjusts_stack = adjusts_stack or inst.opcode.startswith("ADJCALLSTACK")
            inst = inst.next
    instruction_rules(function.machine).check_copies(function, copies)
    if adjusts_stack:
        function.frame.set_info("adjustsStack", "true")
    function.set(Property.SSA, False)
