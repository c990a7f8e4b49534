"""Cuts in a function's header: keys, the fields of mappings and the entries of lists."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from mirtool.ir import Function, Property
from mirtool.ir.registers import Declarations
from mirtool.syntax.pruning import prune_header
from mirtool.syntax.simplify import simplify

Path = tuple[str | int, ...]

CALL_BRACKET = "ADJCALLSTACK"  # how back ends name the two instructions around a call, which llc wants in pairs

_HINT = "preferred-register"
_DEBUG_FIELDS = ("debug-info-variable", "debug-info-expression", "debug-info-location")  # llc crashes on only some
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
    has_calls = any(inst.opcode.startswith(CALL_BRACKET) for inst in function.instructions())
    needed: list[Path] = [("frameInfo",), ("frameInfo", "adjustsStack")] if has_calls else []
    if function.header.has(Property.FAILS_VERIFICATION.value):  # alone, it marks the output of an older LLVM
        needed.append((Property.NO_PHIS.value,))
    return [path for path, _ in found if path not in needed and path[-1] not in _DEBUG_FIELDS[1:]]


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
    with_debug_fields = [(*path[:-1], field) for path in chosen if path[-1] in _DEBUG_FIELDS for field in _DEBUG_FIELDS]
    kept = _without(_data(function), (), {*chosen, *with_debug_fields})
    function.header = prune_header(function.header, kept)
    registers = function.registers
    declared, registers.declarations = registers.declarations.classes, Declarations(function.header)
    for name in declared.keys() - registers.declarations.classes.keys():
        for inst in registers.mentions(name):
            inst.rewrite()  # the body must now spell the class


def drop_lost_registers(function: Function) -> None:
    """LLVM refuses an argument's virtual register, or a hint, if nothing gives its class."""
    registers = function.registers
    named: dict[Path, object] = {}
    for position, entry in enumerate(function.header.entries("liveins")):
        named["liveins", position] = entry.get("virtual-reg")
    if re.search(rf"{_HINT}: *['\"]?%", function.header.raw("registers") or ""):
        for position, entry in enumerate(function.header.entries("registers")):
            named["registers", position, _HINT] = entry.get(_HINT)
    lost = [path for path, name in named.items() if str(name).startswith("%") and not registers.mentions(str(name))]
    if lost := [path for path in lost if named[path] not in registers.declarations.classes]:
        drop(function, lost)


def _data(function: Function) -> dict[str, Any]:
    return {key: function.header.get(key, "") for key in function.header.keys() if key != "body"}  # noqa: SIM118
