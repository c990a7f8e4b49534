"""Relates the frame indices of one function to the laid-out frame of the other.

The header of a laid-out function gives each object's offset from the caller's frame. If the original's objects are put
at those addresses too, a pointer to one is the same number on both sides, and nothing else needs translating. That
takes the header's word for the layout, so the layout is checked: here for overlap and alignment, and in the runs for
what lies unprotected below the stack pointer.
"""

from __future__ import annotations

from itertools import pairwise

from mirtool.execution import layout
from mirtool.ir import Function, StackRef
from mirtool.ir.frame import StackObject
from mirtool.semantics.abi import abi_of

Offsets = dict[int, int]  # from the caller's frame, by the number of the object


def stack_alignment(function: Function) -> int:
    """0 unless the target's frames and calls are understood."""
    convention = None if function.machine.wave_size else abi_of(function).convention(function, "", False)
    return convention.stack_alignment if convention else 0


def stack_size(function: Function) -> int:
    stated = str(function.frame.info.get("stackSize", 0))
    return int(stated) if stated.isdecimal() else 0


def has_frame(function: Function) -> bool:
    return bool(function.analysis(stack_alignment)) and function.analysis(layout.is_laid_out)


def own_offsets(function: Function) -> Offsets | None:
    """None if the frame is not laid out, or if its offsets do not count from the caller's frame."""
    if not has_frame(function):
        return None
    slots, alignment = _locals(function), function.analysis(stack_alignment)
    stacks = {entry.get("stack-id", "default") for entry in function.header.entries("stack")}
    if any(slot.alignment > alignment for slot in slots) or stacks - {"default"}:
        return None
    return {slot.ref.index: slot.offset for slot in slots}


def borrowed_offsets(before: Function, after: Function) -> Offsets | None:
    """Where `after` has put the objects of `before`, if it lays them out and it is clear which is which."""
    if has_frame(before) or after.analysis(own_offsets) is None:
        return None
    old, new = _locals(before), _locals(after)
    by_number = {slot.ref.index: slot for slot in new}
    # llc closes the gaps between the numbers each time it reads a file.
    for twins in ([by_number.get(slot.ref.index) for slot in old], new[: len(old)]):
        pairs = [(slot, twin) for slot, twin in zip(old, twins, strict=False) if twin and _can_hold(twin, slot)]
        if len(pairs) == len(old):
            return {slot.ref.index: twin.offset for slot, twin in pairs}
    return None


def raised_alignments(before: Function, after: Function) -> dict[int, int]:
    """By the number of the object. Both sides have it at an address that suits the stricter one."""
    old = {slot.ref.index: slot.alignment for slot in _locals(before)}
    raised = (slot for slot in _locals(after) if slot.alignment > old.get(slot.ref.index, slot.alignment))
    return {slot.ref.index: slot.alignment for slot in raised}


def _locals(function: Function) -> list[StackObject]:
    slots = (slot for slot in function.frame.objects if not slot.ref.fixed and slot.kind != "variable-sized")
    return sorted(slots, key=lambda slot: slot.ref.index)


def _can_hold(twin: StackObject, slot: StackObject) -> bool:
    return twin.kind == slot.kind and twin.size >= slot.size and twin.alignment >= slot.alignment


def layout_fault(before: Function, after: Function) -> str | None:
    """What is wrong with the frame that `after` has gained."""
    if has_frame(before) or not has_frame(after) or not _locals(before):
        return None
    if borrowed_offsets(before, after) is None:
        return "it is not known where the new frame has the original's stack objects"
    linkage = abi_of(after)
    lowest = -(stack_size(after) + linkage.pushed_bytes + linkage.red_zone(after))
    for slot in _locals(after):
        if slot.offset % slot.alignment:
            return f"{_name(slot)} is not aligned in the new frame"
        if slot.size and not lowest <= slot.offset <= -linkage.pushed_bytes - slot.size:
            return f"{_name(slot)} lies outside the new frame"
    fixed = [slot for slot in after.frame.objects if slot.ref.fixed and slot.offset < 0]
    slots = sorted((slot for slot in _locals(after) + fixed if slot.size), key=lambda slot: slot.offset)
    for low, high in pairwise(slots):
        if low.offset + low.size > high.offset and not (low.ref.fixed and high.ref.fixed):
            return f"{_name(low)} and {_name(high)} overlap in the new frame"
    return None


def _name(slot: StackObject) -> StackRef:
    return StackRef(slot.ref.index, fixed=slot.ref.fixed)
