"""Cuts in a function's header: keys, the fields of mappings and the entries of lists."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from mirtool.ir import Function, Property
from mirtool.ir.registers import Declarations
from mirtool.syntax.pruning import prune_header
from mirtool.syntax.simplify import simplify

Path = tuple[str | int, ...]

# Without liveness, nothing would keep the registers valid.
_KEPT = ("name", "body", Property.TRACKS_LIVENESS.value)


def drop_defaults(function: Function, chosen: Sequence[Function]) -> None:
    simplify(function, function.machine, keep_numbers=False)
    function.version += 1


def keys(function: Function) -> list[Path]:
    return [(key,) for key in _data(function) if key not in _KEPT]


def entries(function: Function) -> list[Path]:
    found: list[Path] = []
    for key, value in _data(function).items():
        if isinstance(value, dict | list):
            found += [(key, inner) for inner in (value if isinstance(value, dict) else range(len(value)))]
    return found


def drop(function: Function, chosen: Collection[Path]) -> None:
    gone = set(chosen)
    kept: dict[str, Any] = {}
    for key, value in _data(function).items():
        if isinstance(value, dict):
            rest: Any = {field: inner for field, inner in value.items() if (key, field) not in gone}
        elif isinstance(value, list):
            rest = [None if (key, position) in gone else entry for position, entry in enumerate(value)]
        else:
            rest = value
        if (key,) not in gone and (rest == value or any(rest)):
            kept[key] = rest
    function.header = prune_header(function.header, kept)
    registers = function.registers
    declared, registers.declarations = registers.declarations.classes, Declarations(function.header)
    for name in declared.keys() - registers.declarations.classes.keys():
        for inst in registers.mentions(name):
            inst.rewrite()  # the body must now spell the class


def drop_lost_liveins(function: Function) -> None:
    """LLVM refuses an argument's virtual register if nothing gives its class."""
    registers = function.registers
    names = [str(entry.get("virtual-reg") or "") for entry in function.header.entries("liveins")]
    lost = [name for name in names if name in registers.lost_mention and not registers.mentions(name)]
    if lost := [name for name in lost if name not in registers.declarations.classes]:
        drop(function, [("liveins", names.index(name)) for name in lost])


def _data(function: Function) -> dict[str, Any]:
    return {key: function.header.get(key, "") for key in function.header.keys() if key != "body"}  # noqa: SIM118
