"""The two sides of an allocation, in terms in which they can be compared.

Registers and spill slots are runs of bits. Moves shift bits within one side. All other instructions must line up one
to one, so if each reads the same bits on both sides it writes the same bits too. What does not fit this picture is
`NotComparableError`, never a proof.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise, zip_longest
from typing import NamedTuple

from mirtool import ir
from mirtool.analysis.allocation import slot_access
from mirtool.checks.rules import check_rules
from mirtool.ir import Block, Function, Instruction, Operand, Reg, RegisterMask, StackRef
from mirtool.machine import Machine

ALL_BITS = 1 << 20  # more than any store holds
_CONSTANT_MEMORY = ("constant-pool", "got", "jump-table")


class NotComparableError(Exception):
    """The second function is more than an allocation of the first, or holds what the checker cannot follow."""


class WrongAllocationError(Exception):
    """The instructions line up, but the registers are wrong."""


def place(inst: Instruction) -> str:
    """Block and position, because the text that was checked may be in no file."""
    position = next(count for count, other in enumerate(inst.block, 1) if other is inst)
    return f"{inst.opcode} (instruction {position} of bb.{inst.block.number})"


# Registers as runs of bits in stores that do not overlap, so that aliases and sub-registers need no special case.


class Span(NamedTuple):
    """Bits of a store: a virtual register, a stack slot, a value, or the units of a smallest physical register."""

    store: Hashable
    low: int
    bits: int


Spans = tuple[Span, ...]  # lowest bits first


def width(spans: Spans) -> int:
    return sum(span.bits for span in spans)


def paired(first: Spans, second: Spans) -> Iterator[tuple[Span, Span]]:
    """The bits that both have, in pieces of equal width."""
    start = 0
    for one in first:
        other_start = 0
        for other in second:
            low, high = max(start, other_start), min(start + one.bits, other_start + other.bits)
            if low < high:
                yield (
                    Span(one.store, one.low + low - start, high - low),
                    Span(other.store, other.low + low - other_start, high - low),
                )
            other_start += other.bits
        start += one.bits


@cache
def register_spans(machine: Machine, name: str) -> Spans:
    """Each bit belongs to the smallest sub-register around it."""
    table = machine.registers
    if members := _tuple_members(machine, name):
        return tuple(span for member in members for span in register_spans(machine, member))
    parts = [*_placed_parts(machine, name), (name, 0, table.size(name) or 1)]
    edges = sorted({edge for _, low, bits in parts for edge in (low, low + bits)})
    spans = []
    for low, high in pairwise(edges):
        around = (part for part in parts if part[1] <= low and high <= part[1] + part[2])
        owner, start, _ = min(around, key=lambda part: part[2], default=parts[-1])
        spans.append(Span(table.units(owner) or frozenset({owner}), low - start, high - low))
    return tuple(spans)


def _placed_parts(machine: Machine, name: str) -> list[tuple[str, int, int]]:
    table = machine.registers
    found = ((part, table.sub_index(index)) for index, part in sorted(table.sub_registers(name).items()))
    return [(part, index.offset, index.size) for part, index in found if index]


@cache
def _tuple_members(machine: Machine, name: str) -> tuple[str, ...]:
    """The registers that make up one whose indices do not tell where its parts lie; nothing for any other."""
    table, parts = machine.registers, _placed_parts(machine, name)
    is_placed = all(low >= 0 and bits > 0 for _, low, bits in parts) and all(
        table.overlap(one, other) or low + bits <= other_low or other_low + other_bits <= low
        for (one, low, bits), (other, other_low, other_bits) in combinations(parts, 2)
    )
    if is_placed:
        return ()
    plain = [part for part, _, _ in parts if not _tuple_members(machine, part)]
    inner = {each for part in plain for each in table.sub_registers(part).values()}
    return tuple(dict.fromkeys(part for part in plain if part not in inner))


def spans_above(machine: Machine, name: str) -> Spans:
    """What a write also changes in the wider registers of the same units: the upper half of `$rax` for `$eax`."""
    units = machine.registers.units(name)
    return (Span(units, width(register_spans(machine, name)), ALL_BITS),) if units else ()


@cache
def class_width(machine: Machine, class_name: str) -> int:
    """A class may use only the low bits of its registers, as x86's `fr32` does."""
    found = machine.registers.register_class(class_name)
    if found is None or not found.members:
        return 0
    member = found.members[0]
    return found.bits if found.bits < machine.registers.size(member) else width(register_spans(machine, member))


@cache
def part_ranges(machine: Machine, class_name: str, index: str) -> tuple[tuple[int, int], ...]:
    """Where a sub-register lies in the registers of a class, as (lowest bit, width). Empty if they have none."""
    table = machine.registers
    found = table.register_class(class_name)
    for member in found.members if found else ():
        if part := table.sub_register(member, index):
            starts, position = {}, 0
            for span in register_spans(machine, member):
                starts[span.store, span.low] = position
                position += span.bits
            spans = register_spans(machine, part)
            if all((span.store, span.low) in starts for span in spans):
                return tuple((starts[span.store, span.low], span.bits) for span in spans)
    return ()


@cache
def preserved_bits(machine: Machine, mask: RegisterMask) -> dict[Hashable, int]:
    """For each store, the bit below which a call leaves it alone."""
    names = (machine.registers.mask(mask.name) or ()) if mask.name else mask.preserved
    kept: dict[Hashable, int] = {}
    for name in names:
        for span in register_spans(machine, name):
            kept[span.store] = max(kept.get(span.store, 0), span.low + span.bits)
    return kept


# One side of the comparison: where its operands lie, and what its moves do.
#
# A *move* is an instruction that an allocator may add or remove: a copy, a spill, a reload or a constant. Moves are
# never matched with the other side's. Each acts on its own side's stores.


@dataclass(frozen=True, slots=True)
class Constant:
    """A store that holds the same bits at all times and on both sides."""

    maker: str  # an opcode, or a register that never changes
    inputs: tuple[ir.Operand | str, ...] = ()
    result: int = 0

    def __str__(self) -> str:
        return f"{self.maker} {', '.join(map(str, self.inputs))}".rstrip()


@dataclass(frozen=True, slots=True)
class Undefined:
    """Any bits will do where the original has this. Where the allocated code has it, they are lost."""

    cause: Instruction


class Write(NamedTuple):
    """`target` takes the bits of `source` from `low` up."""

    target: Span
    source: Hashable
    low: int


def fill(targets: Spans, source: Hashable) -> list[Write]:
    return [Write(target, source, part.low) for target, part in paired(targets, (Span(source, 0, 2 * ALL_BITS),))]


class Side:
    """`slots` are the allocator's own stack objects; the original has none."""

    def __init__(self, function: Function, reserved: frozenset[int], slots: Collection[int] | None = None) -> None:
        self.function = function
        self.machine = function.machine
        self.table = function.machine.registers
        self.reserved = reserved
        self.is_allocated = slots is not None
        self._slots = slots or ()

    def is_reserved(self, reg: Reg) -> bool:
        return reg.is_physical and not self.reserved.isdisjoint(self.table.units(reg.name))

    def spans(self, reg: Reg) -> Spans:
        if reg.name == ir.NO_REGISTER:
            return ()
        if reg.is_physical:
            spans = register_spans(self.machine, reg.name)
            is_constant = self.table.is_constant(reg.name)
            return (Span(Constant(self._innermost(reg.name)), 0, width(spans)),) if is_constant else spans
        class_name = self.function.registers.classes.get(reg.name, "")
        bits = class_width(self.machine, class_name)
        ranges = part_ranges(self.machine, class_name, reg.sub) if reg.sub else ((0, bits),)
        if not (bits and ranges):
            raise NotComparableError(f"the tables do not describe the class of {reg.as_use()}")
        return tuple(Span(reg.name, low, size) for low, size in ranges)

    def _innermost(self, name: str) -> str:
        """The register that holds the low bits of this one: `$wzr` for `$xzr`, which is spilled in its place."""
        lowest = register_spans(self.machine, name)[0].store
        return next(
            (part for part in self.table.sub_registers(name).values() if self.table.units(part) == lowest), name
        )

    def written(self, reg: Reg) -> Spans:
        """A definition's own bits, and then those above it that the hardware changes with them."""
        if reg.is_physical:
            return () if self.table.is_constant(reg.name) else self.spans(reg) + spans_above(self.machine, reg.name)
        spans = self.spans(reg)
        if reg.sub and self._shares_all_units(reg.name, reg.sub):
            return (*spans, Span(reg.name, width(spans), ALL_BITS))
        return spans

    def _shares_all_units(self, name: str, index: str) -> bool:
        found = self.function.registers.register_class(name)
        whole = found.members[0] if found else ""
        return self.table.units(self.table.sub_register(whole, index) or "") == self.table.units(whole)

    def define(self, inst: Instruction, reg: Reg, value: Hashable) -> list[Write]:
        """Of two writes to the same bits, the earlier in a list counts."""
        return fill(self.written(reg), value) + self._forgotten(inst, reg)

    def _forgotten(self, inst: Instruction, reg: Reg) -> list[Write]:
        is_whole = reg.is_virtual and (reg.undef or not reg.sub)
        return fill((Span(reg.name, 0, ALL_BITS),), Undefined(inst)) if is_whole else []

    def move(self, inst: Instruction) -> list[Write] | None:
        """What a move writes; None for any other instruction."""
        writes = self._plain_move(inst)
        if writes is None:
            return None
        results = [reg.name for reg in inst.defs if not reg.implicit]
        for reg in inst.defs:
            if not any(reg.name == name or self.table.overlap(reg.name, name) for name in results):
                writes += self.define(inst, reg, Undefined(inst))  # an implicit definition that no code stands behind
        return writes

    def _plain_move(self, inst: Instruction) -> list[Write] | None:
        if inst.opcode in ("COPY", "KILL") and len(inst.explicit_operands) == 2:
            return self._copy(inst, inst.reg(0), inst.reg(1))
        if inst.opcode == "KILL":
            return []
        if inst.opcode == "IMPLICIT_DEF":
            return self.define(inst, inst.reg(0), Undefined(inst))
        if any(isinstance(each, StackRef) and not each.fixed and each.index in self._slots for each in inst.operands):
            return self._slot_access(inst)
        return self._constant(inst)

    def _copy(self, inst: Instruction, target: Reg, source: Reg) -> list[Write] | None:
        if target.is_physical and (target.name == source.name or (inst.opcode == "KILL" and source.is_physical)):
            return []
        if self.is_reserved(target):  # it matters even if nothing here reads it
            return None
        return self._transfer(inst, target, () if source.undef else self.spans(source))

    def _transfer(self, inst: Instruction, target: Reg, source: Spans) -> list[Write]:
        moved = [Write(to, part.store, part.low) for to, part in paired(self.spans(target), source)]
        return moved + self.define(inst, target, Undefined(inst))

    def _slot_access(self, inst: Instruction) -> list[Write]:
        access = slot_access(inst)
        if access is None:
            raise NotComparableError(f"{place(inst)} uses a spill slot, but is no plain spill or reload")
        is_store, reg, slot = access[0], Reg(access[1]), access[2]
        bits = width(self.spans(reg))
        for position, operand in enumerate(inst.explicit_operands):
            if isinstance(operand, Reg) and operand.name == reg.name:  # a pair is named by its parts instead
                self._require_operand_class(inst, position)
                bits = class_width(self.machine, inst.info.operands[position].register_class or "") or bits
        found = self.function.frame.lookup(slot)
        if found is None or found.size * 8 < min(bits, self.table.size(reg.name)):
            raise WrongAllocationError(f"{slot} is too small for {place(inst)}")
        memory = (Span(f"%stack.{slot.index}", 0, bits),)
        if is_store:
            stored = [Write(to, part.store, part.low) for to, part in paired(memory, self.spans(reg))]
            return stored + fill(memory, Undefined(inst))
        if self.is_reserved(reg):
            raise WrongAllocationError(f"{place(inst)} writes {reg.name}, which is reserved")
        return self._transfer(inst, reg, memory)

    def _constant(self, inst: Instruction) -> list[Write] | None:
        info = inst.info
        if info.def_count != 1 or not _is_pure(inst):
            return None
        # Further implicit operands only keep liveness right.
        reads = [reg.name for reg in inst.uses if not reg.implicit] + list(info.implicit_uses)
        has_symbol = not all(isinstance(operand, Reg | ir.Imm) for operand in inst.operands)
        fixed = (ir.NO_REGISTER, check_rules(self.function).program_counter) if has_symbol else (ir.NO_REGISTER,)
        if not all(name in fixed or self.table.is_constant(name) for name in reads):
            return None
        results = [inst.reg(0), *map(Reg, info.implicit_defs)]
        if any(map(self.is_reserved, results)):
            return None
        if self.is_allocated:
            self._require_operand_class(inst, 0)
        inputs = tuple(each.name if isinstance(each, Reg) else each for each in inst.explicit_operands[1:])
        values = (Constant(inst.opcode, inputs, number) for number in range(len(results)))
        return [write for reg, value in zip(results, values, strict=True) for write in self.define(inst, reg, value)]

    def _require_operand_class(self, inst: Instruction, position: int) -> None:
        wanted = self.table.register_class(inst.info.operands[position].register_class or "")
        name = inst.reg(position).name
        if wanted and not wanted.contains(name):
            raise WrongAllocationError(f"{place(inst)} needs a register of class {wanted.name}, not {name}")


def _is_pure(inst: Instruction) -> bool:
    info = inst.info
    if info.may_store or info.has_side_effects or info.is_call or info.is_terminator or info.is_variadic:
        return False
    if info.is_convergent or info.is_not_duplicable or any("symbol" in key for key, _ in inst.attributes):
        return False
    return not info.may_load or (bool(inst.memory) and all(map(_never_changes, inst.memory)))


def _never_changes(access: ir.MemoryOperand) -> bool:
    is_pool = isinstance(access.source, ir.PseudoSource) and access.source.kind in _CONSTANT_MEMORY
    return not access.is_ordered and (is_pool or {"invariant", "dereferenceable"} <= set(access.flags))


# Lines up the instructions that are no moves, and checks the rules that need no data flow.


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
