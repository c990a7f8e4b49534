"""Runs rules on generic code until none fires, and removes what they leave unused.

A work list starts with every reachable instruction, definitions first. A rewrite puts back only those that may match
now: what it built, the readers of its results, and the last reader of a value. After legalization, a rewrite is
refused unless all that it built is certain to be legal.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import (
    NO_BANK,
    Builder,
    Function,
    Instruction,
    Operand,
    Property,
    Reg,
    Type,
    TypedFloat,
    TypedInt,
    Vector,
    element_of,
)
from mirtool.ir.byte_order import is_big_endian
from mirtool.ir.instruction import DEBUG_OPCODES
from mirtool.machine import Machine
from mirtool.semantics.value import ones
from mirtool.target import target_of

from .base import Log
from .dead_code import erase_unneeded, is_removable
from .policy import S8, S16, S32, policy_for, query_of
from .rewrite import NO_RULES, Rules, Site
from .soundness import early_reader, require_fitting_types
from .values import results

if TYPE_CHECKING:
    from mirtool.analysis.bits import ToldBitQueries

_REWRITES_PER_INSTRUCTION = 50  # far above what real code needs; it stops rules that undo each other
_FEW_READERS = 4
_ROUNDS = 8  # each reads the whole function


@dataclass(frozen=True)
class Costs:
    """What a machine does well, for the rules that trade one operation for others. By default, nothing."""

    allows_misaligned: bool = False
    swaps_bytes: bool = False
    multiplies_high: Callable[[Type, bool], bool] = lambda type, is_signed: False
    rotates: tuple[Type, ...] = ()
    funnel_shifts: tuple[Type, ...] = ()  # by a constant, to the right
    select_branches: bool = False
    word_bits: int = 0  # set if each word of a 64-bit value takes a register and an instruction of its own
    narrowest_load: int = 8  # in bits, of those that are worth making from a wider one
    pairs_stores: bool = False
    vector_bytes: int = 0  # of a vector register through which memory may be copied


@dataclass(frozen=True)
class Combining:
    """A target's part `combine`. Its rules are tried after the common ones."""

    costs: Callable[[Machine], Costs] = lambda machine: Costs()
    rules: Rules = NO_RULES


def has_short_integers(type: Type) -> bool:
    """Whether it is an integer of 8, 16 or 32 bits, or a vector of those with a fixed length."""
    return element_of(type) in (S8, S16, S32) and not (isinstance(type, Vector) and type.scalable)


def combining_for(machine: Machine) -> Combining:
    return target_of(machine).combine or Combining()


def simplify(function: Function, log: Log, rules: Rules, edit_branches: Callable[[], bool] = lambda: False) -> None:
    """Another round follows if `edit_branches` changed something, or a cycle of PHIs died."""
    if function.has(Property.SELECTED) or function.has(Property.FAILED_SELECTION):
        return
    require_fitting_types(function)
    if inst := early_reader(function):
        log.note(inst.line, f"'{function.name}' is left alone: this reads a register before it is written")
        return
    for _ in range(_ROUNDS):
        Combiner(function, log).run(rules)
        branches_changed = edit_branches()
        if erased := erase_unneeded(function):
            log.count("dead-definition", erased)
        elif not branches_changed:
            break


class Combiner(Site):
    """The site of one round, and its work list."""

    def __init__(self, function: Function, log: Log) -> None:
        super().__init__(function, log)
        self._has_banks = function.has(Property.BANKS_SELECTED)
        self.is_legalized = function.has(Property.LEGALIZED) or self._has_banks
        self._constants = EntryConstants(function)
        self._forms = LegalForms(function) if self.is_legalized else None
        # Unreachable code may define a value by itself, which no rule expects.
        self._order = function.analysis(BlockOrder)
        self._pending: deque[Instruction] = deque()
        self._queued: set[Instruction] = set()
        self._has_queries = False

    @cached_property
    def costs(self) -> Costs:
        return combining_for(self.machine).costs(self.machine)

    @cached_property
    def _queries(self) -> ToldBitQueries:
        """It outlives rewrites, so no rule may change an instruction in place."""
        from mirtool.analysis.bits import ToldBitQueries  # slow to import, and `fold` never asks

        self._has_queries = True
        return ToldBitQueries(self.function)

    @property
    def is_little_endian(self) -> bool:
        return self.machine.has_tables and not is_big_endian(self.function)

    @property
    def all_ones(self) -> int:
        return ones(self.width)

    def definition(self, register: str, *opcodes: str) -> Instruction | None:
        """No rule sees through a truncation that may cut poison off: computing on its source would spread that."""
        inst = super().definition(register, *opcodes)
        if inst is not None and inst.opcode == "G_TRUNC":
            whole = inst.reg(1).name
            return None if self.poison.may_be_in_part_of(whole, self.width_of(whole)) else inst
        return inst

    def scalar_constant(self, value: TypedInt, type: Type) -> str:
        """Until legalization, constants are shared and stand in the entry block, as the IR translator leaves them."""
        if self.is_legalized:
            return super().scalar_constant(value, type)
        name, made = self._constants.get(value, type, self.inst)
        if made is not None:
            self.emitted.append(made)
        return name

    def shared_constant(self, value: TypedInt) -> str | None:
        """Another register that holds the value of this `G_CONSTANT`."""
        if self.is_legalized or not self._constants.has_other(value, self.type, self.inst):
            return None
        shared = self.scalar_constant(value, self.type)
        return shared if self.is_interchangeable(shared, self.results[0]) else None

    def run(self, rules: Rules) -> None:
        everything = [inst for block in self._order.blocks for inst in block if inst.opcode not in DEBUG_OPCODES]
        budget = _REWRITES_PER_INSTRUCTION * len(everything)
        pending, queued = self._pending, self._queued
        pending.extend(everything)
        queued.update(everything)
        for inst in reversed(everything):
            if self._is_unused(inst):
                self._erase_unused([inst])
        while pending and budget:
            inst = pending.popleft()
            queued.remove(inst)
            if not (inst.placed and rules[inst.info] and self.is_plain(inst)):
                continue
            if hopeful := rules.hopeful(inst.info, self.first_makers(inst)):
                self.move_to(inst)
                if self.apply(hopeful):
                    budget -= 1
        if not budget and self._pending:
            self.log.note(self.function.header.line_of("name"), "combine stopped before a fixed point")

    def move_to(self, inst: Instruction) -> None:
        super().move_to(inst)
        if self._has_banks:
            self.bank = self.registers.classes[self.results[0]] if self.results else NO_BANK

    def accepts(self, values: Sequence[str]) -> bool:
        """Not every copy between banks exists: none leads from a vector register to a scalar one."""
        if self._has_banks and not all(map(self.is_interchangeable, self.results, values)):
            return False
        return self._forms is None or all(map(self._forms.allows, self.emitted))

    def replace(self, inst: Instruction, values: Sequence[str]) -> None:
        readers = [reader for name in self.results for reader in self.registers.uses(name)]
        inputs = self._inputs(inst)
        if self._has_queries:
            self._queries.forget([*self.results, *(name for new in self.emitted for name in results(new))])
        super().replace(inst, values)
        self._erase_unused([*inputs, *self.emitted])
        # A rule looks two levels down, so the readers' readers may match now.
        self._revisit([*self.emitted, *readers, *(far for reader in readers for far in self._few_readers(reader))])

    def _inputs(self, inst: Instruction) -> list[Instruction]:
        return [source for use in inst.uses for source in self.registers.defs(use.name)]

    def _is_unused(self, inst: Instruction) -> bool:
        for operand in inst.operands:
            if type(operand) is Reg and operand.is_def and self.registers.uses(operand.name):
                return False
        return is_removable(inst)

    def _erase_unused(self, candidates: list[Instruction]) -> None:
        """A value that lost a reader but stays may now have just one, which is what many rules wait for."""
        while candidates:
            inst = candidates.pop()
            if not inst.placed:
                continue
            if self._is_unused(inst):
                candidates += self._inputs(inst)
                inst.erase()
                self.log.count("dead-definition")
            elif len(readers := self._few_readers(inst)) == 1:
                self._revisit(readers)

    def _few_readers(self, inst: Instruction) -> list[Instruction]:
        uses = map(self.registers.uses, results(inst))
        return [reader for readers in uses if len(readers) <= _FEW_READERS for reader in readers]

    def _revisit(self, instructions: Iterable[Instruction]) -> None:
        """They come first, so that a value is in its final form before the rest of the function meets it."""
        fresh = [
            inst
            for inst in dict.fromkeys(instructions)
            if inst.placed and inst not in self._queued and self._order.is_reachable(inst.block)
        ]
        self._queued.update(fresh)
        self._pending.extendleft(reversed(fresh))


class EntryConstants:
    """One `G_CONSTANT` for each value, in the entry block, where it dominates every use."""

    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._entry = function.blocks[0]
        self._position = {inst: position for position, inst in enumerate(self._entry)}
        self._known: dict[tuple[Operand, Type | None], Instruction] = {}
        for inst in reversed(self._entry):
            if inst.opcode == "G_CONSTANT" and self._registers.classes.get(name := inst.reg(0).name) == NO_BANK:
                self._known[inst.operands[1], self._registers.types.get(name)] = inst

    def has_other(self, value: TypedInt, type: Type, constant: Instruction) -> bool:
        inst = self._known.get((value, type))
        return inst is not None and inst.placed and inst is not constant

    def get(self, value: TypedInt, type: Type, reader: Instruction) -> tuple[str, Instruction | None]:
        """A register that holds the value where `reader` stands, and its definition if that is new."""
        inst = self._known.get((value, type))
        if inst is not None and inst.placed:
            if reader.block is self._entry and not self._precedes(inst, reader):
                inst.erase()
                self._entry.insert(inst, self._entry.first)
                del self._position[inst]
            return inst.reg(0).name, None
        name = self._registers.new(NO_BANK, type)
        inst = self._known[value, type] = Builder(self._entry, self._entry.first).emit("G_CONSTANT", name, value)
        inst.attributes = ()  # it belongs to no line of the source
        return name, inst

    def _precedes(self, constant: Instruction, reader: Instruction) -> bool:
        """A constant with no position was put at the very top. A new reader counts as the last old one before it."""
        if self._position.get(constant, -1) < 0:
            return True
        inst: Instruction | None = reader
        passed = []
        while inst is not None and inst not in self._position:
            passed.append(inst)
            inst = inst.prev
        position = -1 if inst is None else self._position[inst]
        self._position.update(dict.fromkeys(passed, position))
        return self._position[constant] <= position


class LegalForms:
    """An instruction is legal if the legalized function had one of the same opcode, types, banks and accesses.

    Until there are banks, of which they know nothing, it is also legal if the rules of `legalize` say so.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._registers = function.registers
        self._forms = {self._form(inst) for inst in function.instructions() if inst.info.is_generic}
        self._policy = None if function.has(Property.BANKS_SELECTED) else policy_for(function.machine)

    def allows(self, inst: Instruction) -> bool:
        if not inst.info.is_generic or self._form(inst) in self._forms:
            return True
        return self._policy is not None and self._policy.is_legal(query_of(self._function, inst))

    def _form(self, inst: Instruction) -> Hashable:
        types, classes = self._registers.types, self._registers.classes
        operands = tuple(
            (types.get(operand.name), classes.get(operand.name)) if isinstance(operand, Reg) else operand
            for operand in inst.operands
            if not isinstance(operand, TypedInt | TypedFloat)
        )
        accesses = tuple((access.type, access.align, access.orderings) for access in inst.memory)
        return inst.opcode, operands, accesses
