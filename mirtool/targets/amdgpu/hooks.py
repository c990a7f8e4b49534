"""AMDGPU's hooks: a block may begin by switching lanes back on, and its terminators may define lane masks."""

from collections.abc import Sequence

from mirtool.ir import Block, Function, Instruction, Reg

from ..hooks import Hooks

SCALAR_FILE = frozenset({"sgpr"})
_TERMINATOR_COPIES = {32: "S_MOV_B32_term", 64: "S_MOV_B64_term"}


def writes_exec(inst: Instruction) -> bool:
    for operand in inst.operands:
        if type(operand) is Reg and operand.is_def and operand.name.startswith("$exec"):
            return not inst.opcode.startswith("SI_INDIRECT_")  # its loop puts exec back
    return False


def possible_writers(code: Sequence[Instruction], register: str) -> list[Instruction]:
    """The instructions that are opaque, or write `register` or a part by their opcode or an operand. Some repeat."""
    always = {
        info
        for info in {inst.info for inst in code}
        if info.is_opaque or (info.implicit_defs and any(name.startswith(register) for name in info.implicit_defs))
    }
    found = [inst for inst in code if inst.info in always] if always else []
    return found + [
        inst
        for inst in code
        for operand in inst.operands
        if type(operand) is Reg and operand.is_def and register in operand.name
    ]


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
