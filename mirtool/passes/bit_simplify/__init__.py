"""`bit-simplify`: rewrites that follow from knowing where each bit of each register comes from."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

from mirtool.ir import Function, Property
from mirtool.transform.base import ALL_TABLES, Log, Pass

from .engine import Engine
from .target import Target, rule_name

_MODULES = {"hexagon": "hexagon", "amdgpu": "amdgpu"}
"""By back end, the module with the `TARGET` for its selected instructions."""


def _record(module: str) -> Target:
    found: Target = import_module(f"{__name__}.{module}").TARGET
    return found


def _rule_names() -> tuple[str, ...]:
    records = map(_record, ["generic", *_MODULES.values()])
    own = (rule_name(rule) for record in records for rule in (*record.rules, *record.effect_rules))
    return tuple(dict.fromkeys(["constant", "reuse", "unread-bits", "known-branch", *own]))


@dataclass(frozen=True)
class BitSimplify(Pass):
    """Simplify code by tracking where each bit comes from."""

    name = "bit-simplify"
    targets = ALL_TABLES
    needs = (Property.SSA,)
    rules = _rule_names()

    def run(self, function: Function, log: Log) -> None:
        is_generic = any(inst.info.is_generic for inst in function.instructions())
        module = "generic" if is_generic else _MODULES.get(function.machine.arch)
        if module is not None:
            Engine(function, _record(module), self.disabled, log).run()
