"""The rewrite engine: named rules, each of which replaces one instruction, in generic and in selected code alike.

A rule is a function of a `Site`, which stands at the instruction, and of that instruction's sources:

    @rule("G_MUL", commutative=True)
    def multiply_by_two(at: Site, value: str, factor: str) -> Replacement:
        return at.emit("G_ADD", value, value) if at.constant(factor) == 2 else None

The sources are the explicit operands that are read: a whole register by its name, anything else as its operand. A rule
that reads `at.inst` itself may take `at` alone. It asks the site about values (`match`, `constant`, `bits`; see
`Values`), builds before the instruction (`emit`, `emit_into`; see `Emitter`), and answers with one of these:

- None: it does not apply. What it built is taken back, so it may give up at any point.
- The new results: a register or an integer for each old one. The instruction goes, and its readers read these. After
  `emit_into(opcode, at.results, ...)`, which is the way to write physical registers, the answer is `at.results`.
- `IN_PLACE`: it has changed or erased the instruction itself, as `at.become` does. That cannot be taken back.

A pass gathers its rules and walks the function in the order that it likes:

    RULES = Rules(some_module, another_rule)  # `RULES.names` are the pass's `rules`

    at, rules = Site(function, log), RULES.without(self.disabled)
    for inst in list(function.instructions()):
        if found := rules[inst.info]:
            at.move_to(inst)
            at.apply(found)

Most rules fail on the opcode that computes a source. A rule may say which ones it needs, as in `second=CONSTANTS`, and
a pass that asks `Rules.hopeful` then never calls it in vain. The rule must still check for itself.

A subclass of `Site` adds the pass's own facts, refuses what a rule built in `accepts`, and sees each `replace`.
The invariant: after `apply`, either one rule has fired and is counted, or the code is as it was.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from inspect import signature
from types import ModuleType
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from mirtool.ir import Builder, Function, Instruction, OperandLike, Type, complete_operands
from mirtool.machine import Opcode
from mirtool.transform.base import Log

from .emitter import Emitter, NewResults
from .values import results, sources

if TYPE_CHECKING:
    from mirtool.analysis.bits import BitQueries, Known


class Edit(Enum):
    IN_PLACE = "in place"


IN_PLACE: Final = Edit.IN_PLACE

Replacement = NewResults | Edit | None
Rewrite = Callable[..., Replacement]

Selector = str | re.Pattern[str] | Callable[[Opcode], object]
"""An opcode's name; a pattern that matches its whole name or one of its traits; or a test of it."""


class Makers(NamedTuple):
    """The opcodes of which one must compute the first register that is read, the second, or either. Empty means any."""

    first: Collection[str] = ()
    second: Collection[str] = ()
    either: Collection[str] = ()

    def allow(self, first: str = "", second: str = "") -> bool:
        return (
            (not self.first or first in self.first)
            and (not self.second or second in self.second)
            and (not self.either or first in self.either or second in self.either)
        )


class Rule:
    """`multiply_by_two` is counted as `multiply-by-two`, and `no-multiply-by-two` switches it off."""

    def __init__(
        self,
        rewrite: Rewrite,
        selectors: Sequence[Selector] = (),
        commutative: bool = False,
        makers: Makers | None = None,
    ) -> None:
        self.name = rewrite.__name__.replace("_", "-")
        self.rewrite = rewrite
        self.commutative = commutative
        self.makers = makers or Makers()
        self.takes_sources = len(signature(rewrite).parameters) > 1
        self._opcodes = {selector for selector in selectors if isinstance(selector, str)}
        self._families = [selector for selector in selectors if not isinstance(selector, str)]

    def __call__(self, at: Site, *sources: Any) -> Replacement:
        """For one rule to use another."""
        return self.rewrite(at, *sources)

    def is_for(self, info: Opcode) -> bool:
        if not (self._opcodes or self._families):
            return True
        return info.name in self._opcodes or any(
            any(map(family.fullmatch, (info.name, *info.traits))) if isinstance(family, re.Pattern) else family(info)
            for family in self._families
        )

    def has_hope(self, makers: tuple[str, ...]) -> bool:
        return self.makers.allow(*makers) or (self.commutative and self.makers.allow(*makers[::-1]))


def rule(
    *opcodes: Selector,
    commutative: bool = False,
    first: Collection[str] = (),
    second: Collection[str] = (),
    either: Collection[str] = (),
) -> Callable[[Rewrite], Rule]:
    """A `Rule` for these opcodes, or for all. A `commutative` one is also tried with its first two sources swapped.

    `first`, `second` and `either` list the opcodes that must compute those sources for the rule to fire.
    """
    return lambda rewrite: Rule(rewrite, opcodes, commutative, Makers(first, second, either))


class Rules:
    """Rules in the order in which they are tried. A module stands for those that it defines, from the top down."""

    def __init__(self, *groups: Rule | ModuleType | Iterable[Rule]) -> None:
        self._rules = tuple(dict.fromkeys(found for group in groups for found in _rules_in(group)))
        self._by_opcode: dict[Opcode, tuple[Rule, ...]] = {}
        self._by_makers: dict[tuple[Opcode, tuple[str, ...]], tuple[Rule, ...]] = {}
        self._subsets: dict[frozenset[str], Rules] = {frozenset(): self}

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def __getitem__(self, info: Opcode) -> tuple[Rule, ...]:
        found = self._by_opcode.get(info)
        if found is None:
            found = self._by_opcode[info] = tuple(rule for rule in self._rules if rule.is_for(info))
        return found

    def hopeful(self, info: Opcode, makers: tuple[str, ...]) -> tuple[Rule, ...]:
        """Those that may fire on an instruction with these `Values.first_makers`."""
        found = self._by_makers.get((info, makers))
        if found is None:
            found = self._by_makers[info, makers] = tuple(rule for rule in self[info] if rule.has_hope(makers))
        return found

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.name for rule in self._rules))

    def without(self, disabled: frozenset[str]) -> Rules:
        if disabled not in self._subsets:
            self._subsets[disabled] = Rules(rule for rule in self._rules if rule.name not in disabled)
        return self._subsets[disabled]


def _rules_in(group: Rule | ModuleType | Iterable[Rule]) -> Iterable[Rule]:
    if isinstance(group, ModuleType):
        members = vars(group).values()
        return [rule for rule in members if isinstance(rule, Rule) and rule.rewrite.__module__ == group.__name__]
    return [group] if isinstance(group, Rule) else group


NO_RULES = Rules()


class Site(Emitter):
    """One serves a whole function. New instructions go before `inst`, and have no flags unless the rule gives them."""

    def __init__(self, function: Function, log: Log | None = None) -> None:
        super().__init__(function)
        self.machine = function.machine
        self.log = log or Log()

    def move_to(self, inst: Instruction) -> None:
        self.inst = inst
        self.opcode = inst.opcode
        self.flags = inst.flags
        self.results = results(inst)
        self.start(Builder(inst.block, inst))

    def apply(self, rules: Iterable[Rule]) -> Rule | None:
        """Try the rules on `inst` until one fires, and answer that one."""
        read: list[object] = []
        for rule in rules:
            if rule.takes_sources:
                read = read or sources(self.inst)
                found = rule.rewrite(self, *read)
            else:
                found = rule.rewrite(self)
            fired = (found is not None or self.emitted) and self._settle(found)
            if rule.commutative and rule.takes_sources and not fired:
                found = rule.rewrite(self, *read[1::-1], *read[2:])
                fired = (found is not None or self.emitted) and self._settle(found)
            if fired:
                self.log.count(rule.name)
                return rule
        return None

    def _settle(self, found: Replacement) -> bool:
        """Carry out a rule's answer, or take back what it built. Answers whether it has fired."""
        if found is IN_PLACE:
            return True
        if found is not None and self.accepts(values := self.registers_for(found, self.inst)):
            self.replace(self.inst, values)
            return True
        if self.emitted:
            self.take_back()
        return False

    def accepts(self, values: Sequence[str]) -> bool:
        """Whether these registers may stand for `results`, at the price of the instructions in `emitted`."""
        return True

    def become(self, opcode: str, *sources: OperandLike, dead: Collection[str] = ()) -> Edit:
        """Compute the same results with another opcode, without the old flags and accesses. For a rule to return."""
        inst = self.inst
        operands = (*self.results, *sources)
        if inst.is_phi:
            before = self.after_phis(inst)
            while before is not None and before.opcode == "EH_LABEL":
                before = before.next
            inst.erase()
            self.inst = Builder(inst.block, before, inst).emit(opcode, *operands, dead=dead)
        else:
            inst.rewrite(opcode, complete_operands(self.machine, opcode, operands, dead), flags=(), memory=())
        return IN_PLACE

    @property
    def type(self) -> Type:
        """Of the first result."""
        return self.type_of(self.results[0])

    @property
    def width(self) -> int:
        """Of the first result, or of its elements."""
        return self.width_of(self.results[0])

    @cached_property
    def _queries(self) -> BitQueries:
        from mirtool.analysis.bits import BitQueries  # slow to import, and many passes never ask

        return BitQueries(self.function)

    def bits(self, register: str) -> Known:
        """The bits that are known in every element, unless it is poison."""
        return self._queries.known(register)

    def sign_bits(self, register: str) -> int:
        """How many of each element's top bits are known to be equal; at least one."""
        return self._queries.sign_bits(register)
