"""Makes the flags of a changed block true again, so that no rule has to think of them."""

from __future__ import annotations

from mirtool.ir import Block, Reg

from .effects import Cells


def repair_flags(block: Block, cells: Cells, live_out: int, reserved: int) -> None:
    """Drops decorations, and kill and dead flags of what is still read."""
    live, lost = live_out, 0
    for inst in reversed(block):
        if inst.is_debug:
            continue
        operands = list(cells.undecorated(inst))
        if len(operands) != len(inst.operands):
            for operand in inst.operands:
                lost |= cells.of(operand) if type(operand) is Reg and operand not in operands else 0
        reads = writes = 0
        for position, operand in enumerate(operands):
            if type(operand) is Reg and operand.is_def:
                writes |= cells.of(operand)
                if operand.dead and cells.of(operand) & live:
                    operands[position] = operand._replace(dead=False)
        if inst.opcode != "BUNDLE":
            live &= ~writes
        for position, operand in enumerate(operands):
            if type(operand) is Reg and not operand.is_def and not operand.undef:
                reads |= cells.of(operand)
                if operand.kill and operand.is_physical and cells.of(operand) & live:
                    operands[position] = operand._replace(kill=False)
        if inst.opcode != "BUNDLE":  # its members say the same, in their order
            live |= reads
        if tuple(operands) != inst.operands:
            inst.rewrite(operands=operands)
    if lost & live:
        _mark_undefined(block, cells, lost & live & ~reserved)


def _mark_undefined(block: Block, cells: Cells, doubtful: int) -> None:
    """A copy of a partly defined tuple reads registers that only a decoration defined."""
    for livein in block.liveins:
        doubtful &= ~cells.of(livein.register)
    for inst in block:
        if not doubtful:
            return
        for position, operand in enumerate(inst.operands):
            if type(operand) is Reg and operand.reads and operand.is_physical and not cells.of(operand) & ~doubtful:
                inst.set_operand(position, operand._replace(undef=True, kill=False))
        for written in inst.defs:
            doubtful &= ~cells.of(written)
