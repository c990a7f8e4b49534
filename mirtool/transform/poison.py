"""Where poison may be, so that a rewrite freezes only what it has to.

Elements and merged parts are poison one by one, but arithmetic on a word spreads poison over all of it. A rewrite that
shifts or masks a word with several of them must freeze it first. A freeze hides its source from later patterns, so it
is left out where a bounded search backwards finds nothing that makes poison. What a function finds in its arguments
and in memory is not poison, because no pass sees beyond the function.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from mirtool.ir import Block, Function, Instruction, Vector

from .opcodes import INDEXING, JOINS, LOADS, SHIFTS
from .values import Values

if TYPE_CHECKING:
    from mirtool.analysis.bits import BitQueries

_SEARCH_LIMIT = 200
_HARMLESS_FLAGS = frozenset({"nsz", "arcp", "contract", "afn", "reassoc", "nofpexcept"})
_PARTIAL = (  # poison for some operands, with no flag
    *("G_USHLSAT", "G_SSHLSAT", "G_SBFX", "G_UBFX", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF", "G_FPTOSI", "G_FPTOUI"),
    *("G_ASSERT_ZEXT", "G_ASSERT_SEXT", "G_ASSERT_ALIGN", "G_SHUFFLE_VECTOR"),
)
_MOVES_BITS = (
    *("COPY", "G_PHI", "PHI", "G_SELECT", "G_BITCAST", "G_TRUNC", "G_UNMERGE_VALUES", "G_EXTRACT"),
    *("G_EXTRACT_VECTOR_ELT", "G_PTRTOINT", "G_INTTOPTR", *JOINS),
)


class Poison(Values):
    """The answers err towards "it may be". They stay true while the function is only refined."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._after_poisoned_store: dict[Instruction, bool] = {}

    def may_be_in(self, register: str, through_memory: bool = True) -> bool:
        """Whether any bit of the register may be poison."""
        pending, seen = [register], {register}
        for name in pending:
            if len(pending) > _SEARCH_LIMIT:
                return True
            for inst in self.registers.defs(name):
                if inst.opcode == "G_FREEZE":
                    continue
                if self._makes_poison(inst) or (through_memory and inst.info.may_load and self.may_be_loaded_by(inst)):
                    return True
                if inst.opcode not in LOADS:  # a poison address is undefined behaviour
                    found = [use.name for use in inst.uses if use.is_virtual and use.name not in seen]
                    seen.update(found)
                    pending += found
        return False

    def may_be_in_part_of(self, register: str, bits: int) -> bool:
        """Whether one of the register's aligned runs of `bits` may hold both poison and bits that are not."""
        pending, seen = [(register, bits)], {(register, bits)}
        for name, run in pending:
            if len(pending) > _SEARCH_LIMIT:
                return True
            inst = self.registers.definition(name)
            if inst is None or name not in self.registers.types:
                continue
            is_vector = isinstance(self.type_of(name), Vector)
            size = self.function.bits(self.type_of(name))
            run = min(run, size)
            if inst.opcode in JOINS and inst.reg(1).name in self.registers.types:
                is_cut = self.function.bits(self.type_of(inst.reg(1).name)) % run != 0
            else:
                is_cut = inst.opcode == "G_INSERT" or (is_vector and self.width_of(name) % run != 0)
            if is_cut and (not is_vector or inst.opcode not in ("G_BITCAST", "COPY")):
                if self.may_be_in(name):
                    return True
            elif inst.opcode in _MOVES_BITS:
                is_aligned = size % run == 0 and inst.opcode != "G_EXTRACT"
                run = run if is_aligned or inst.opcode == "G_TRUNC" else 1 << 30
                found = [(use.name, run) for use in inst.uses if use.is_virtual and (use.name, run) not in seen]
                seen.update(found)
                pending += found
        return False

    def may_be_loaded_by(self, load: Instruction) -> bool:
        """Whether the function may have stored poison before."""
        if load.memory and all("invariant" in access.flags for access in load.memory):
            return False
        known = self._after_poisoned_store
        if load not in known:
            inst = load.prev
            while inst is not None and inst not in known and not self._stores_poison(inst):
                inst = inst.prev
            if inst is not None:
                known[load] = known.get(inst, True) or self._stores_poison(inst)
            else:
                known[load] = load.block not in self._entered_clean
        return known[load]

    @cached_property
    def _entered_clean(self) -> set[Block]:
        """The blocks that no store of poison leads to."""
        clean = set(self.function.blocks)
        pending = [block for block in self.function.blocks if any(map(self._stores_poison, block))]
        for block in pending:
            pending += clean.intersection(block.successors)
            clean.difference_update(block.successors)
        return clean

    def _stores_poison(self, inst: Instruction) -> bool:
        """Poison that was itself loaded has an earlier store to answer for it."""
        if not inst.info.may_store:
            return False
        stored = inst.uses[:1] if inst.opcode == "G_STORE" else inst.uses
        return any(use.is_virtual and self.may_be_in(use.name, through_memory=False) for use in stored)

    @cached_property
    def _bits(self) -> BitQueries:
        from mirtool.analysis.bits import BitQueries

        return BitQueries(self.function)

    def _makes_poison(self, inst: Instruction) -> bool:
        if inst.opcode in _PARTIAL or not _HARMLESS_FLAGS.issuperset(inst.flags):
            return True
        if inst.opcode not in (*SHIFTS, *INDEXING):
            return False
        if not self.is_plain(inst):
            return True
        type = self.type_of(inst.reg(1).name)
        limit = type.count if inst.opcode in INDEXING and isinstance(type, Vector) else self.width_of(inst.reg(1).name)
        return self._bits.known(inst.reg(-1).name).possible >= limit
