"""Spells the command that shows a difference."""

from __future__ import annotations

import shlex
from collections.abc import Iterable


def shell_command(words: Iterable[str]) -> str:
    """One printable line, which a shell takes apart into exactly these words."""
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    data = word.encode(errors="surrogateescape")
    spelt = (chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\{byte:03o}" for byte in data)
    return f"$'{''.join(spelt)}'"
