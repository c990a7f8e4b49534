"""Which of the registered things are worth trying on an opcode. Each answer is worked out once, when it is needed."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import get_args

from mirtool.ir import Imm, Operand, Reg
from mirtool.machine import Machine, Opcode

from .registry import (
    ACCUMULATORS,
    FACTS,
    FORMS,
    KNOWN_SOURCE,
    NOTHING,
    OFFERS,
    RULES,
    Action,
    Draft,
    Entry,
    Fact,
    OfferEntry,
    Rule,
)
from .values import REMEMBERED_CONSTANTS, Constant, Value


class Selection(dict[Opcode, tuple[Entry[Action], ...]]):
    """The entries that select each opcode, in the order in which they were registered."""

    def __init__(self, entries: Iterable[Entry[Action]]) -> None:
        self._entries = list(entries)
        self._by_word: dict[str, list[Entry[Action]]] = {}

    def __missing__(self, info: Opcode) -> tuple[Entry[Action], ...]:
        if info.is_opaque:
            return ()
        found = {entry for word in (info.name, *info.traits) for entry in self._matching(word)}
        selected = self[info] = tuple(filter(found.__contains__, self._entries))
        return selected

    def _matching(self, word: str) -> list[Entry[Action]]:
        if word not in self._by_word:
            self._by_word[word] = [entry for entry in self._entries if _matcher(entry.selector)(word)]
        return self._by_word[word]


Steps = tuple[tuple[Entry[Rule], ...], tuple[Entry[Fact], ...]]


class StepsByOpcode(dict[Opcode, Steps | None]):
    """The rules and the facts of each opcode; None if it has neither."""

    def __init__(self, rules: list[Entry[Rule]], level: int) -> None:
        self._rules = Selection(entry for entry in rules if entry.needs <= level)
        self._facts = Selection(entry for entry in FACTS if entry.needs <= level)

    def __missing__(self, info: Opcode) -> Steps | None:
        if info.is_opaque:
            return None
        steps = self._rules[info], self._facts[info]
        return self.setdefault(info, steps if any(steps) else None)


class Plans:
    """`steps` is indexed by what holds: `NOTHING`, `KNOWN_SOURCE` or `ACCUMULATORS`."""

    def __init__(self, machine: Machine, disabled: frozenset[str]) -> None:
        self.machine = machine
        rules = [entry for entry in RULES if entry.name not in disabled]
        self.steps = [StepsByOpcode(rules, level) for level in (NOTHING, KNOWN_SOURCE, ACCUMULATORS)]
        self.forms = Selection(entry for entry in FORMS if entry.name not in disabled)
        offers = (entry for entry in OFFERS if entry.name not in disabled)
        self.offers = sorted(offers, key=lambda entry: (entry.cost, entry.name))
        kinds = get_args(Value)
        self.offers_of_part = {kind: tuple(entry for entry in self.offers if entry.kind is kind) for kind in kinds}
        self.offers_of_whole = {
            kind: tuple(entry for entry in self.offers_of_part[kind] if not entry.parts_only) for kind in kinds
        }
        self.offers_of_constant = lru_cache(REMEMBERED_CONSTANTS)(self._offers_of_constant)
        self._places = cache(self._find_places)

    def _offers_of_constant(
        self, info: Opcode, position: int, whole: Constant, sub: str | None
    ) -> tuple[OfferEntry, ...]:
        """Without those that no form of the opcode has room for."""
        constant, places = whole.read(self.machine.registers, sub), self._places(info, position)
        return tuple(
            entry
            for entry in (self.offers_of_part if sub else self.offers_of_whole)[Constant]
            if entry.fits is None or (constant and any(entry.fits(self.machine, *at, constant) for at in places))
        )

    def _find_places(self, info: Opcode, position: int) -> list[tuple[Opcode, int]]:
        """Every opcode and position to which forms may move an operand."""
        marker = Reg("%0")
        places = [(info, position)]
        for opcode, at in places:
            for entry in self.forms[opcode]:
                operands: list[Operand] = [Imm(0)] * max(len(opcode.operands), at + 1)
                operands[at] = marker
                other = entry.action(self.machine, Draft(opcode, operands))
                if other is not None and (place := (other.info, other.operands.index(marker))) not in places:
                    places.append(place)
        return places


@cache
def plans_for(machine: Machine, disabled: frozenset[str]) -> Plans:
    return Plans(machine, disabled)


@cache
def _matcher(selector: str) -> Callable[[str], object]:
    """Most selectors only list names, and compiling them would be much of the time that a small file takes."""
    names = selector.split("|")
    return frozenset(names).__contains__ if all(map(str.isidentifier, names)) else re.compile(selector).fullmatch
