"""The four kinds of thing that a family of rules can register.

- A `fact` reads a definition and says what its register holds.
- An `offer` proposes an operand to stand for a register about which there is a fact.
- A `form` proposes another way to write an instruction, for when the offered operand does not fit.
- A `rule` rewrites a whole instruction.

All but facts have a name, the function's with hyphens, which `--stats` counts and `fold<no-NAME>` switches off.
Facts, forms and rules are chosen by a regular expression that matches a whole opcode or one of its traits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode

from .values import Constant, Value

if TYPE_CHECKING:
    from .state import Folder

# What a fact or a rule needs before it is worth trying. Where one of these holds, so do those before it.
NOTHING = 0
KNOWN_SOURCE = 1  # the instruction may read a register about which there is a fact
ACCUMULATORS = 2  # the function has AGPRs, whose rules may add a reader of any register


class Draft:
    """An instruction as it would be."""

    __slots__ = ("info", "operands")

    def __init__(self, info: Opcode, operands: Sequence[Operand]) -> None:
        self.info = info
        self.operands = operands


class Use:
    """A register at `position` of a draft of `inst`."""

    __slots__ = ("draft", "inst", "position", "register")

    def __init__(self, inst: Instruction, draft: Draft, position: int, register: Reg) -> None:
        self.inst = inst
        self.draft = draft
        self.position = position
        self.register = register


Fact = Callable[["Folder", Instruction], Value | None]
Offer = Callable[["Folder", Use], Operand | None]
Form = Callable[[Machine, Draft], Draft | None]
Rule = Callable[["Folder", Instruction], bool]
SlotTest = Callable[[Machine, Opcode, int, Constant], bool]
Action = TypeVar("Action")


class Entry(Generic[Action]):
    def __init__(self, action: Action, selector: str, needs: int) -> None:
        self.name = _name_of(action)
        self.action = action
        self.selector = selector
        self.needs = needs


class OfferEntry:
    def __init__(self, action: Offer, kind: type[Value], cost: int, parts_only: bool, fits: SlotTest | None) -> None:
        self.name = _name_of(action)
        self.action = action
        self.kind = kind
        self.cost = cost
        self.parts_only = parts_only
        self.fits = fits


FACTS: list[Entry[Fact]] = []
FORMS: list[Entry[Form]] = []
RULES: list[Entry[Rule]] = []
OFFERS: list[OfferEntry] = []


def fact(selector: str, needs: int = NOTHING) -> Callable[[Fact], Fact]:
    """The function answers what operand 0 holds, or None."""
    return _registrar(FACTS, selector, needs)


def form(selector: str) -> Callable[[Form], Form]:
    """The function answers an equivalent draft, or None. The driver checks that it is legal.

    If it answers for any draft of an opcode, it must do so for one whose other operands are all zero.
    """
    return _registrar(FORMS, selector, NOTHING)


def rule(selector: str, needs: int = NOTHING) -> Callable[[Rule], Rule]:
    """The function answers whether it changed the code, which it must make simpler: rules run until none does."""
    return _registrar(RULES, selector, needs)


def offer(
    kind: type[Value], cost: int, parts_only: bool = False, fits: SlotTest | None = None
) -> Callable[[Offer], Offer]:
    """The function answers an operand that suits the slot, or None. Cheaper offers get the constant bus first.

    With `parts_only` it is asked about sub-registers alone. An offer of immediates says with `fits` whether a slot
    could ever hold a constant, and is not asked otherwise.
    """

    def register(action: Offer) -> Offer:
        OFFERS.append(OfferEntry(action, kind, cost, parts_only, fits))
        return action

    return register


def rule_names() -> tuple[str, ...]:
    return tuple({entry.name: None for entries in (OFFERS, FORMS, RULES) for entry in entries})


def _registrar(entries: list[Entry[Action]], selector: str, needs: int) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        entries.append(Entry(action, selector, needs))
        return action

    return register


def _name_of(action: object) -> str:
    return str(getattr(action, "__name__", action)).replace("_", "-")
