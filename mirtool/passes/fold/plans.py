"""Which of the registered things are worth trying on an opcode. Each answer is worked out once, when it is needed."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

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
    OfferEntry,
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


class Plans:
    """`rules` and `facts` are indexed by what holds: `NOTHING`, `KNOWN_SOURCE` or `ACCUMULATORS`."""

    def __init__(self, machine: Machine, disabled: frozenset[str]) -> None:
        self._machine = machine
        levels = (NOTHING, KNOWN_SOURCE, ACCUMULATORS)
        rules = [entry for entry in RULES if entry.name not in disabled]
        self.rules = [Selection(entry for entry in rules if entry.needs <= level) for level in levels]
        self.facts = [Selection(entry for entry in FACTS if entry.needs <= level) for level in levels]
        self.forms = Selection(entry for entry in FORMS if entry.name not in disabled)
        offers = (entry for entry in OFFERS if entry.name not in disabled)
        self.offers = sorted(offers, key=lambda entry: (entry.cost, entry.name))
        self.offers_of_kind = cache(self._offers_of_kind)
        self.offers_of_constant = lru_cache(REMEMBERED_CONSTANTS)(self._offers_of_constant)
        self._places = cache(self._find_places)

    def _offers_of_kind(self, kind: type[Value], sub: str | None) -> tuple[OfferEntry, ...]:
        return tuple(entry for entry in self.offers if entry.kind is kind and (sub or not entry.parts_only))

    def _offers_of_constant(
        self, info: Opcode, position: int, whole: Constant, sub: str | None
    ) -> tuple[OfferEntry, ...]:
        """Without those that no form of the opcode has room for."""
        constant, places = whole.read(self._machine.registers, sub), self._places(info, position)
        return tuple(
            entry
            for entry in self.offers_of_kind(Constant, sub)
            if entry.fits is None or (constant and any(entry.fits(self._machine, *at, constant) for at in places))
        )

    def _find_places(self, info: Opcode, position: int) -> list[tuple[Opcode, int]]:
        """Every opcode and position to which forms may move an operand."""
        marker = Reg("%0")
        places = [(info, position)]
        for opcode, at in places:
            for entry in self.forms[opcode]:
                operands: list[Operand] = [Imm(0)] * max(len(opcode.operands), at + 1)
                operands[at] = marker
                other = entry.action(self._machine, Draft(opcode, operands))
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
