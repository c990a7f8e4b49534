"""Cuts keys, fields and entries out of a header's text. What is left keeps its spelling, and comments stay."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import yaml

from mirtool.errors import MirError
from mirtool.ir import Header

_COMMENT = re.compile(r"""(?<!\w)(?:'[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)(#[^\r\n]*)""")
_NOT_PLAIN_ASCII = re.compile(r"[^\t\r\n -~]")


class _Item(NamedTuple):
    """A field of a mapping or an entry of a list."""

    key: str | int
    start: int
    value: yaml.Node


def prune_header(header: Header, kept: dict[str, Any]) -> Header:
    """Leave only the data in `kept`, where None stands for an entry that leaves its list."""
    pieces = re.split(rf"(?m)^(?={header.indent}[^\s#\-\]}}])", header.text)
    keys: set[str] = set()
    for position, text in enumerate(pieces[1:], 1):
        key = text.partition(":")[0].strip()
        if key == "body" or not re.fullmatch(r"\w+", key):
            continue
        if key in keys:
            raise MirError(f"the key '{key}' is given twice", header.line_of(key))
        keys.add(key)
        if key not in kept:
            # Indented, a comment could become a part of the body above it.
            pieces[position] = "".join(f"{header.indent}{comment}{header.line_end}\n" for comment in _comments(text))
        elif kept[key] != header.get(key, "") and header.get(key):
            pieces[position] = _pruned_key(text, kept[key])
    return Header("".join(pieces), header.line, header.indent, header.line_end)


def reorder_entries(header: Header, key: str, order: list[int]) -> None:
    """Put a list's entries in the order of the given positions, unless comments would lose their entries."""
    raw = header.raw(key) or ""
    start = f"{header.indent}key: "
    text = start + raw
    entries = _items(_only_value(text))
    if _comments(text[: text.find("\n", _end(entries[-1].value)) + 1 or None]):
        return
    spans = [(entry.start, _end(entry.value)) for entry in entries]
    edits = [(*span, text[slice(*spans[source])]) for span, source in zip(spans, order, strict=True)]
    header.set_raw(key, _edited(text, 0, len(text), edits)[len(start) :])


def _comments(text: str) -> list[str]:
    return [comment for comment in _COMMENT.findall(text) if comment] if "#" in text else []


def _only_value(text: str) -> yaml.Node:
    # With one byte for each character, YAML's positions are those of the text.
    root = yaml.compose(_NOT_PLAIN_ASCII.sub("x", text), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    assert root is not None
    node: yaml.Node = root.value[0][1]
    return node


def _items(node: yaml.Node) -> list[_Item]:
    if isinstance(node, yaml.MappingNode):
        return [_Item(key.value, key.start_mark.index, value) for key, value in node.value]
    return [_Item(position, entry.start_mark.index, entry) for position, entry in enumerate(node.value)]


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
    node = _only_value(text)
    edits = _edits(text, node, kept)
    if not kept and isinstance(node, yaml.MappingNode) and not node.flow_style:
        colon = text.index(":") + 1
        edits.insert(0, (colon, colon, " {}"))
    return _edited(text, 0, len(text), edits)


def _edits(text: str, node: yaml.Node, kept: Any) -> list[tuple[int, int, str]]:
    if not isinstance(node, yaml.CollectionNode):
        return []
    wanted = kept if isinstance(kept, dict) else dict(enumerate(kept))
    items = _items(node)
    staying = [item for item in items if wanted.get(item.key) is not None]
    start, end = node.start_mark.index, _end(node)
    if node.flow_style and len(staying) < len(items) and not _comments(text[start:end]):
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
    item_end = _end(item.value)
    end = text.find("\n", item_end) + 1 or len(text)
    before = re.fullmatch(r"( *)" if in_flow or isinstance(item.key, str) else r"( *)- +", text[start : item.start])
    if before is None or not re.fullmatch(r"\s*,?\s*(#.*)?\s*", text[item_end:end]):
        return []
    line_end = "\r\n" if text.endswith("\r\n", 0, end) else "\n"
    return [(start, end, "".join(before[1] + comment + line_end for comment in _comments(text[start:end])))]
