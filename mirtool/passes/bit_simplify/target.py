"""What the engine needs to know about one kind of instruction. A module for a target calls its record `TARGET`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mirtool.ir import Function, Instruction, Reg

if TYPE_CHECKING:
    from .site import Site

Rule = Callable[["Site"], bool]
"""Rewrites `at.inst` and says whether it did. No register's value may change. `bit_test` is counted as `bit-test`."""


def _never(*_: object) -> bool:
    return False


def _nothing(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Target:
    # Whether the readers of `at.result` may read this dominating register, or part of one, which has the bits that
    # they need. It answers for classes, lanes and poison.
    may_reuse: Callable[[Site, Reg], bool]
    # Makes `at.inst` a move of the constant, unless it is one or that is no better. Says whether it did.
    materialize: Callable[[Site, int], bool] = _never
    # The sub-register indices under which a register's parts are offered for reuse.
    parts: Callable[[Function, str], tuple[str, ...]] = lambda function, name: ()
    # Tried in order on an instruction that only computes `at.result`, until one fires.
    rules: tuple[Rule, ...] = ()
    # Tried on every other instruction, such as a store; `at.result` is "".
    effect_rules: tuple[Rule, ...] = ()
    # The opcode of the plain jump that may take the place of this branch; None keeps the branch.
    jump_for: Callable[[Instruction], str | None] = _nothing


def rule_name(rule: Rule) -> str:
    return rule.__name__.replace("_", "-")
