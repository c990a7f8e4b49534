"""Exchanging the tied source of an instruction, operand 1, with another. Only x86's tables list such exchanges."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand

TIED = 1


class Commute(NamedTuple):
    """The same computation, with the source that was at `position` in the tied place."""

    position: int
    opcode: str
    operands: list[Operand]


def commutes(inst: Instruction) -> list[Commute]:
    """The two sources have the same register class, so an exchange is as legal as the instruction was."""
    machine = inst.block.function.machine
    if not inst.info.is_commutable or any(use.tied_def is not None for use in inst.uses):
        return []
    found = []
    for position, opcode, immediate in machine.record(f"commutes/{inst.opcode}") or ():
        # The tables are those of the first x86-64 CPUs, which all have SSE2 unless it is switched off.
        if opcode != inst.opcode and not machine.has("sse2"):
            continue
        operands = list(inst.operands)
        operands[TIED], operands[position] = operands[position], operands[TIED]
        if immediate is not None:
            place, number = immediate
            value = _translated(operands[place], machine.record(f"commuted-immediates/{number}"))
            if value is None:
                continue
            operands[place] = Imm(value)
        found.append(Commute(position, opcode, operands))
    return found


def _translated(operand: Operand, table: list[int | None]) -> int | None:
    """MIR may spell a byte signed or unsigned."""
    if not isinstance(operand, Imm) or not -128 <= operand.value < 256 or operand.value % 256 >= len(table):
        return None
    return table[operand.value % 256]
