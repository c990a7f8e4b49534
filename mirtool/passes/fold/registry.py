"""The four kinds of thing that a family of rules can register.

- A `fact` reads a definition and says what its register holds.
- An `offer` proposes an operand to stand for a register about which there is a fact.
- A `form` proposes another way to write an instruction, for when the offered operand does not fit.
- A `rule` rewrites a whole instruction.

All but facts have a name, the function's with hyphens, which `--stats` counts and `fold<no-NAME>` switches off.
Facts, forms and rules are chosen by a regular expression that matches a whole opcode or one of its traits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Opcode

from .values import Value

if TYPE_CHECKING:
    from .state import Folder


@dataclass(slots=True)
class Draft:
    """An instruction as it would be."""

    info: Opcode
    operands: Sequence[Operand]


@dataclass(slots=True)
class Use:
    """A register at `position` of a draft of `inst`."""

    inst: Instruction
    draft: Draft
    position: int
    register: Reg


Fact = Callable[["Folder", Instruction], Value | None]
Offer = Callable[["Folder", Use], Operand | None]
Form = Callable[["Folder", Draft], Draft | None]
Rule = Callable[["Folder", Instruction], bool]
Action = TypeVar("Action")


class Entry(NamedTuple, Generic[Action]):
    name: str
    selector: str
    action: Action


class OfferEntry(NamedTuple):
    cost: int
    name: str
    kind: type[Value]
    action: Offer
    parts_only: bool  # it is asked about sub-registers alone


class Plan(NamedTuple):
    """What applies to one opcode."""

    rules: tuple[Entry[Rule], ...]
    facts: tuple[Entry[Fact], ...]
    forms: tuple[Entry[Form], ...]


_FACTS: list[Entry[Fact]] = []
_FORMS: list[Entry[Form]] = []
_RULES: list[Entry[Rule]] = []
_OFFERS: list[OfferEntry] = []


def fact(selector: str) -> Callable[[Fact], Fact]:
    """The function answers what operand 0 holds, or None."""
    return _registrar(_FACTS, selector)


def form(selector: str) -> Callable[[Form], Form]:
    """The function answers an equivalent draft, or None. The driver checks that it is legal."""
    return _registrar(_FORMS, selector)


def rule(selector: str) -> Callable[[Rule], Rule]:
    """The function answers whether it changed the code, which it must make simpler: rules run until none does."""
    return _registrar(_RULES, selector)


def offer(kind: type[Value], cost: int, parts_only: bool = False) -> Callable[[Offer], Offer]:
    """The function answers an operand that suits the slot, or None. Cheaper offers get the constant bus first."""

    def register(action: Offer) -> Offer:
        _OFFERS.append(OfferEntry(cost, _name_of(action), kind, action, parts_only))
        return action

    return register


def rule_names() -> tuple[str, ...]:
    return tuple({entry.name: None for entries in (_OFFERS, _FORMS, _RULES) for entry in entries})


@cache
def enabled_offers(disabled: frozenset[str]) -> tuple[OfferEntry, ...]:
    return tuple(sorted((entry for entry in _OFFERS if entry.name not in disabled), key=lambda entry: entry[:2]))


class Plans(dict[Opcode, Plan]):
    """Each opcode's plan, made when it is first asked for."""

    def __init__(self, disabled: frozenset[str]) -> None:
        self._disabled = disabled

    def __missing__(self, info: Opcode) -> Plan:
        if info.is_opaque:
            return Plan((), (), ())
        plan = self[info] = Plan(self._select(_RULES, info), self._select(_FACTS, info), self._select(_FORMS, info))
        return plan

    def _select(self, entries: list[Entry[Action]], info: Opcode) -> tuple[Entry[Action], ...]:
        words = (info.name, *info.traits)
        enabled = (entry for entry in entries if entry.name not in self._disabled)
        return tuple(entry for entry in enabled if any(map(re.compile(entry.selector).fullmatch, words)))


@cache
def plans_without(disabled: frozenset[str]) -> Plans:
    return Plans(disabled)


def _registrar(entries: list[Entry[Action]], selector: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        entries.append(Entry(_name_of(action), selector, action))
        return action

    return register


def _name_of(action: object) -> str:
    return str(getattr(action, "__name__", action)).replace("_", "-")
