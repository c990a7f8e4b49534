"""The known passes, and the `--passes` syntax. A pass is imported only when it is named."""

from __future__ import annotations

import dataclasses
import re
from importlib import import_module
from typing import Any

from mirtool.errors import MirError, suggestion
from mirtool.ir import Property
from mirtool.passes.base import Pass

_BUILT_IN = {
    "fold": "fold.Fold",
    "lower-cf": "lower_cf.LowerCf",
    "lower-indirect": "lower_indirect.LowerIndirect",
    "phi-elim": "phi_elim.PhiElim",
    "dce": "dead_code.Dce",
}
LLVM_NAMES = {
    "si-fold-operands": "fold",
    "si-lower-control-flow": "lower-cf",
    "phi-node-elimination": "phi-elim",
    "dead-mi-elimination": "dce",
}
PROVIDERS = {Property.NO_PHIS: "phi-elim"}
"""The pass that the pipeline runs unasked when a later one needs the property."""

_ITEM = re.compile(r"\s*(?P<name>[^\s,<>]+)\s*(?:<(?P<options>[^<>]*)>)?\s*(?:,|\Z)")


def pass_names() -> list[str]:
    return list(_BUILT_IN)


def pass_class(name: str) -> type[Pass]:
    path = _BUILT_IN.get(LLVM_NAMES.get(name, name))
    if path is None:
        hint = suggestion(name, [*pass_names(), *LLVM_NAMES]) or "; `mirtool passes` lists them"
        raise MirError(f"unknown pass '{name}'{hint}")
    module, _, attribute = path.rpartition(".")
    found: type[Pass] = getattr(import_module(f"mirtool.passes.{module}"), attribute)
    return found


def option_defaults(kind: type[Pass]) -> dict[str, Any]:
    """A pass's options as the command line spells them."""
    fields = (field for field in dataclasses.fields(kind) if field.name != "disabled")
    return {field.name.replace("_", "-"): field.default for field in fields}


def parse_passes(text: str) -> tuple[Pass, ...]:
    """`fold<no-commute>,tail-dup<size=4;no-rule>` as configured passes."""
    passes, position = [], 0
    while text[position:].strip():
        item = _ITEM.match(text, position)
        if item is None:
            raise MirError(f"cannot read the pass list at '{text[position:]}'; write it as a,b<option=value>")
        passes.append(_configured(pass_class(item["name"]), re.findall(r"[^\s;,]+", item["options"] or "")))
        position = item.end()
    return tuple(passes)


def _configured(kind: type[Pass], options: list[str]) -> Pass:
    defaults = option_defaults(kind)
    values: dict[str, Any] = {}
    disabled = set()
    for option in options:
        key, has_value, value = option.partition("=")
        positive = key.removeprefix("no-")
        if not has_value and isinstance(defaults.get(positive), bool):
            values[positive] = key == positive
        elif key in defaults:
            values[key] = _converted(value, type(defaults[key]), f"{kind.name}<{key}>")
        elif not has_value and key != positive and positive in kind.rules:
            disabled.add(positive)
        else:
            known = [*defaults, *(f"no-{rule}" for rule in kind.rules)]
            raise MirError(f"pass '{kind.name}' has no option '{key}'{suggestion(key, known)}")
    return kind(frozenset(disabled), **{key.replace("-", "_"): value for key, value in values.items()})


def _converted(value: str, wanted: type, place: str) -> Any:
    try:
        return {"true": True, "false": False}[value] if wanted is bool else wanted(value)
    except (KeyError, ValueError):
        raise MirError(f"{place} needs a value of type {wanted.__name__}, not '{value}'") from None
