"""The known passes, and the `--passes` syntax. A pass is imported only when it is named."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from mirtool.errors import MirError, suggestion
from mirtool.ir import Property
from mirtool.target import TARGET_NAMES, target_named
from mirtool.transform.base import Pass

_TARGETS = [target_named(name) for name in sorted(TARGET_NAMES)]  # only their records, and none of their parts
_BUILT_IN = {
    "fold": "passes.fold.Fold",
    **{name: f"targets.{target.name}.{path}" for target in _TARGETS for name, path in target.passes.items()},
    "phi-elim": "passes.phi_elim.PhiElim",
    "two-address": "passes.two_address.TwoAddress",
    "live-vars": "passes.live_vars.LiveVars",
    "regalloc-fast": "passes.regalloc.RegallocFast",
    "translate": "passes.translate.Translate",
    "dce": "passes.dce.Dce",
    "legalize": "passes.legalize.Legalize",
    "regbank-select": "passes.regbank.RegbankSelect",
    "select": "passes.select.Select",
    "cse": "passes.cse.Cse",
    "bit-simplify": "passes.bit_simplify.BitSimplify",
    "combine": "passes.combine.Combine",
    "domain-fix": "passes.domain_fix.DomainFix",
    "tail-dup": "passes.tail_dup.TailDup",
    "schedule": "passes.schedule.Schedule",
}
LLVM_NAMES = {
    "phi-node-elimination": "phi-elim",
    "twoaddressinstruction": "two-address",
    "livevars": "live-vars",
    "regallocfast": "regalloc-fast",
    "dead-mi-elimination": "dce",
    "irtranslator": "translate",
    "legalizer": "legalize",
    "regbankselect": "regbank-select",
    "instruction-select": "select",
    "machine-cse": "cse",
    "early-tailduplication": "tail-dup",
    "tailduplication": "tail-dup",
    **{theirs: ours for target in _TARGETS for theirs, ours in target.llvm_names.items()},
}
PROVIDERS = {Property.NO_PHIS: "phi-elim", Property.TWO_ADDRESS: "two-address"}
"""The pass that the pipeline runs unasked when a later one needs the property."""

_ITEM = re.compile(r"\s*(?P<name>[^\s,<>]+)\s*(?:<(?P<options>[^<>]*)>)?\s*(?:,|\Z)")


Loaded = Mapping[str, type[Pass]]
"""The passes of one run's `--load` files, by name."""


def pass_names() -> list[str]:
    """The built-in passes."""
    return list(_BUILT_IN)


def is_built_in(kind: type[Pass]) -> bool:
    return kind.__module__.startswith("mirtool.")


def load_passes(paths: Iterable[str]) -> Loaded:
    """Nothing is registered: only who is handed the result knows these passes."""
    loaded: dict[str, type[Pass]] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        from .plugins import passes_in_file

        for kind in passes_in_file(path):
            if kind.name in (*_BUILT_IN, *LLVM_NAMES, *loaded):
                raise MirError(f"cannot load {path}: there is already a pass named '{kind.name}'")
            loaded[kind.name] = kind
    return loaded


def user_pass_names(loaded: Loaded) -> list[str]:
    """The loaded and the installed passes. This reads every package's metadata, which is slow."""
    from .plugins import installed_names

    return [*loaded, *(name for name in installed_names() if name not in (*_BUILT_IN, *LLVM_NAMES, *loaded))]


def _user_pass(name: str, loaded: Loaded) -> type[Pass]:
    from .plugins import installed_pass

    kind = loaded.get(name) or installed_pass(name)
    if kind is None:
        known = [*pass_names(), *LLVM_NAMES, *user_pass_names(loaded)]
        raise MirError(f"unknown pass '{name}'{suggestion(name, known) or '; `mirtool passes` lists them'}")
    return kind


def pass_class(name: str, loaded: Loaded | None = None) -> type[Pass]:
    path = _BUILT_IN.get(LLVM_NAMES.get(name, name))
    if path is None:
        return _user_pass(name, loaded or {})
    module, _, attribute = path.rpartition(".")
    found: type[Pass] = getattr(import_module(f"mirtool.{module}"), attribute)
    return found


def option_defaults(kind: type[Pass]) -> dict[str, Any]:
    """A pass's options as the command line spells them."""
    fields = (field for field in dataclasses.fields(kind) if field.name != "disabled")
    return {field.name.replace("_", "-"): field.default for field in fields}


def rule_names(kind: type[Pass]) -> tuple[str, ...]:
    """A built-in pass whose rules are slow to import has a method for their names, in the place of `rules`."""
    return kind.rule_names() if is_built_in(kind) and hasattr(kind, "rule_names") else kind.rules


def parse_passes(text: str, loaded: Loaded | None = None) -> tuple[Pass, ...]:
    """`fold<no-commute>,tail-dup<size=4;no-rule>` as configured passes."""
    passes, position = [], 0
    while text[position:].strip():
        item = _ITEM.match(text, position)
        if item is None:
            raise MirError(f"cannot read the pass list at '{text[position:]}'; write it as a,b<option=value>")
        passes.append(_configured(pass_class(item["name"], loaded), re.findall(r"[^\s;,]+", item["options"] or "")))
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
        elif not has_value and key != positive and positive in rule_names(kind):
            disabled.add(positive)
        else:
            known = [*defaults, *(f"no-{rule}" for rule in rule_names(kind))]
            raise MirError(f"pass '{kind.name}' has no option '{key}'{suggestion(key, known)}")
    arguments = {key.replace("-", "_"): value for key, value in values.items()}
    if is_built_in(kind):
        return kind(frozenset(disabled), **arguments)
    from .plugins import running_user_code

    with running_user_code(f"pass '{kind.name}' could not be set up", kind.__module__):
        return kind(frozenset(disabled), **arguments)


def _converted(value: str, wanted: type, place: str) -> Any:
    try:
        return {"true": True, "false": False}[value] if wanted is bool else wanted(value)
    except (KeyError, ValueError):
        raise MirError(f"{place} needs a value of type {wanted.__name__}, not '{value}'") from None
