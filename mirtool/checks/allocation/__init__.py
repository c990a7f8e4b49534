"""Checks a register allocation from the code before and after alone: every use must read the value that it read before.

It asks the allocator nothing. All instructions but copies, spills, reloads and constants must be the same on both
sides. Each of their operands demands that some bits be equal, and the demands flow backwards to a fixed point.
"""

from __future__ import annotations

from mirtool.analysis.allocation import reserved_units
from mirtool.analysis.registers import register_rules
from mirtool.ir import Function, StackRef

from .flow import Flow
from .sides import NotComparableError, Side, WrongAllocationError, align, check_constraints

__all__ = ["NotComparableError", "WrongAllocationError", "check_allocation"]


def check_allocation(before: Function, after: Function) -> None:
    """Returns only if `after` is a right allocation of `before`. A fault is raised only if it is certain."""
    _require_same_shape(before, after)
    reserved = reserved_units(before)
    if reserved != reserved_units(after):
        raise NotComparableError("the two frames reserve different registers")
    old, new = Side(before, reserved), Side(after, reserved, _spill_slots(before, after))
    pairs = {block: align(old, new, block) for block in before.blocks}
    doubts = []  # they wait, because a certain fault says more
    for block in before.blocks:
        for pair in pairs[block]:
            if pair.old and pair.new:
                try:
                    check_constraints(old, pair.old, pair.new)
                except NotComparableError as doubt:
                    doubts.append(doubt)
    Flow(old, new, pairs).check()
    if doubts:
        raise doubts[0]


def _require_same_shape(before: Function, after: Function) -> None:
    if not register_rules(before.machine).can_allocate or after.machine.arch != before.machine.arch:
        raise NotComparableError("allocations are not checked on this target")
    if any(block.phis for block in before.blocks):
        raise NotComparableError("the original has PHIs")
    if any(reg.is_virtual for inst in after.instructions() if not inst.is_debug for reg in inst.defs + inst.uses):
        raise NotComparableError("virtual registers are left")
    if _graph(before) != _graph(after) or before.jump_tables() != after.jump_tables():
        raise NotComparableError("the blocks or their edges have changed")
    if not set(before.frame.objects) <= set(after.frame.objects):
        raise NotComparableError("a stack object has changed")


def _graph(function: Function) -> list[tuple[int, bool, set[int]]]:
    return [
        (block.number, block.is_landing_pad, {successor.number for successor in block.successors})
        for block in function.blocks
    ]


def _spill_slots(before: Function, after: Function) -> set[int]:
    """The stack objects that the original lacks, and the spill slots that it never names."""
    operands = (operand for inst in before.instructions() for operand in inst.operands)
    named = {operand.index for operand in operands if isinstance(operand, StackRef) and not operand.fixed}
    new = (each for each in after.frame.objects if each.kind == "spill-slot" or not before.frame.lookup(each.ref))
    return {each.ref.index for each in new if not each.ref.fixed} - named
