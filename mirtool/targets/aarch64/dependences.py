"""The addresses of AArch64's loads and stores with a constant offset."""

import re
from collections.abc import Sequence

from mirtool.analysis.aliasing import Span
from mirtool.analysis.dependences import DependenceRules, Reach
from mirtool.ir import Imm, Instruction, Operand

_ACCESS = re.compile(r"(?:LD|ST)(?P<form>R|UR|P)(?P<type>BB|HH|S[BH][WX]|SW|[BHSDQWX])u?i")
_SIZES = {"B": 1, "H": 2, "S": 4, "W": 4, "D": 8, "X": 8, "Q": 16}


class _Rules(DependenceRules):
    def reach(self, inst: Instruction) -> Reach | None:
        """A system register may govern any instruction, a landing mark must stay first, and a prefix with its own."""
        is_placed = inst.opcode in ("ADR", "ADRP") and isinstance(inst.operands[-1], Imm)
        return Reach.EVERYTHING if is_placed or inst.opcode.startswith(("MSR", "HINT", "PAC", "MOVPRFX")) else None

    def spans(self, inst: Instruction) -> tuple[Sequence[Operand], list[Span]] | None:
        found = _ACCESS.fullmatch(inst.opcode)
        if found is None:
            return None
        count = 2 if found["form"] == "P" else 1
        base, offset = inst.operands[count : count + 2]
        if not isinstance(offset, Imm):
            return None
        size = _SIZES[found["type"][:2][-1]]
        return [base], [Span(offset.value * (1 if found["form"] == "UR" else size), size * count)]


DEPENDENCES = _Rules()
