"""`combine`: simplifies generic MIR by named rules, until none of them fires."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

from mirtool.ir import Function, Property
from mirtool.transform.base import Log, Pass

from .branches import BRANCH_RULES
from .driver import simplify
from .registry import rule_names

# An instruction meets the rules in this order.
FAMILIES = (
    "copies",
    "constants",
    "identities",
    "arithmetic",
    "overflow",
    "logic",
    "casts",
    "shifts",
    "comparisons",
    "joined_comparisons",
    "selects",
    "floats",
    "pieces",
    "vectors",
    "pointers",
    "loads",
    "adjacent",
    "division",
    "block_moves",
    "amdgpu",
)
for _family in FAMILIES:
    import_module(f"{__name__}.{_family}")


@dataclass(frozen=True)
class Combine(Pass):
    """Simplify generic MIR by algebraic rules."""

    name = "combine"
    needs = (Property.SSA,)
    rules = (*rule_names(), *BRANCH_RULES)

    def run(self, function: Function, log: Log) -> None:
        simplify(function, log, self.disabled)
