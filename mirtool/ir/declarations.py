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

        def updated(entry: re.Match[str]) -> str:
            number = _ID.search(entry[1] or "")
            new_class = changed.get(f"%{number[1]}") if number else None
            old_class = _CLASS.search(entry[0]) if new_class else None
            if new_class is None or old_class is None:
                return entry[0]
            return entry[0][: old_class.start(1)] + new_class + entry[0][old_class.end(1) :]

        if not _ID.search(self._text):
            return
        if changed:
            self._header.set_raw("registers", _ENTRY.sub(updated, self._header.raw("registers") or ""))
        if added:
            entries = [f"{{ id: {name[1:]}, class: {kind} }}" for name, kind in added.items()]
            self._header.append_entries("registers", entries)
