"""Lines up the instructions that are no moves, and checks the rules that need no data flow."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import combinations, zip_longest
from typing import NamedTuple

from mirtool.ir import Block, Instruction, Operand, Reg
from mirtool.machine import Machine

from .faults import NotComparableError, WrongAllocationError, place
from .moves import Side, Write


class Pair(NamedTuple):
    """An instruction before and after, with the moves that lead up to it. A block ends in a pair of no instructions."""

    old_moves: list[list[Write]]
    new_moves: list[list[Write]]
    old: Instruction | None
    new: Instruction | None


def align(before: Side, after: Side, block: Block) -> list[Pair]:
    pairs = []
    twin = after.function.block(block.number)
    for (old_moves, old), (new_moves, new) in zip(_stretches(before, block), _stretches(after, twin), strict=False):
        if old is None and new is not None:
            raise NotComparableError(f"{place(new)} is new")
        if old is not None and (new is None or not same_but_for_registers(old, new)):
            raise NotComparableError(f"the original's {place(old)} is gone or has changed")
        pairs.append(Pair(old_moves, new_moves, old, new))
    return pairs


def _stretches(side: Side, block: Block) -> Iterator[tuple[list[list[Write]], Instruction | None]]:
    moves: list[list[Write]] = []
    for inst in block:
        if inst.is_debug:
            continue
        if inst.in_bundle and any(reg.is_virtual for reg in inst.defs + inst.uses):
            raise NotComparableError(f"{place(inst)} has virtual registers in a bundle")
        writes = None if inst.in_bundle else side.move(inst)
        if writes is None:
            yield moves, inst
            moves = []
        else:
            moves.append(writes)
    yield moves, None


def same_but_for_registers(old: Instruction, new: Instruction) -> bool:
    if (old.opcode, set(old.flags), old.bundled) != (new.opcode, set(new.flags), new.bundled):
        return False
    return old.memory == new.memory and all(_stands_for(*both) for both in zip_longest(old.operands, new.operands))


def _stands_for(old: Operand | None, new: Operand | None) -> bool:
    if old is None:
        return isinstance(new, Reg) and new.implicit
    if not (isinstance(old, Reg) and isinstance(new, Reg)):
        return old == new
    return old.is_def == new.is_def and (old.is_virtual or old.name == new.name)


def register_pairs(old: Instruction, new: Instruction) -> list[tuple[int, Reg, Reg]]:
    """Each register operand's position, and what stands there before and after."""
    return [(at, operand, new.reg(at)) for at, operand in enumerate(old.operands) if isinstance(operand, Reg)]


def check_constraints(before: Side, old: Instruction, new: Instruction) -> None:
    """Classes, reserved registers, ties, early clobbers, and results that collide."""
    operands = register_pairs(old, new)
    for position, was, now in operands:
        if was.is_virtual:
            _check_choice(before, was, now, new, position)
        tied = old.tied_def(position)
        if tied is not None and not was.is_def and new.reg(tied).name != now.name:
            raise WrongAllocationError(
                f"{place(new)} has {was.as_use()} in {now.name}, but its tied result in {new.reg(tied).name}"
            )
    _check_undefined_reads(operands, new)
    for position, was, now in operands:
        if not was.is_def:
            continue
        specs = old.info.operands
        is_early = was.early_clobber or (position < len(specs) and specs[position].early_clobber)
        for other_position, other_was, other_now in operands:
            is_choice = (was.is_virtual or other_was.is_virtual) and was.name != other_was.name
            if not (is_choice and before.table.overlap(now.name, other_now.name)):
                continue
            if other_was.is_def:
                raise WrongAllocationError(
                    f"{place(new)} writes {was.name} to {now.name} and {other_was.name} to {other_now.name} at once"
                )
            if is_early and not other_was.undef and old.tied_def(other_position) != position:
                raise WrongAllocationError(
                    f"{place(new)} writes {was.name} to {now.name} before it reads"
                    f" {other_was.name} from {other_now.name}"
                )


def _check_undefined_reads(operands: list[tuple[int, Reg, Reg]], inst: Instruction) -> None:
    """Two `undef` reads of one register in one instruction see one value, so that `x ^ x` is 0."""
    undefined = [(was, now) for _, was, now in operands if was.undef and not was.is_def]
    for (was, now), (other_was, other_now) in combinations(undefined, 2):
        if (was.name, was.sub) == (other_was.name, other_was.sub) and now.name != other_now.name:
            error = WrongAllocationError if now.undef or other_now.undef else NotComparableError  # one may be a copy
            raise error(f"{place(inst)} reads {was.name} from {now.name} and from {other_now.name}, which may differ")


def _check_choice(before: Side, was: Reg, now: Reg, inst: Instruction, position: int) -> None:
    class_name = before.function.registers.classes.get(was.name, "")
    if before.table.register_class(class_name) is None:
        raise NotComparableError(f"{was.name} has no register class")
    is_constant = before.table.is_constant(now.name)
    if before.is_reserved(now) and (was.is_def or not is_constant):
        # A coalescer reads the stack pointer in place, and a dead result may go to the zero register.
        error = WrongAllocationError if was.is_def and not is_constant else NotComparableError
        raise error(f"{place(inst)} has {was.as_use()} in {now.name}, which is reserved")
    if now.sub or now.name not in _choices(before.machine, class_name, was.sub):
        # An allocator may widen a register's class, as far as each instruction allows.
        specs = inst.info.operands[position : position + 1]
        needed = before.table.register_class(specs[0].register_class or "") if specs else None
        if needed and not now.implicit and not now.sub and not needed.contains(now.name):
            raise WrongAllocationError(f"{place(inst)} has {was.as_use()} in {now.name}, but needs a {needed.name}")
        raise NotComparableError(f"{place(inst)} has {was.as_use()} in {now.name}, outside its class {class_name}")


@cache
def _choices(machine: Machine, class_name: str, index: str | None) -> frozenset[str | None]:
    found = machine.registers.register_class(class_name)
    members = found.members if found else ()
    return frozenset(machine.registers.sub_register(member, index) if index else member for member in members)
