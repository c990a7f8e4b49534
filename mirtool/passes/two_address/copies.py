"""The copies that go before an instruction."""

from __future__ import annotations

from mirtool.ir import Function, Instruction, Reg, describe


def emit_copy(result: Reg, source: Reg, before: Instruction) -> None:
    """`source` is one that `before` reads, so kill flags elsewhere stay true."""
    operands = (result, source)
    copy = Instruction("COPY", operands, describe(before.block.function.machine, "COPY", operands))
    copy.attributes = tuple(pair for pair in before.attributes if pair[0] == "debug-location")
    before.block.insert(copy, before, reads_live=True)


def overlap(function: Function, first: Reg, second: Reg) -> bool:
    """Whether two operands name the same virtual register, or physical ones with a common part."""
    if first.is_virtual or second.is_virtual:
        return first.name == second.name
    return function.machine.registers.overlap(first.name, second.name)


def save_reads(inst: Instruction, result: Reg, place: Instruction) -> None:
    """Let `inst` read a copy of `result`, which is about to be overwritten ahead of it. The copy goes at `place`."""
    function = inst.block.function
    unsaved = {position for position, _ in inst.open_ties()}
    positions = [
        position
        for position, use in enumerate(inst.operands)
        if type(use) is Reg and not use.is_def and use.reads and overlap(function, use, result)
        if position in unsaved or inst.tied_def(position) is None
    ]
    if not positions:
        return
    if not result.is_virtual:
        raise inst.error(f"cannot copy a value to {result.name} for {inst.opcode}, which reads that register too")
    saved = function.registers.new_like(result.name)
    emit_copy(Reg(saved, is_def=True), Reg(result.name), place)
    for position in positions:
        inst.set_operand(position, inst.reg(position)._replace(name=saved, kill=False))
