"""Proves a function that differs from the original only in the order of instructions within blocks.

The instructions of each block are paired by their text, equal ones in order. The new order must keep every dependence
of the old, and its liveness flags must be no more wrong than the original's. No input is needed, and no semantics.
A broken dependence is no difference: the two orders may still compute the same.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from mirtool.analysis.dependences import Dependence, Node, dependence_rules, dependences, nodes_of
from mirtool.analysis.flags import Flags
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, Property, Reg

from .changes import DEBUG_ATTRIBUTES
from .search import Verdict
from .surroundings import same_surroundings

_REPAIR = "`mirtool fmt` repairs such flags"
_RELATIONS = {
    "data": "reads {} from it",
    "anti": "overwrites {}, which that line reads",
    "output": "writes {} too",
    "memory": "may touch the same {}",
}


class Reorder(NamedTuple):
    is_proved: bool
    detail: str  # how it is proved, or what stands in the way
    has_wrong_flag: bool = False  # which misleads llc, whatever runs show

    def added_to(self, verdict: Verdict) -> Verdict:
        """The verdict of the other checks, with what stood in the way of this one."""
        if self.has_wrong_flag and verdict.kind != "differs":
            return Verdict("unchecked", self.detail)
        if self.is_proved or verdict.kind == "proved":
            return verdict
        return replace(verdict, detail=f"{verdict.detail}; {self.detail}")


class _Moved(NamedTuple):
    old: list[Node]
    new: list[Node]
    places: list[int]  # of each old node among the new


def check_reorder(before: Function, after: Function) -> Reorder | None:
    """None unless the order of instructions, with their liveness flags, is all that differs."""
    blocks = _pair_blocks(before, after)
    if blocks is None or not same_surroundings(before, after):
        return None
    moved = [block for block in blocks if block.places != sorted(block.places)]
    if not moved:
        return None
    checks_timing = dependence_rules(before.machine).has_timing_check
    for block in moved:
        if broken := _broken_dependence(block, checks_timing):
            return Reorder(False, _describe(broken, block))
    old_flags, new_flags = (Flags(side, side.machine.registers) for side in (before, after))
    for block in filter(lambda block: block.old, blocks):
        if fault := _lost_lanes(block, new_flags) or _early_end(block, old_flags, new_flags):
            return Reorder(False, f"{fault}; {_REPAIR}", has_wrong_flag=True)
    if before.has(Property.NO_VIRTUAL_REGISTERS) and check_rules(before).order_objection(before, after):
        return None
    return Reorder(True, "only the order differs, and it keeps every dependence")


def _pair_blocks(before: Function, after: Function) -> list[_Moved] | None:
    if list(map(_outline, before.blocks)) != list(map(_outline, after.blocks)):
        return None
    if (before.registers.classes, before.registers.types) != (after.registers.classes, after.registers.types):
        return None
    paired = []
    for old_block, new_block in zip(before.blocks, after.blocks, strict=True):
        old, new = nodes_of(old_block), nodes_of(new_block)
        if len(old) != len(new):
            return None
        waiting: dict[Hashable, deque[int]] = {}
        for place, node in enumerate(new):
            waiting.setdefault(tuple(map(_text, node)), deque()).append(place)
        places = []
        for node in old:
            if not (twins := waiting.get(tuple(map(_text, node)))):
                return None
            places.append(twins.popleft())
        paired.append(_Moved(old, new, places))
    return paired


def _outline(block: Block) -> object:
    successors = {successor.number for successor in block.successors}
    return block.number, successors, block.is_landing_pad, block.is_address_taken, set(block.liveins)


def _text(inst: Instruction) -> Hashable:
    """Without the flags that depend on its place."""
    operands = tuple(
        (*reg[:4], reg.undef and not reg.is_def, *reg[7:]) if type(reg) is Reg else reg for reg in inst.operands
    )
    attributes = tuple(attribute for attribute in inst.attributes if attribute[0] not in DEBUG_ATTRIBUTES)
    return inst.opcode, operands, inst.flags, inst.memory, attributes


def _broken_dependence(block: _Moved, checks_timing: bool) -> Dependence | None:
    places = block.places
    return next(dependences(block.old, lambda earlier, later: places[earlier] > places[later], checks_timing), None)


def _describe(broken: Dependence, block: _Moved) -> str:
    earlier, later = (block.new[block.places[at]][0] for at in (broken.earlier, broken.later))
    if broken.kind == "order":
        is_own = broken.subject in (earlier.opcode, later.opcode)
        relation = f"may not cross {'it' if is_own else f'it in {broken.subject}'}"
    else:
        relation = _RELATIONS[broken.kind].format(broken.subject)
    return (
        f"the new order breaks a dependence: line {later.line} ({later.opcode}) now comes before"
        f" line {earlier.line} ({earlier.opcode}), but {relation}"
    )


def _early_end(block: _Moved, old_flags: Flags, new_flags: Flags) -> str | None:
    if not any(type(reg) is Reg and (reg.kill or reg.dead) for node in block.new for i in node for reg in i.operands):
        return None
    wrong = new_flags.early_ends(block.new[0][0].block, strict=True)
    if not wrong:
        return None
    twins = {
        old: new
        for node, place in zip(block.old, block.places, strict=True)
        for old, new in zip(node, block.new[place], strict=True)
    }
    known = {(twins[inst], position) for inst, position in old_flags.early_ends(block.old[0][0].block, strict=True)}
    place = min((each for each in wrong if each not in known), key=lambda each: each.inst.line, default=None)
    if place is None:
        return None
    return (
        f"line {place.inst.line} marks {place.reg.name} {'killed' if place.reg.kill else 'dead'}, but it is read later"
    )


def _lost_lanes(block: _Moved, flags: Flags) -> str | None:
    """An `undef` write that throws away lanes which hold a value in the original where they are needed."""
    old_reads, old_end = _undefined_lanes(block.old, flags)
    new_reads, new_end = _undefined_lanes(block.new, flags)
    origins = {place: at for at, place in enumerate(block.places)}
    for (place, name), (lanes, writer) in new_reads.items():
        if lanes & ~old_reads.get((origins[place], name), (0, None))[0]:
            return f"`undef` on line {writer.line} discards a part of {name} that line {block.new[place][0].line} reads"
    for name, (lanes, writer) in new_end.items():
        lost = lanes & ~old_end.get(name, (0, None))[0]
        if lost and flags.reads_later(name, lost, writer.block):
            return f"`undef` on line {writer.line} discards a part of {name} that is needed after {writer.block}"
    return None


_Undefined = tuple[int, Instruction]  # lanes, and the write that discarded them


def _undefined_lanes(
    nodes: list[Node], flags: Flags
) -> tuple[dict[tuple[int, str], _Undefined], dict[str, _Undefined]]:
    """Those that each node reads of each register, and those at the block's end."""
    reads: dict[tuple[int, str], _Undefined] = {}
    undefined: dict[str, _Undefined] = {}
    for at, node in enumerate(nodes):
        for inst in node:
            regs = [reg for reg in inst.operands if type(reg) is Reg]
            for reg in regs:
                if reg.name in undefined and not (reg.is_def or reg.undef):
                    lanes, writer = undefined[reg.name]
                    reads[at, reg.name] = reads.get((at, reg.name), (0, None))[0] | lanes & flags.lanes(reg), writer
            for reg in regs:
                if reg.is_def and reg.undef:
                    undefined[reg.name] = -1, inst
            for reg in regs:
                if reg.is_def and reg.name in undefined:
                    lanes, writer = undefined[reg.name]
                    undefined[reg.name] = lanes & ~flags.lanes(reg), writer
    return reads, undefined
