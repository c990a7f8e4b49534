"""Comparisons as data: a predicate is the set of outcomes for which it holds."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Predicate, Type, Vector
from mirtool.semantics.generic.operands import true_value

from .site import Site

EQUAL, ABOVE, BELOW, UNORDERED = 1, 2, 4, 8
_RELATIONS = {"eq": EQUAL, "gt": ABOVE, "ge": ABOVE | EQUAL, "lt": BELOW, "le": BELOW | EQUAL, "ne": BELOW | ABOVE}
_RELATION_NAMES = {outcomes: name for name, outcomes in _RELATIONS.items()}
_FLOAT = {
    "false": 0,
    "true": 15,
    "ord": EQUAL | ABOVE | BELOW,
    "uno": UNORDERED,
    **{f"o{name}": outcomes for name, outcomes in _RELATIONS.items()},
    **{f"u{name}": outcomes | UNORDERED for name, outcomes in _RELATIONS.items()},
}
_FLOAT_NAMES = {outcomes: name for name, outcomes in _FLOAT.items()}


class Comparison(NamedTuple):
    outcomes: int
    order: str  # "s", "u", "f" for floats, or "" for an integer equality, which fits either order
    left: str
    right: str

    @staticmethod
    def of(predicate: Predicate, left: str, right: str) -> Comparison:
        if predicate.is_float:
            return Comparison(_FLOAT[predicate.name], "f", left, right)
        return Comparison(_RELATIONS[predicate.name[-2:]], predicate.name[:-2], left, right)

    @property
    def all_outcomes(self) -> int:
        return _FLOAT["true" if self.order == "f" else "ord"]

    def inverted(self) -> Comparison:
        return self._replace(outcomes=self.outcomes ^ self.all_outcomes)

    def swapped(self) -> Comparison:
        one_sided = bool(self.outcomes & ABOVE) != bool(self.outcomes & BELOW)
        return Comparison(self.outcomes ^ (ABOVE | BELOW) * one_sided, self.order, self.right, self.left)

    def emit(self, at: Site, type: Type, flags: tuple[str, ...] = ()) -> str:
        if self.order == "f":
            opcode, predicate = "G_FCMP", Predicate(_FLOAT_NAMES[self.outcomes], is_float=True)
        else:
            relation = _RELATION_NAMES[self.outcomes]
            opcode, predicate = "G_ICMP", Predicate(relation if relation in ("eq", "ne") else self.order + relation)
        return at.emit(opcode, predicate, self.left, self.right, type=type, flags=flags)


def comparison(at: Site, register: str) -> Comparison | None:
    """The comparison that defines a one-bit register."""
    found = at.match(register, "G_ICMP", "G_FCMP")
    return Comparison.of(*found) if found and at.width_of(register) == 1 else None


def negated(at: Site, register: str) -> str | None:
    """x, if a one-bit register is not x."""
    found = at.match(register, "G_XOR")
    return found[0] if found and at.width_of(register) == 1 and at.constant(found[1]) == 1 else None


def true_result(at: Site) -> int | None:
    """What the comparison at hand gives when it holds. A wide `true` is the target's choice, which may be unknown."""
    return 1 if at.width == 1 else true_value(at.machine.arch, isinstance(at.type, Vector))
