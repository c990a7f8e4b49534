"""The names that a module's text mentions, for asking whether one exists. Bodies are not parsed.

The search errs towards finding a name, wherever it stands on its line, so one that it does not find is surely missing.
"""

from __future__ import annotations

import re
from functools import cached_property, lru_cache

from .module import EmbeddedModule
from .spelling import unquoted

_NAME = r'"[^"\n]*"|[\w.$-]+'
_GLOBAL = re.compile(rf"@({_NAME})")
_FUNCTION = re.compile(rf"^[ \t]*(?:define|declare)\b[^@;]*@({_NAME})", re.M)
_LOCAL = re.compile(rf"%({_NAME})")
_LABEL = re.compile(rf"(?:^|[{{])[ \t]*({_NAME})[ \t]*:", re.M)
_METADATA = re.compile(r"(![0-9]+)\s*=\s*(?:distinct\s+)?!?(\w*)")


class Body:
    def __init__(self, text: str) -> None:
        self.values = _names(_LOCAL, text)
        self.labels = _names(_LABEL, text)
        # A bound: each numbered value takes a line, or a place among the arguments.
        self.highest_number = text.count("\n") + text.count(",")


class Symbols:
    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def globals(self) -> set[str]:
        return _names(_GLOBAL, self._text)

    @cached_property
    def metadata(self) -> dict[str, str]:
        """Each node's kind, such as DILocation; empty for a tuple."""
        return dict(_METADATA.findall(self._text))

    def body(self, function: str) -> Body | None:
        return Body(self._functions[function]) if function in self._functions else None

    @cached_property
    def _functions(self) -> dict[str, str]:
        """The text from each function's start to that of the next."""
        starts = list(_FUNCTION.finditer(self._text))
        ends = [found.start() for found in starts[1:]] + [len(self._text)]
        return {unquoted(found[1]): self._text[found.end() : end] for found, end in zip(starts, ends, strict=False)}


@lru_cache(maxsize=1)
def symbols_of(module: EmbeddedModule) -> Symbols:
    return Symbols(module.text)


def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {unquoted(name) for name in pattern.findall(text)}
