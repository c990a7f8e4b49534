"""Restores of exec that a later one subsumes.

llc's `else` saves only the lanes of the `then`, so each `if` nested at the end of it must first give its own lanes
back. If the `else` keeps the mask of the whole `if` instead, one restore does for all of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.ir import Instruction, LiveIn, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..instructions import exec_name
from .lives import replace
from .rejoin import Region, balanced_region
from .site import Site


def _just_before(inst: Instruction) -> Iterator[Instruction]:
    """Instructions that always lead here with no branch, nearest first, without those that make no code."""
    block, other = inst.block, inst.prev
    for _ in block.function.blocks:
        while other is not None:
            if not (other.is_debug or other.opcode in ("KILL", "IMPLICIT_DEF")):
                yield other
            other = other.prev
        sources = [source for source in block.predecessors if source.successors == [block] and not source.terminators]
        if not sources:
            return
        block, other = sources[0], sources[0].last


def _only_reader(at: Site, mask: Reg, start: Instruction, opcode: str) -> Region | None:
    """The mask's balanced region, if it has no other way in and ends in one instruction of this opcode."""
    region = balanced_region(at, mask, start)
    if region is None or [reader.opcode for reader in region.readers] != [opcode] or start.block in region.blocks:
        return None
    inside = {start.block, *region.blocks} - {region.readers[0].block}
    return region if all(inside.issuperset(block.predecessors) for block in region.blocks) else None


def _save_of(at: Site, narrowing: Instruction) -> Instruction | None:
    """The instruction whose result is exec as it was before `narrowing`."""
    if "SAVEEXEC" in narrowing.opcode:
        return narrowing
    active = exec_name(at.machine.wave_size)
    for other in at.above(narrowing):
        if at.effects(other).writes & at.cells.exec:
            break
        if other.opcode.startswith("S_MOV_B") and at.effects(other).is_plain and at.same(other.operands[1], active):
            reads, writes = at.between(other, narrowing)
            return None if (reads | writes | at.effects(narrowing).reads) & at.effects(other).writes else other
    return None


@rule(re.compile(r"S_AND_SAVEEXEC_B(32|64)|V_CMPX_\w+_nosdst_e(32|64)"))
def one_restore(at: Site) -> Replacement:
    """(exec | inner) | whole = exec | whole, where the inner mask lies within the whole one."""
    bits, active = f"B{at.machine.wave_size}", exec_name(at.machine.wave_size)
    save = None if at.inst.in_bundle else _save_of(at, at.inst)
    first = _only_reader(at, save.reg(0), at.inst, f"S_ANDN2_SAVEEXEC_{bits}") if save else None
    if save is None or first is None:
        return None
    switch = first.readers[0]
    second = _only_reader(at, switch.reg(0), switch, f"S_OR_{bits}")
    if second is None or not at.same((end := second.readers[0]).operands[0], active) or not at.is_dead("$scc", switch):
        return None

    subsumed = []
    for inst in _just_before(end):
        is_restore = inst.opcode == end.opcode and at.same(inst.operands[0], active)
        if not (is_restore or inst is switch) or inst.in_bundle:
            break
        subsumed.append(inst)
        if inst is switch:
            break
    mask = _one_register(at, save, first, second) if subsumed else None
    draft = mask and at.draft(f"S_ANDN2_{bits}", active, mask, active)
    if mask is None or not draft:
        return None

    for region, old in ((first, save.reg(0).name), (second, switch.reg(0).name)):
        for block in region.blocks:
            kept = [each for each in block.liveins if at.cells_of(each.register) & ~at.cells_of(old)]
            block.set_liveins([*kept, LiveIn(mask)])
            at.changed[block] = None
    replace(at, save, save.opcode, (Reg(mask, is_def=True), *save.operands[1:]))
    replace(at, end, end.opcode, (end.operands[0], Reg(active), Reg(mask), *end.operands[3:]))
    replace(at, switch, draft.info.name, draft.operands)
    for inst in subsumed:
        at.changed[inst.block] = None
        inst.erase()
    return IN_PLACE


def _one_register(at: Site, save: Instruction, first: Region, second: Region) -> str | None:
    """Of the registers of the `if` and of the `else`, one that can hold the mask through both."""
    switch = first.readers[0]
    early, late = save.reg(0).name, switch.reg(0).name
    if early == late or (not second.touched & at.cells_of(early) and at.is_dead(early, switch)):
        return early
    touched = first.touched
    if save is not at.inst:
        reads, writes = at.between(save, at.inst)
        touched |= reads | writes | at.effects(at.inst).reads
    return late if not touched & at.cells_of(late) and at.is_dead(late, save) else None
