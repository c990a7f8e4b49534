"""Instruction selection for RISC-V 64 with M, A, F, D, Zba and Zbb."""

from mirtool.ir import Reg
from mirtool.passes.select import Selection
from mirtool.transform.rewrite import Replacement, Rules, rule

from . import addresses, atomics, control, extensions, floats, flow, integers
from .site import RiscvSite


@rule(*integers.ON_WHOLE_REGISTERS)
def require_whole_registers(at: RiscvSite) -> Replacement:
    for operand in at.inst.operands:
        if type(operand) is Reg and (at.width_of(operand.name) != 64 or at.is_float(operand.name)):
            raise at.refusal("its operands must be 64-bit integers in gprb; run legalize and regbank-select first")
    return None


PATTERNS = Rules(
    require_whole_registers,
    atomics,
    floats,
    (each for each in Rules(addresses) if each is not addresses.pc_relative),
    integers,
    control,
)

SELECT = Selection(
    RiscvSite,
    PATTERNS,
    refinements=Rules(extensions, flow.fall_through),
    expansions=Rules(flow.diamond),
    last_expansions=Rules(addresses.pc_relative),
)
