"""A function's header as lines: without what has its default value, and with the names cut out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mirtool.errors import MirError
from mirtool.ir import Function, Header, Instruction
from mirtool.syntax.defaults import significant_header
from mirtool.syntax.simplify import inferred_keys

from .lines import HOLE, Line

_CALL_KEYS = ("callSites", "calledGlobals")
_WRITTEN_ELSEWHERE = frozenset({"name", "body", "registers", *_CALL_KEYS})
_FREE_TEXT = frozenset({"name", "value", "callee"})
_NAME = re.compile(r"%(?:bb\.0*(?P<block>\d+)(?:\.[\w.$-]*)?|0*(?P<number>\d+)|[\w$-]+)")
_PLAIN = re.compile(r"[\w.$-]+")


def header_lines(function: Function, body: list[Line]) -> list[Line]:
    header = function.header
    left_out = {"", *_WRITTEN_ELSEWHERE, *inferred_keys(function)}
    pieces = sorted(piece for piece in header.pieces() if piece[0] not in left_out)
    try:
        lines = [line for _, text in pieces for line in _key_lines(text, header.indent)]
    except MirError:
        significant_header(header)  # fails too, and knows the line
        raise
    for key in _CALL_KEYS:
        for entry in header.entries(key):
            if _call(function, entry) is None:
                lines.append(_line(f"{key}: ", entry))
    return lines + list(_register_lines(function, _declarations(header), body + lines))


def call_site_lines(function: Function) -> dict[Instruction, list[Line]]:
    """The header names a call by its position. Shown beside the call, the entry survives an insertion above it."""
    lines: dict[Instruction, list[Line]] = {}
    for key in _CALL_KEYS:
        for entry in function.header.entries(key):
            if call := _call(function, entry):
                facts = {field: value for field, value in entry.items() if field not in ("bb", "offset") and value}
                lines.setdefault(call, []).append(_line(f"      {key}: ", facts))
    return lines


def _call(function: Function, entry: dict[str, Any]) -> Instruction | None:
    try:
        return function.call_sites.get((int(entry["bb"]), int(entry["offset"])))
    except (KeyError, TypeError, ValueError):
        return None


@lru_cache(maxsize=4096)
def _key_lines(piece: str, indent: str) -> tuple[Line, ...]:
    """Functions share the text of most keys, so each is decoded once."""
    data = significant_header(Header(piece, 1, indent))
    return tuple(line for key in data for line in _flattened(key, data[key]))


def _flattened(path: str, value: Any) -> Iterator[Line]:
    """A line for each field of a mapping, and for each entry of a list of mappings."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _flattened(f"{path}.{quoted(key)}", value[key])
    elif isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        yield from (_line(f"{path}: - ", entry) for entry in value)
    else:
        yield _line(f"{path}: ", value)


def _line(start: str, value: Any) -> Line:
    names: list[str] = []
    return Line(start + _spelt(value, names), tuple(names))


def _spelt(value: Any, names: list[str], key: str = "") -> str:
    if isinstance(value, dict):
        fields = sorted(value, key=lambda field: (field != "id", field))
        return f"{{ {', '.join(f'{quoted(field)}: {_spelt(value[field], names, field)}' for field in fields)} }}"
    if isinstance(value, list):
        return f"[ {', '.join(_spelt(item, names) for item in value)} ]"
    found = None if key in _FREE_TEXT else _NAME.fullmatch(str(value))
    if found is None:
        return quoted(value)
    if found["block"]:
        names.append(f"bb.{found['block']}")
        return f"%{HOLE}"
    names.append(f"%{found['number']}" if found["number"] else found[0])
    return HOLE


def quoted(value: object) -> str:
    text = str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _declarations(header: Header) -> dict[str, dict[str, Any]]:
    entries = {}
    for entry in header.entries("registers"):
        number = str(entry.get("id")).lstrip("0") or "0"
        entries[f"%{number}"] = {field: value for field, value in entry.items() if field != "id" and value}
    return entries


def _register_lines(function: Function, declarations: dict[str, dict[str, Any]], lines: list[Line]) -> Iterator[Line]:
    """What the body does not say about the registers that are mentioned, in the order of their first mention."""
    classes = function.registers.classes
    seen = dict.fromkeys(name for line in lines for name in line.names)
    queue = list(seen)
    for name in queue:
        entry = declarations.get(name)
        if entry is None or (len(entry) == 1 and entry.get("class") == classes.get(name)):
            continue
        facts = {field: value for field, value in entry.items() if field != "class" or value != classes.get(name)}
        line = _line("registers: - ", {**facts, "id": name})
        yield line
        queue += [hinted for hinted in line.names if hinted not in seen]
        seen.update(dict.fromkeys(line.names))
