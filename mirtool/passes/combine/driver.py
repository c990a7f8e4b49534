"""Applies the rules until none fires, and removes what they leave unused."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Function, Instruction, Property
from mirtool.transform.base import Log
from mirtool.transform.dead_code import is_removable
from mirtool.transform.soundness import early_reader, require_fitting_types
from mirtool.transform.values import results, sources

from .branches import simplify_branches
from .legality import LegalForms
from .registry import RULES, Rule
from .site import Site

_REWRITES_PER_INSTRUCTION = 50  # far above what real code needs; it stops rules that undo each other
_FEW_READERS = 4
_ROUNDS = 8  # each reads the whole function


def simplify(function: Function, log: Log, disabled: frozenset[str], only_folds: bool = False) -> None:
    """Run the rules, or just those of `fold`. Another round follows if branches changed or a cycle of PHIs died."""
    if function.has(Property.SELECTED) or function.has(Property.FAILED_SELECTION):
        return
    require_fitting_types(function)
    if inst := early_reader(function):
        log.note(inst.line, f"'{function.name}' is left alone: this reads a register before it is written")
        return
    for _ in range(_ROUNDS):
        Driver(function, log, lambda rule: rule.name not in disabled and (rule.folds or not only_folds)).run()
        branches_changed = not only_folds and simplify_branches(function, log, disabled)
        if not _erase_unneeded(function, log) and not branches_changed:
            break


def _erase_unneeded(function: Function, log: Log) -> bool:
    """Values that only feed each other have readers, so this works back from the instructions with effects."""
    unneeded = dict.fromkeys(filter(is_removable, function.instructions()))
    pending = [inst for inst in function.instructions() if inst not in unneeded and not inst.is_debug]
    while pending:
        for use in pending.pop().uses:
            for source in function.registers.defs(use.name):
                if source in unneeded:
                    del unneeded[source]
                    pending.append(source)
    for inst in unneeded:
        inst.erase()
        log.count("dead-definition")
    return bool(unneeded)


class Driver:
    def __init__(self, function: Function, log: Log, is_enabled: Callable[[Rule], bool]) -> None:
        self._function = function
        self._registers = function.registers
        self._log = log
        self._at = Site(function)
        self._forms = LegalForms(function) if self._at.is_legalized else None
        self._rules = {opcode: list(filter(is_enabled, rules)) for opcode, rules in RULES.items()}
        # Unreachable code may define a value by itself, which no rule expects.
        self._order = function.analysis(BlockOrder)
        self._pending = deque(inst for block in self._order.blocks for inst in block if not inst.is_debug)
        self._queued = set(self._pending)

    def run(self) -> None:
        budget = _REWRITES_PER_INSTRUCTION * len(self._pending)
        for inst in reversed(list(self._pending)):
            self._erase_unused([inst])
        while self._pending and budget:
            inst = self._pending.popleft()
            self._queued.remove(inst)
            if inst.placed and self._visit(inst):
                budget -= 1
        if not budget and self._pending:
            self._log.note(self._function.header.line_of("name"), "combine stopped before a fixed point")

    def _visit(self, inst: Instruction) -> bool:
        rules = self._rules.get(inst.opcode)
        if not rules or not self._at.is_plain(inst):
            return False
        self._at.move_to(inst)
        operands = sources(inst)
        for rule in rules:
            if self._try(rule, operands) or (rule.commutative and self._try(rule, [*operands[1::-1], *operands[2:]])):
                self._log.count(rule.name)
                return True
        return False

    def _try(self, rule: Rule, operands: Sequence[object]) -> bool:
        at = self._at
        found = rule.rewrite(at, *operands)
        if found is not None:
            values = at.registers_for(found, at.inst)
            if at.can_stand_in(values) and (self._forms is None or all(map(self._forms.allows, at.emitted))):
                self._replace(values)
                return True
        if at.emitted:
            at.take_back()
        return False

    def _replace(self, values: list[str]) -> None:
        at, inst = self._at, self._at.inst
        readers = [reader for name in at.results for reader in self._registers.uses(name)]
        inputs = self._inputs(inst)
        at.replace(inst, values)
        self._erase_unused([*inputs, *at.emitted])
        # A rule looks two levels down, so the readers' readers may match now.
        self._revisit([*at.emitted, *readers, *(far for reader in readers for far in self._few_readers(reader))])

    def _inputs(self, inst: Instruction) -> list[Instruction]:
        return [source for use in inst.uses for source in self._registers.defs(use.name)]

    def _erase_unused(self, candidates: list[Instruction]) -> None:
        """A value that lost a reader but stays may now have just one, which is what many rules wait for."""
        while candidates:
            inst = candidates.pop()
            if not inst.placed:
                continue
            if not any(self._registers.uses(written.name) for written in inst.defs) and is_removable(inst):
                candidates += self._inputs(inst)
                inst.erase()
                self._log.count("dead-definition")
            elif len(readers := self._few_readers(inst)) == 1:
                self._revisit(readers)

    def _few_readers(self, inst: Instruction) -> list[Instruction]:
        uses = map(self._registers.uses, results(inst))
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
