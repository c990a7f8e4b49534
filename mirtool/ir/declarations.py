"""The header's `registers:` list. It can hold 100,000 entries, so only those that are needed are decoded."""

from __future__ import annotations

import re
from functools import cached_property

from .header import Header

_ENTRY = re.compile(r"#[^\n]*|(\{[^{}]*\}|- +\w[^\n]*(?:\n[ \t]+\w[^\n]*)*)")
_ID = re.compile(r"id:\s*['\"]?(\d{1,18})")
_CLASS = re.compile(r"class:\s*['\"]?([\w.$-]+)")


class Declarations:
    def __init__(self, header: Header) -> None:
        self._header = header

    @cached_property
    def _text(self) -> str:
        return self._header.raw("registers") or ""

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class or bank that the header gave each register when the function was read."""
        entries = ((_ID.search(entry), _CLASS.search(entry)) for entry in _ENTRY.findall(self._text))
        return {f"%{int(number[1])}": kind[1] for number, kind in entries if number and kind}

    def highest_number(self) -> int:
        return max(map(int, _ID.findall(self._text)), default=-1)

    def write(self, changed: dict[str, str], added: dict[str, str]) -> None:
        """Give declared registers their new classes, and declare the new ones if the header has such a list."""
        if not _ID.search(self._text):
            return
        if changed:
            self._header.set_raw("registers", _with_classes(self._header.raw("registers") or "", changed))
        if added:
            entries = [f"{{ id: {name[1:]}, class: {kind} }}" for name, kind in added.items()]
            self._header.append_entries("registers", entries)


def _with_classes(text: str, changed: dict[str, str]) -> str:
    pieces: list[str] = []
    copied = scanned = 0
    for number in _ID.finditer(text):
        new_class = changed.get("%" + number[1])
        if new_class is None or number.start() < scanned:
            continue
        # Looking for entries is slow, so it starts on the line that opens this one.
        opening = max(text.rfind("{", scanned, number.start()), text.rfind("- ", scanned, number.start()), scanned)
        entries = _ENTRY.finditer(text, max(text.rfind("\n", scanned, opening), scanned))
        entry = next((entry for entry in entries if entry.end() > number.start()), None)
        if entry is None:
            break
        if entry.start() > number.start():
            continue
        scanned = entry.end()
        if entry[1] and (old_class := _CLASS.search(text, *entry.span())):
            pieces += text[copied : old_class.start(1)], new_class
            copied = old_class.end(1)
    return "".join((*pieces, text[copied:]))
