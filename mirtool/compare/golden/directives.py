"""Finds a test's CHECK lines, and refuses those that FileCheck refuses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mirtool.errors import MirError

_KINDS = "NEXT|SAME|EMPTY|NOT|DAG|LABEL"
_NEGATABLE = "NEXT|SAME|EMPTY|DAG"
_MOST_COUNTED = (1 << 31) - 1


class Directive(NamedTuple):
    line: int
    prefix: str
    kind: str  # NEXT, NOT and so on; empty for a plain line, and for COUNT
    pattern: str
    times: int = 1
    is_literal: bool = False
    fault: str = ""  # why FileCheck refuses it

    @property
    def name(self) -> str:
        return f"{self.prefix}-{self.kind}" if self.kind else self.prefix

    def error(self, message: str) -> MirError:
        return MirError(message, self.line, 1)


def find_directives(text: str, prefixes: Iterable[str]) -> Iterator[Directive]:
    """The first directive on a line takes the rest of it, and so do `COM:` and `RUN:`."""
    names = "|".join(map(re.escape, sorted(prefixes, key=len, reverse=True)))
    opening = re.compile(
        rf"(?<![\w-])(?:(?:COM|RUN):|(?P<prefix>{names})(?:"
        rf"(?:[-_](?:(?P<kind>{_KINDS})|COUNT-(?P<times>\d{{1,18}})))?"
        r"(?P<literal>\{\s*LITERAL\s*(?:,\s*LITERAL\s*)*\})?:"
        rf"|[-_](?P<broken>COUNT-|(?:(?:{_NEGATABLE})-NOT|NOT-(?:{_NEGATABLE})):)))",
        re.ASCII,
    )
    for number, line in enumerate(text.split("\n"), 1):
        if (found := opening.search(line)) and found["prefix"]:
            pattern = line[found.end() :].partition("\r")[0].strip(" \t")
            kind, times, is_literal = found["kind"] or "", int(found["times"] or 1), bool(found["literal"])
            yield Directive(number, found["prefix"], kind, pattern, times, is_literal, _fault(found, pattern))


def _fault(found: re.Match[str], pattern: str) -> str:
    prefix, spelt = found["prefix"], found[0]
    if spelt[len(prefix)] == "_":
        return f"misspelt directive '{spelt}'; write {prefix}-{spelt[len(prefix) + 1 :]}"
    if found["broken"] == "COUNT-" or not 0 < int(found["times"] or 1) <= _MOST_COUNTED:
        return f"{prefix}-COUNT- needs a positive number, and then a colon"
    if found["broken"]:
        return f"'{spelt}' is not a directive: -NOT cannot be combined with another suffix"
    if (found["kind"] == "EMPTY") == bool(pattern):
        return f"'{spelt}' takes no pattern" if pattern else f"'{spelt}' has no pattern"
    return ""


def read_directives(text: str, prefixes: Iterable[str]) -> list[Directive]:
    """Raises for the first that is malformed or out of place."""
    directives = list(find_directives(text, prefixes))
    has_anchor = False
    for directive in directives:
        if directive.fault:
            raise directive.error(directive.fault)
        if directive.kind in ("NEXT", "SAME", "EMPTY") and not has_anchor:
            raise directive.error(f"{directive.name} needs a '{directive.prefix}:' line before it")
        has_anchor |= directive.kind not in ("DAG", "NOT")
    return directives
