"""The addresses of x86's moves and arithmetic in memory, and the instructions whose operands do not tell all."""

import re
from collections.abc import Sequence

from mirtool.analysis.aliasing import Span, size_of
from mirtool.analysis.dependences import DependenceRules, Reach
from mirtool.ir import Imm, Instruction, Operand, Reg

_ACCESS = re.compile(r"(?:V?MOV(?!DIR)[A-Z]*|ADD|SUB|AND|OR|XOR|CMP|TEST|INC|DEC)\d*(?P<form>m|mr|mi\d*|rm\d*)(_alt)?")
_ADDRESS_OPERANDS = 5


class _Rules(DependenceRules):
    def reach(self, inst: Instruction) -> Reach | None:
        """x87's stack is in no operand, a landing mark must stay first, and so must a prefix."""
        names = [operand.name for operand in inst.operands if type(operand) is Reg]
        is_placed = "$rip" in names and all(isinstance(operand, Reg | Imm) for operand in inst.operands)
        if is_placed or "$fpsw" in names or inst.opcode.startswith("ENDBR") or inst.opcode.endswith("_PREFIX"):
            return Reach.EVERYTHING
        return None

    def spans(self, inst: Instruction) -> tuple[Sequence[Operand], list[Span]] | None:
        found = _ACCESS.fullmatch(inst.opcode)
        sizes = {size_of(inst.block.function, access) for access in inst.memory}
        if found is None or len(sizes) != 1 or (size := sizes.pop()) is None:
            return None
        start = 0 if found["form"][0] == "m" else len(inst.info.operands) - _ADDRESS_OPERANDS
        address = inst.operands[start : start + _ADDRESS_OPERANDS]
        if len(address) < _ADDRESS_OPERANDS or not isinstance(offset := address[3], Imm):
            return None
        return (*address[:3], address[4]), [Span(offset.value, size)]


DEPENDENCES = _Rules()
