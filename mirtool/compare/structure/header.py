"""A function's header as lines: without what has its default value, and with the names cut out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mirtool.errors import MirError
from mirtool.ir import Function, Header, Instruction
from mirtool.ir.instruction import PHI_OPCODES
from mirtool.syntax.defaults import significant_header

from .lines import HOLE, Line

_CALL_KEYS = ("callSites", "calledGlobals")
_WRITTEN_ELSEWHERE = frozenset({"name", "body", "registers", *_CALL_KEYS})
_FREE_TEXT = frozenset({"name", "value", "callee"})
_NAME = re.compile(r"%(?:bb\.0*(?P<block>\d+)(?:\.[\w.$-]*)?|0*(?P<number>\d+)|[\w$-]+)")
_PLAIN = re.compile(r"[\w.$-]+")
_PLAIN_DECLARATION = re.compile(
    r"\n *- \{ id: (0|[1-9]\d*), class: ([\w.-]+)(?:, preferred-register: '')?(?:,\s+flags: \[ *\])? \}\r?(?=\n|\Z)"
)


def header_lines(function: Function, body: list[Line]) -> list[Line]:
    header = function.header
    try:
        pieces = _pieces(header)
        lines = [line for key in sorted(pieces) if key != "registers" for line in _key_lines(pieces[key])]
        declarations = _declarations(header, pieces.get("registers", ""))
    except MirError:
        significant_header(header)  # fails too, and knows the line
        raise
    implied = _inferred(function)
    lines = [line for line in lines if line.template not in implied]
    for key in _CALL_KEYS:
        for entry in header.entries(key):
            if _call(function, entry) is None:
                lines.append(_line(f"{key}: ", entry))
    return lines + list(_register_lines(function, declarations, body + lines))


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


def _pieces(header: Header) -> dict[str, str]:
    """The text of each key. Functions share most of these, so each is decoded once."""
    pieces: dict[str, str] = {}
    # A key may be quoted, and one that went unseen would hide a difference.
    text = re.sub(rf"""\n({header.indent})["'](\w+)["'](?=[ \t]*:)""", r"\n\1\2", "\n" + header.text)
    for piece in re.split(rf"\n(?={header.indent}\w+[ \t]*:)", text):
        key = piece.partition(":")[0].strip()
        if key in pieces:
            raise MirError(f"the key '{key}' is given twice", header.line_of(key))
        if _PLAIN.fullmatch(key):
            pieces[key] = piece
    return pieces


def _decoded(piece: str) -> dict[str, Any]:
    return significant_header(Header(piece + "\n", 1, piece[: len(piece) - len(piece.lstrip(" "))]))


@lru_cache(maxsize=4096)
def _key_lines(piece: str) -> tuple[Line, ...]:
    data = _decoded(piece)
    return tuple(line for key in data if key not in _WRITTEN_ELSEWHERE for line in _flattened(key, data[key]))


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


def _inferred(function: Function) -> set[str]:
    """The lines that would only repeat what the body shows."""
    opcodes = {inst.opcode for block in function.blocks for inst in block}
    shown = {
        "isSSA": function.ssa_violation() is None,
        "noPhis": opcodes.isdisjoint(PHI_OPCODES),
        "noVRegs": not function.registers.classes,
        "hasFakeUses": "FAKE_USE" in opcodes,
    }
    return {f"{key}: {str(holds).lower()}" for key, holds in shown.items()}


def _declarations(header: Header, piece: str) -> dict[str, dict[str, Any]]:
    """Each register's entry. The list is most of a header, so only unusual entries go to the YAML reader."""
    entries = {f"%{number}": {"class": kind} for number, kind in _PLAIN_DECLARATION.findall(piece)}
    rest = _PLAIN_DECLARATION.sub("", piece)
    for entry in Header(rest + "\n", header.line_of("registers"), header.indent).entries("registers"):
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
