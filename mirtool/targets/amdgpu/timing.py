"""Whether a function's instructions may already serve as the wait states between others."""

from mirtool.ir import Function, Property

_TIMING = ("S_NOP", "V_NOP", "S_WAITCNT", "S_WAIT_", "S_DELAY_ALU", "S_CLAUSE")


def counts_on_distances(function: Function) -> bool:
    """llc adds waits and hazard no-ops last, and counts every instruction and branch between a hazard's two ends.

    Its `_soft` waits come earlier, and a no-op with register operands only keeps values alive.
    """
    if function.machine.arch != "amdgpu" or not function.has(Property.NO_VIRTUAL_REGISTERS):
        return False
    return any(
        inst.opcode.startswith(_TIMING)
        and not inst.opcode.endswith("_soft")
        and not (inst.opcode == "S_NOP" and inst.uses)
        for inst in function.instructions()
    )
