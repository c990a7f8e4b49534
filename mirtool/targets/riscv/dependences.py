"""The addresses of RISC-V's scalar loads and stores."""

import re
from collections.abc import Sequence

from mirtool.analysis.aliasing import Span
from mirtool.analysis.dependences import DependenceRules, Reach
from mirtool.ir import Imm, Instruction, Operand

_ACCESS = re.compile(r"F?[LS]([BHWD])U?")
_SIZES = {"B": 1, "H": 2, "W": 4, "D": 8}


class _Rules(DependenceRules):
    def reach(self, inst: Instruction) -> Reach | None:
        """A control register may govern any instruction, and AUIPC with a number reads its own address."""
        is_placed = inst.opcode == "AUIPC" and isinstance(inst.operands[-1], Imm)
        return Reach.EVERYTHING if is_placed or inst.opcode.startswith("CSR") else None

    def spans(self, inst: Instruction) -> tuple[Sequence[Operand], list[Span]] | None:
        form = _ACCESS.fullmatch(inst.opcode)
        if form is None or not isinstance(offset := inst.operands[2], Imm):
            return None
        return inst.operands[1:2], [Span(offset.value, _SIZES[form[1]])]


DEPENDENCES = _Rules()
