"""Where in a block exec-mask code may stand."""

from __future__ import annotations

from mirtool.analysis.liveness import LiveRegisters, needed_liveins
from mirtool.ir import Builder, Instruction, LiveIn, Property, Reg
from mirtool.targets.amdgpu.instructions import writes_exec

from .context import SCC, before, starting_at


def earliest_place(pseudo: Instruction, mask: Reg) -> Instruction:
    """The first instruction before which lanes of `mask` can be switched on in the place of `pseudo`.

    That is below the mask's definition and any other change of exec, and where `$scc` may be overwritten.
    """
    overlap = pseudo.block.function.machine.registers.overlap
    place = pseudo
    scc_is_live, is_physical = False, mask.is_physical
    for inst in before(pseudo):
        writes_scc = reads_scc = False
        for operand in inst.operands:
            if type(operand) is not Reg:
                continue
            if not operand.is_def:
                reads_scc = reads_scc or (operand.name == SCC and operand.reads and not inst.is_debug)
            elif operand.name == mask.name or (is_physical and overlap(mask.name, operand.name)):
                return place
            else:
                writes_scc = writes_scc or operand.name == SCC
        if writes_exec(inst) or (is_physical and inst.info.is_call):
            break
        scc_is_live = reads_scc or (scc_is_live and not writes_scc)
        if not scc_is_live and not inst.bundled:
            place = inst
    return place


def branch_place(pseudo: Instruction) -> Builder:
    """After the terminators that follow `pseudo` and do not branch: they copy masks that both successors may need."""
    branch = next((inst for inst in starting_at(pseudo.next) if inst.info.is_branch or inst.info.is_return), None)
    return Builder(pseudo.block, branch, pseudo)


def make_first_terminator(pseudo: Instruction) -> None:
    """Start a new block at `pseudo` if terminators precede it, because its ordinary instructions cannot follow them."""
    previous = pseudo.prev
    if previous is None or not (previous.info.is_terminator or previous.is_debug or previous.in_bundle):
        return
    earlier = pseudo.block.terminators
    earlier = earlier[: earlier.index(pseudo)] if pseudo in earlier else []
    if any(inst.info.is_branch for inst in earlier):
        raise pseudo.error(f"cannot lower {pseudo.opcode} after another branch in its block")
    if earlier:
        split_after(earlier[-1])


def split_after(inst: Instruction, liveins: list[LiveIn] | None = None) -> None:
    """Make `inst` the last instruction of its block. Give `liveins` if what is live after it is known already."""
    if inst.next is not None:
        tail = inst.block.split_before(inst.next)
        if tail.function.has(Property.TRACKS_LIVENESS):
            tail.set_liveins(needed_liveins(tail) if liveins is None else liveins)


def liveins_after_each(first: Instruction) -> dict[Instruction, list[LiveIn]]:
    """What is live after `first`, and after each later instruction of its block that has the same opcode."""
    found, live = {}, LiveRegisters(first.block)
    for inst in reversed(first.block):
        if inst.opcode == first.opcode:
            found[inst] = live.as_liveins()
        if inst is first:
            break
        live.step_back(inst)
    return found
