"""Cuts in a function's header: keys, the fields of mappings and the entries of lists."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from mirtool.ir import Function, Property
from mirtool.ir.registers import Declarations
from mirtool.syntax.pruning import prune_header
from mirtool.syntax.simplify import simplify

Path = tuple[str | int, ...]

# Without liveness, nothing would keep the registers valid.
_KEPT = ("name", "body", Property.TRACKS_LIVENESS.value)
_NEEDED = ("id", "class", "reg", "size", "value", "kind", "blocks", "bb", "offset")  # fields that make an entry


def drop_defaults(function: Function, chosen: Sequence[Function]) -> None:
    simplify(function, function.machine, keep_numbers=False)
    function.version += 1


def paths(function: Function, depth: int) -> list[Path]:
    """At depth 1 the keys, at 2 their fields and entries, and at 3 the fields of those."""
    found: list[tuple[Path, Any]] = [((key,), value) for key, value in _data(function).items() if key not in _KEPT]
    for _ in range(depth - 1):
        found = [((*path, key), inner) for path, value in found for key, inner in _items(value) if key not in _NEEDED]
    return [path for path, _ in found]


def _items(value: Any) -> Iterable[tuple[str | int, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def _without(value: Any, path: Path, gone: set[Path]) -> Any:
    """None stands for what goes, and a list or mapping goes with its last member."""
    if path in gone:
        return None
    rest = {key: _without(inner, (*path, key), gone) for key, inner in _items(value)}
    if not rest:
        return value
    staying = {key: inner for key, inner in rest.items() if inner is not None}
    return None if not staying else staying if isinstance(value, dict) else list(rest.values())


def drop(function: Function, chosen: Collection[Path]) -> None:
    kept = _without(_data(function), (), set(chosen))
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
