"""AMDGPU's hooks: a block may begin by switching lanes back on, and its terminators may define lane masks."""

from mirtool.analysis.hooks import Hooks
from mirtool.ir import Block, Function, Instruction, Reg

SCALAR_FILE = frozenset({"sgpr"})
_TERMINATOR_COPIES = {32: "S_MOV_B32_term", 64: "S_MOV_B64_term"}


def writes_exec(inst: Instruction) -> bool:
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def and operand.name.startswith("$exec"):
            return not inst.opcode.startswith("SI_INDIRECT_")  # its loop puts exec back
    return False


class AmdgpuHooks(Hooks):
    def prologue_end(self, block: Block) -> Instruction | None:
        """The last `SI_END_CF`, or the last of the leading instructions that OR lanes into `$exec`."""
        end = None
        leading = True
        inst = block.first
        while inst is not None:
            if inst.opcode == "SI_END_CF":
                end = inst
            elif leading and not (inst.is_phi or inst.is_debug):
                leading = inst.opcode.startswith("S_OR_") and writes_exec(inst) and not inst.info.is_terminator
                end = inst if leading else end
            inst = inst.next
        return end

    def is_per_lane(self, function: Function, register: str) -> bool:
        register_class = function.registers.register_class(register)
        return register_class is None or register_class.files != SCALAR_FILE

    def terminator_copy(self, function: Function, register: str) -> str | None:
        register_class = function.registers.register_class(register)
        if register_class is None or self.is_per_lane(function, register):
            return None
        return _TERMINATOR_COPIES.get(register_class.bits)
