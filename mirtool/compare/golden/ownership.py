"""Decides which CHECK lines `--update` may replace: those that it wrote, and that no other tool reads.

Its lines are known by their shape, which is the same in every release. They open a function's body, and for each prefix
they are a LABEL with the name, a plain line with the first block, and then only NEXT and EMPTY. Each is anchored at its
end, and has no pattern but the captures of registers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from mirtool.syntax import read_module

from .directives import Directive, find_directives
from .run_lines import FileCheck, RunLine

PLACEHOLDER = "{{.*}}"  # FileCheck refuses a prefix that has no line

_PIECE = r"\{\{\[\{\]\}\}|\{\{\\\[\}\}|\[\[\w+(?::%\[0-9\]\+)?\]\]|(?!\{\{|\[\[)."
_GENERATED = re.compile(rf"(?:{_PIECE})*(?:\{{\{{(?:\[\[:blank:\]\]\*|\^ \+)?\$\}}\}})")
_ENDS_FUNCTION = re.compile(r"\.\.\.|---")


def protected_runs(text: str, runs: Sequence[FileCheck], others: Sequence[RunLine]) -> dict[int, str]:
    """The positions of the runs whose lines must stay as they are, each with the reason and what to do."""
    prefixes = {prefix for flags in runs for prefix in flags.prefixes}
    reasons = {
        prefix: f"the RUN line on line {other.line} reads the {prefix} lines too;"
        " give this RUN line a --check-prefix of its own"
        for other in others
        for prefix in prefixes
        if other.may_read(prefix)
    }
    for directive in _hand_written(text, prefixes):
        reasons.setdefault(
            directive.prefix,
            f"it did not write the {directive.name} on line {directive.line}; correct the {directive.prefix} lines"
            " by hand, or delete yours, or move them to a prefix and a RUN line of their own",
        )
    protected: dict[int, str] = {}
    while True:  # a run that keeps one prefix keeps all of its own, which other runs may share
        fresh = {
            position: reasons[prefix]
            for position, flags in enumerate(runs)
            for prefix in reversed(flags.prefixes)
            if prefix in reasons and position not in protected
        }
        if not fresh:
            return protected
        protected |= fresh
        reasons = {prefix: why for position, why in fresh.items() for prefix in runs[position].prefixes} | reasons


def _hand_written(text: str, prefixes: Collection[str]) -> Iterator[Directive]:
    lines = text.split("\n")
    openings = _opening_comments(text)
    last: dict[tuple[int, str], Directive] = {}  # by function and prefix
    for directive in find_directives(text, prefixes):
        line = lines[directive.line - 1].strip()
        if line == f"# {directive.prefix}: {PLACEHOLDER}":
            continue
        key = openings.get(directive.line, 0), directive.prefix
        is_alone = line == f"; {directive.name}: {directive.pattern}".rstrip()
        if not (key[0] and is_alone and _continues(last.get(key), directive)):
            yield directive
        last[key] = directive
    yield from (directive for directive in last.values() if directive.kind == "LABEL")


def _opening_comments(text: str) -> dict[int, int]:
    """The lines before the first code of each body, each with the line of its function."""
    openings = {}
    for function in read_module(text).documents:
        _, body, first = function.sections()
        for number, line in enumerate(body.split("\n"), first):
            if line.strip()[:1] not in ("", ";"):
                break
            openings[number] = function.line
    return openings


def _continues(previous: Directive | None, directive: Directive) -> bool:
    if directive.fault or not (directive.kind == "EMPTY" or _GENERATED.fullmatch(directive.pattern)):
        return False
    if previous is None:
        return directive.kind == "LABEL" and "name" in directive.pattern
    if previous.kind == "LABEL":
        return not directive.kind and directive.pattern.startswith(("bb.", "/*"))
    return directive.kind in ("NEXT", "EMPTY") and not _ENDS_FUNCTION.match(previous.pattern)
