"""Numbers a function's virtual registers and blocks from zero, in the order in which LLVM meets them."""

from __future__ import annotations

import re
from dataclasses import replace

from mirtool.errors import MirError
from mirtool.ir import Header
from mirtool.ir.header import body_key

from .comments import ODD_BLOCK_NAME
from .envelope import Document
from .pruning import reorder_declarations

# Each pattern first steps over the text that only looks like a name: comments, strings and symbols.
_REFERENCE = r"%(?P<register>\d+)(?![\w$-])|%bb\.(?P<block>\d+)"
_IN_BODY = re.compile(
    rf';.*|/\*.*?\*/|"[^"\n]*"|`[^`\n]*`|<mcsymbol [\w.$-]+|{_REFERENCE}|b(?<![\w.$@&%-]b)b\.(?P<label>\d+)'
    rf"(?:{ODD_BLOCK_NAME})?"
)
_IN_HEADER = re.compile(rf"(?<!\S)#.*|{_REFERENCE}")
_IN_DECLARATIONS = re.compile(r"(?<!\S)#.*|\bid:\s*+['\"]?(?P<id>\d+)")
# `callSites:` and `calledGlobals:` name a block by its position, which stays.
_KEYS = ("liveins", "frameInfo", "jumpTable", "machineFunctionInfo")


def renumber(document: Document, text: str) -> str:
    """Renumber `text`, which is `document` as printed. Registers with names, such as `%sum`, keep them."""
    header, body, _ = replace(document, text=text).sections()
    labels = [found["label"] for found in _IN_BODY.finditer(body) if found["label"]]
    blocks = {_plain(number): position for position, number in enumerate(labels)}
    registers: dict[str, int] = {}

    def renamed(found: re.Match[str]) -> str:
        kind = found.lastgroup
        if kind is None:
            return found[0]
        old = _plain(found[kind])
        new = registers.setdefault(old, len(registers)) if kind in ("register", "id") else blocks[old]
        return f"{found[0][: found.start(kind) - found.start()]}{new}{found[0][found.end(kind) - found.start() :]}"

    for key in (*_KEYS, "registers"):
        for found in _IN_HEADER.finditer(header.raw(key) or ""):
            if found["block"] and _plain(found["block"]) not in blocks:
                line = document.sections().header.line_of(key)
                raise MirError(f"'{key}' names bb.{found['block']}, but there is no such block", line)
    for key in _KEYS:
        if raw := header.raw(key):
            header.set_raw(key, _IN_HEADER.sub(renamed, raw))
    body = _IN_BODY.sub(renamed, body)
    if raw := header.raw("registers"):
        _check_ids(document.sections().header)  # an error must give the input's line
        header.set_raw("registers", _IN_DECLARATIONS.sub(renamed, raw))
        _sort_declarations(header)
        # Hints come last, so that the numbers do not depend on the order that the list had.
        header.set_raw("registers", _IN_HEADER.sub(renamed, header.raw("registers") or ""))
    key_line = body_key(header.indent).search("\n" + header.text)
    return header.text[: key_line.end()] + body + header.text[key_line.end() :] if key_line else header.text


def _plain(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _check_ids(header: Header) -> None:
    """What the pattern takes for the entries' ids must be just those."""
    matched = [found["id"] for found in _IN_DECLARATIONS.finditer(header.raw("registers") or "") if found["id"]]
    if matched != [entry.get("id") for entry in header.entries("registers")]:
        raise MirError("each entry of 'registers' needs one decimal id", header.line_of("registers"))


def _sort_declarations(header: Header) -> None:
    """LLVM numbers declared registers by their places in the list."""
    ids = [str(entry.get("id")) for entry in header.entries("registers")]
    order = sorted(range(len(ids)), key=lambda position: (len(ids[position]), ids[position]))
    if order != sorted(order):
        reorder_declarations(header, order)
