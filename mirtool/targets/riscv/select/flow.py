"""Control flow in selected code: selects become branches, and jumps to the next block go."""

from __future__ import annotations

import re

from mirtool.ir import Block, BlockRef, Builder, Imm, Instruction, LiveIn, Reg
from mirtool.ir.block import CERTAIN
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .control import BRANCHES
from .site import ZERO, RiscvSite

SELECTS = re.compile(r"Select_(GPR|FPR16|FPR32|FPR64)_Using_CC_GPR")
_BY_CODE = tuple(BRANCHES.values())
_OPPOSITE = {opcode: _BY_CODE[code ^ 1] for code, opcode in enumerate(_BY_CODE)}
_FARTHEST_PARTNER = 16


@rule("PseudoBR")
def fall_through(at: RiscvSite, target: BlockRef) -> Replacement:
    """A jump to the next block is none. A branch over a jump is the opposite branch."""
    following, before = at.function.block_after(at.inst.block), at.inst.prev
    if following is None:
        return None
    if following.ref == target:
        return () if before is None or following not in before.targets or before.is_phi else None
    if before is None or before.opcode not in _OPPOSITE or before.targets != [following]:
        return None
    before.rewrite(_OPPOSITE[before.opcode], [*before.operands[:2], target])
    return ()


def _group_ending_at(at: RiscvSite, last: Instruction) -> list[Instruction]:
    """The selects on one condition that can all wait until `last`, since nothing before it reads them."""
    group, read = [last], set[str]()
    inst, distance = last.prev, 0
    while inst is not None and distance < _FARTHEST_PARTNER and not inst.info.is_call:
        if inst.operands[1:4] == last.operands[1:4] and SELECTS.fullmatch(inst.opcode) and inst.reg(0).name not in read:
            group.append(inst)
            distance = 0
        elif not inst.is_debug:
            read.update(use.name for use in inst.uses)
            distance += 1
        inst = inst.prev
    return group[::-1]


def _live_into(block: Block) -> list[LiveIn]:
    """The physical registers."""
    table = block.function.machine.registers
    live = {entry.register for successor in block.successors for entry in successor.liveins}
    for inst in reversed(block):
        for written in inst.defs:
            if written.is_physical:
                live = {name for name in live if not table.overlap(name, written.name)}
        if not inst.is_debug:
            live.update(use.name for use in inst.uses if use.is_physical and use.reads)
    return [LiveIn(name) for name in sorted(live) if not table.is_reserved(name)]


def _open_call_frame(block: Block) -> tuple[str, ...]:
    """The attribute of a block that starts among the arguments of a call."""
    for inst in block:
        if inst.opcode.startswith("ADJCALLSTACK"):
            size = inst.operands[0]
            return (f"call-frame-size {size}",) if inst.opcode == "ADJCALLSTACKUP" and size != Imm(0) else ()
    return next((tuple(word for word in each.attributes if "call-frame-size" in word) for each in block.successors), ())


@rule(SELECTS)
def diamond(at: RiscvSite) -> Replacement:
    """c ? x : y = a branch on c over an empty block, and a PHI. Selects on one condition share the branch."""
    last, head = at.inst, at.inst.block
    group, code = _group_ending_at(at, last), last.operands[3]
    if not isinstance(code, Imm) or not 0 <= code.value < len(_BY_CODE):
        raise at.refusal("its condition code is unknown")
    tail = head.split_before(last.next)
    skipped = at.function.new_block(after=head)
    head.set_successors([skipped, tail], [CERTAIN // 2] * 2)
    skipped.set_successors([tail], [CERTAIN])
    live, frame = _live_into(tail), _open_call_frame(tail)
    for block in (skipped, tail):
        block.set_liveins(live)
        block.attributes = frame
    body = after_phis = tail.first
    arms: dict[str, list[str]] = {}
    for select in group:
        select.erase()
        names = (select.reg(4).name, select.reg(5).name)
        # An arm that an earlier select of the group gives is that select's own arm.
        chosen = [arms[name][side] if name in arms else name for side, name in enumerate(names)]
        chosen = [_zero(head, select) if name == ZERO else name for name in chosen]
        result = select.reg(0).name
        arms[result] = chosen
        Builder(tail, after_phis, select).emit("PHI", Reg(result, is_def=True), chosen[0], head, chosen[1], skipped)
        for note in [note for note in at.registers.debug_uses(result) if note.block is head]:
            note.erase()
            tail.insert(note, body)
            after_phis = note if after_phis is body else after_phis
    Builder(head, None, last).emit(_BY_CODE[code.value], last.reg(1).as_use(), last.reg(2).as_use(), tail)
    return IN_PLACE


def _zero(block: Block, origin: Instruction) -> str:
    """A PHI takes no physical register."""
    name = block.function.registers.new("gpr")
    Builder(block, None, origin).emit("ADDI", name, ZERO, 0)
    return name
