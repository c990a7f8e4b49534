"""One side of the comparison: where its operands lie, and what its moves do.

A *move* is an instruction that an allocator may add or remove: a copy, a spill, a reload or a constant. Moves are never
matched with the other side's. Each acts on its own side's stores.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from mirtool import ir
from mirtool.analysis.allocation import slot_access
from mirtool.checks.rules import check_rules
from mirtool.ir import Function, Instruction, Reg, StackRef

from .faults import NotComparableError, WrongAllocationError, place
from .storage import ALL_BITS, Span, Spans, class_width, paired, part_ranges, register_spans, spans_above, width

_CONSTANT_MEMORY = ("constant-pool", "got", "jump-table")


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
