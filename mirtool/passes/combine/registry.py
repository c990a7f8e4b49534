"""The rules of `combine`, by opcode. A family of rules is one module, which registers them as it is imported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from mirtool.transform.rewrite import Replacement

Rewrite = TypeVar("Rewrite", bound=Callable[..., Replacement])


class Rule(NamedTuple):
    name: str
    rewrite: Callable[..., Replacement]
    commutative: bool
    folds: bool


RULES: defaultdict[str, list[Rule]] = defaultdict(list)


def rule(*opcodes: str, commutative: bool = False, folds: bool = False) -> Callable[[Rewrite], Rewrite]:
    """Registers `rewrite(at, *sources)` under its own name. The driver replaces the instruction by what it returns.

    A `commutative` rule is also tried with its first two sources exchanged. `fold` runs the rules that set `folds`.
    """

    def register(rewrite: Rewrite) -> Rewrite:
        for opcode in opcodes:
            RULES[opcode].append(Rule(rewrite.__name__.replace("_", "-"), rewrite, commutative, folds))
        return rewrite

    return register


def rule_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys(found.name for rules in RULES.values() for found in rules))
