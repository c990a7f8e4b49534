"""Cuts keys, fields and entries out of a header's text. What is left keeps its spelling, and comments stay."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from mirtool.errors import MirError
from mirtool.ir import Header
from mirtool.ir.header import comments_in
from mirtool.ir.header_values import decode_value, has_list_in_braces, plain_declarations, without_leading_tabs

_NOT_ASCII = re.compile(r"[^\t\n\r -~]")
_INDENT = re.compile(r"([ \t]*+)")
_INDENT_AND_DASH = re.compile(r"([ \t]*+)-[ \t]++")
_REST_OF_LINE = re.compile(r"[ \t]*+,?[ \t]*+(?:#.*+)?\s*+")


class _Item(NamedTuple):
    """A field of a mapping or an entry of a list."""

    key: str  # in ASCII; an entry's position
    is_entry: bool
    start: int
    value: yaml.Node


def prune_header(header: Header, kept: dict[str, Any]) -> Header:
    """Leave only the data in `kept`, where None stands for an entry that leaves its list."""
    pieces = []
    for key, text in header.pieces():
        if key in ("", "body"):
            pieces.append(text)
        elif key not in kept:
            # Indented, a comment could become a part of the body above it.
            pieces += [f"{header.indent}{comment}{header.line_end}\n" for comment in comments_in(text)]
        elif kept[key] == header.get(key, "") or not header.get(key):
            pieces.append(text)
        elif key == "callSites" and has_list_in_braces(header.raw(key) or ""):
            pieces.append(text)  # it is no YAML, so there are no positions to cut at
        else:
            pieces.append(_pruned_declarations(text, kept[key]) if key == "registers" else _pruned_key(text, kept[key]))
    return Header("".join(pieces), header.line, header.indent, header.line_end)


def reorder_declarations(header: Header, order: list[int]) -> None:
    """Put the entries of `registers:` in the order of the given positions, unless they or comments would suffer."""
    raw = header.raw("registers") or ""
    if plain := plain_declarations(raw):
        header.set_raw("registers", _reordered(raw, [entry.span("entry") for entry in plain], order))
        return
    start = f"{header.indent}key: "
    spans = [(entry.start - len(start), _end(entry.value) - len(start)) for entry in _items(_only_value(start + raw))]
    if comments_in(raw[: raw.find("\n", spans[-1][1]) + 1 or None]):
        return
    entries, reordered = header.entries("registers"), _reordered(raw, spans, order)
    with suppress(MirError):  # an entry of several lines may not fit another's indentation
        if decode_value("registers", reordered, header.indent) == [entries[source] for source in order]:
            header.set_raw("registers", reordered)


def _reordered(raw: str, spans: list[tuple[int, int]], order: list[int]) -> str:
    edits = [(*span, raw[slice(*spans[source])]) for span, source in zip(spans, order, strict=True)]
    return _edited(raw, 0, len(raw), edits)


def _pruned_declarations(text: str, kept: list[dict[str, Any] | None]) -> str:
    key, colon, raw = text.partition(":")
    entries = plain_declarations(raw)
    if not entries:
        return _pruned_key(text, kept)
    edits = []
    for entry, fields in zip(entries, kept, strict=True):
        if fields is None:
            edits.append((*entry.span(), ""))
        elif "" in entry.group("hint", "flag"):
            hint = f", preferred-register: '{entry['hint']}'" if entry["hint"] else ""
            flag = f", flags: [ {entry['flag']} ]" if entry["flag"] else ""
            edits.append((*entry.span("entry"), f"{{ id: {entry['id']}, class: {entry['class']}{hint}{flag} }}"))
    return key + colon + _edited(raw, 0, len(raw), edits)


def _in_ascii(text: str) -> str:
    """With one byte for each character, YAML's positions are those of the text."""
    return _NOT_ASCII.sub("x", text)


@lru_cache(maxsize=64)
def _only_value(text: str) -> yaml.Node:
    """For text that `Header.get` has read, and so is within the limits. Most functions of a file share theirs."""
    root = yaml.compose(_in_ascii(without_leading_tabs(text)), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    assert root is not None
    node: yaml.Node = root.value[0][1]
    return node


def _items(node: yaml.Node) -> list[_Item]:
    if isinstance(node, yaml.MappingNode):
        return [_Item(_in_ascii(key.value), False, key.start_mark.index, value) for key, value in node.value]
    return [_Item(str(position), True, entry.start_mark.index, entry) for position, entry in enumerate(node.value)]


def _end(node: yaml.Node) -> int:
    """A block's own end mark lies beyond the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = _items(node)[-1].value
    end: int = node.end_mark.index
    return end


def _edited(text: str, start: int, end: int, edits: list[tuple[int, int, str]]) -> str:
    """`text[start:end]` with spans replaced, which come in order."""
    pieces = []
    for edit_start, edit_end, replacement in edits:
        pieces += [text[start:edit_start], replacement]
        start = edit_end
    return "".join(pieces) + text[start:end]


def _pruned_key(text: str, kept: Any) -> str:
    """A spelling so odd that it is no YAML as it stands, or would be none afterwards, stays whole."""
    try:
        node = _only_value(text)
        edits = _edits(text, node, kept)
        if not kept and isinstance(node, yaml.MappingNode) and not node.flow_style and len(edits) == len(node.value):
            colon = text.index(":") + 1
            edits.insert(0, (colon, colon, " {}"))
        pruned = _edited(text, 0, len(text), edits)
        _only_value(pruned)
    except yaml.YAMLError:
        return text
    return pruned


def _edits(text: str, node: yaml.Node, kept: Any) -> list[tuple[int, int, str]]:
    if not isinstance(node, yaml.CollectionNode) or text[node.start_mark.index] in "&!":  # an anchor or a tag
        return []
    pairs = kept.items() if isinstance(kept, dict) else enumerate(kept)
    wanted = {_in_ascii(str(key)): value for key, value in pairs}
    items = _items(node)
    staying = [item for item in items if wanted.get(item.key) is not None]
    start, end = node.start_mark.index, _end(node)
    if node.flow_style and len(staying) < len(items) and not comments_in(text[start:end]):
        words = [
            _edited(text, item.start, _end(item.value), _edits(text, item.value, wanted[item.key])) for item in staying
        ]
        return [(start + 1, end - 1, f" {', '.join(words)} " if words else "")]
    edits = []
    for item in items:
        if wanted.get(item.key) is not None:
            edits += _edits(text, item.value, wanted[item.key])
        else:
            edits += _line_removal(text, item, in_flow=bool(node.flow_style))
    return edits


def _line_removal(text: str, item: _Item, in_flow: bool) -> list[tuple[int, int, str]]:
    """Remove an item's lines, unless it shares them with something else."""
    start = text.rfind("\n", 0, item.start) + 1
    before = (_INDENT if in_flow or not item.is_entry else _INDENT_AND_DASH).fullmatch(text, start, item.start)
    if before is None:
        return []
    item_end = _end(item.value)
    end = text.find("\n", item_end) + 1 or len(text)
    if not _REST_OF_LINE.fullmatch(text, item_end, end):
        return []
    line_end = "\r\n" if text.endswith("\r\n", 0, end) else "\n"
    return [(start, end, "".join(before[1] + comment + line_end for comment in comments_in(text[start:end])))]
