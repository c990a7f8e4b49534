"""Runs an instruction once for each distinct value that the lanes hold in operands which must be scalar."""

from __future__ import annotations

from mirtool.ir import Block, Instruction, Intrinsic, Scalar
from mirtool.passes.regbank import Selector
from mirtool.targets.amdgpu.waterfall import Waterfall

from .lanes import VCC, VGPR, read_first_lane


def build_waterfall(banks: Selector, inst: Instruction, operands: list[tuple[str, str]]) -> None:
    """`operands` pairs each divergent value with the scalar register, not yet written, that `inst` reads for it."""
    lanes, registers = banks.function.machine.wave_size, banks.registers
    first, last = _extent(banks, inst)
    head = inst.block
    head.split_before(last.next)
    body = head.split_before(first)
    loop = head.split_before(None)
    restore = body.split_before(None)
    body.set_successors([restore, loop])
    for value, _ in operands:
        _hoist(banks, value, inst, head)

    waterfall = Waterfall(inst, head, loop, body, restore)
    waterfall.save_exec()
    matching, waiting = registers.new(waterfall.mask_class, Scalar(lanes)), registers.new(waterfall.mask_class)
    at = banks.emitter(waterfall.at_loop)
    same = None
    for word, scalar in [pair for value, target in operands for pair in read_first_lane(at, value, target)]:
        at.bank = VGPR
        spread = at.emit("COPY", scalar)
        at.bank = VCC
        equal = at.compare("eq", spread, word)
        same = at.emit("G_AND", same, equal) if same else equal
    assert same is not None
    at.emit_into("G_INTRINSIC_CONVERGENT", [matching], Intrinsic("llvm.amdgcn.ballot"), same)
    waterfall.enter(matching, waiting)
    waterfall.leave(is_lowered=False)
    banks.log.count("waterfall")


def _extent(banks: Selector, inst: Instruction) -> tuple[Instruction, Instruction]:
    """A call is repeated with the code that passes its arguments and results."""
    if inst.opcode != "G_SI_CALL":
        return inst, inst
    first: Instruction | None = inst
    last: Instruction | None = inst
    while first is not None and first.opcode != "ADJCALLSTACKUP":
        first = first.prev
    while last is not None and last.opcode != "ADJCALLSTACKDOWN":
        last = last.next
    if first is None or last is None:
        raise banks.refusal(inst, "the callee is divergent, and the call's frame is not set up in this block")
    return first, last


def _hoist(banks: Selector, value: str, inst: Instruction, head: Block) -> None:
    """Compute `value` before the loop, if the code that passes a call's arguments does so."""
    needed, moved = {value}, []
    for earlier in reversed(inst.block):
        if any(written.name in needed for written in earlier.defs):
            if earlier.info.may_store or earlier.info.has_side_effects or any(use.is_physical for use in earlier.uses):
                raise banks.refusal(inst, "the divergent callee is computed among the call's arguments")
            needed.update(use.name for use in earlier.uses)
            moved.append(earlier)
    for earlier in reversed(moved):
        earlier.erase()
        head.insert(earlier)
