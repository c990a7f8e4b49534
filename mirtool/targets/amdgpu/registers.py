"""AMDGPU's register files."""

from mirtool.analysis.registers import RegisterRules
from mirtool.ir import Function
from mirtool.machine import Machine

_LANE_MASKS = ("vreg_1", "vcc")  # the class and the bank for one bit per lane, which ends up in scalar registers
_REGISTER_BITS = 32


class _Rules(RegisterRules):
    def generic_shape(self, machine: Machine, kind: str, bits: int) -> tuple[str, int]:
        if kind in _LANE_MASKS:
            return "sgpr", machine.wave_size // _REGISTER_BITS
        return kind, max(1, -(-bits // _REGISTER_BITS))

    def saves_before_prologue(self, function: Function) -> bool:
        """A function that returns saves scalar registers in vector lanes long before it has a prologue."""
        ends = (inst.opcode for block in function.blocks for inst in block.terminators)
        return any("SETPC" in opcode or "RETURN" in opcode for opcode in ends)


REGISTERS = _Rules(
    files={"sgpr": "sreg_32", "vgpr": "vgpr_32", "agpr": "agpr_32"},
    frame_fields=("scratchRSrcReg", "frameOffsetReg", "stackPtrOffsetReg"),
)
