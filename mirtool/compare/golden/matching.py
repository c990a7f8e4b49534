"""Matches output against CHECK lines, by the rules of LLVM's FileCheck.

The LABEL lines cut the output into regions. In each, a cursor moves forward from match to match. The DAG and NOT lines
between two others are settled with the second: a group of DAGs moves the cursor, and a NOT covers the text it skips.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from mirtool.errors import MirError

from .directives import Directive, find_directives, read_directives
from .patterns import Formats, Pattern, Span, Variables
from .run_lines import FileCheck

_LINES_APART = {"SAME": 0, "NEXT": 1, "EMPTY": 1}


def unused_prefixes(flags: FileCheck, text: str) -> list[str]:
    """Those that FileCheck would complain about."""
    used = {directive.prefix for directive in find_directives(text, flags.prefixes)}
    return [] if flags.allow_unused_prefixes and used else [prefix for prefix in flags.prefixes if prefix not in used]


def mismatch(flags: FileCheck, path: str, text: str, output: str) -> str:
    """Why the output does not satisfy the CHECK lines in the test's text, or nothing if it does."""
    if unused := unused_prefixes(flags, text):
        return f"{path}: error: no line has the prefix '{unused[0]}:'; --update writes them\n"
    variables: Variables = {name: _as_bytes(value) for name, value in flags.variables.items()}
    formats: Formats = dict.fromkeys(variables)
    try:
        directives = read_directives(_canonical(text), flags.prefixes)
        patterns = [_pattern(directive, formats, flags.match_full_lines) for directive in directives]
        if not output:
            raise directives[0].error("the output is empty")
        _Matcher(_canonical(output), variables).run(patterns)
    except MirError as error:
        message, *rest = error.message.encode("latin-1").decode(errors="surrogateescape").split("\n")
        line = text.split("\n")[error.line - 1].strip()
        return "\n".join([f"{path}:{error.line}: error: {message}", f"  {line}", *rest, ""])
    return ""


def _as_bytes(text: str) -> str:
    """One character for each byte, which is what `.` matches."""
    return text.encode(errors="surrogateescape").decode("latin-1")


def _canonical(text: str) -> str:
    return re.sub(r"[ \t]+", " ", _as_bytes(text).replace("\r\n", "\n"))


def _pattern(directive: Directive, formats: Formats, whole_line: bool) -> Pattern:
    try:
        return Pattern(directive, formats, whole_line)
    except MirError as error:
        raise directive.error(error.message) from None


class _Matcher:
    def __init__(self, output: str, variables: Variables) -> None:
        self._output, self._variables = output, variables

    def run(self, patterns: Sequence[Pattern]) -> None:
        first = start = 0
        for index, pattern in enumerate(patterns):
            if pattern.directive.kind == "LABEL":
                _, stop = self._find(pattern, start, len(self._output))
                self._region(patterns[first : index + 1], start, stop)
                first, start = index + 1, stop
        self._region(patterns[first:], start, len(self._output))

    def _region(self, patterns: Sequence[Pattern], cursor: int, stop: int) -> None:
        forbidden: list[Pattern] = []
        for kind, group in groupby(patterns, lambda pattern: pattern.directive.kind):
            if kind == "NOT":
                forbidden += group
                continue
            for together in [list(group)] if kind == "DAG" else ([pattern] for pattern in group):
                find = self._in_any_order if kind == "DAG" else self._in_place
                start, end = find(together, cursor, stop)
                self._forbid(forbidden, cursor, start)
                forbidden, cursor = [], end
        self._forbid(forbidden, cursor, stop)

    def _in_place(self, patterns: Sequence[Pattern], cursor: int, stop: int) -> Span:
        (pattern,) = patterns
        directive = pattern.directive
        start, end = self._find(pattern, cursor, stop)
        for _ in range(directive.times - 1 if start < end else 0):  # an empty match repeats for ever
            _, end = self._find(pattern, end, stop)
        if directive.kind in _LINES_APART and self._output.count("\n", cursor, start) != _LINES_APART[directive.kind]:
            where = "the line of" if directive.kind == "SAME" else "the line after"
            raise self._error(pattern, f"is not on {where} the previous match", "expected it at", cursor)
        return start, end

    def _in_any_order(self, patterns: Sequence[Pattern], cursor: int, stop: int) -> Span:
        """No two of the matches may overlap."""
        taken: list[Span] = []
        for pattern in patterns:
            start, end = self._find(pattern, cursor, stop)
            index = 0
            while index < len(taken):
                other_start, other_end = taken[index]
                if start < other_end:
                    if end <= other_start:
                        break
                    start, end = self._find(pattern, other_end, stop)
                index += 1
            taken.insert(index, (start, end))
        return taken[0][0], taken[-1][1]

    def _forbid(self, patterns: Sequence[Pattern], start: int, stop: int) -> None:
        for pattern in patterns:
            if found := pattern.search(self._output, start, stop, self._variables):
                raise self._error(pattern, "excludes text that is there", "found it at", found[0])

    def _find(self, pattern: Pattern, start: int, stop: int) -> Span:
        if found := pattern.search(self._output, start, stop, self._variables):
            return found
        raise self._error(pattern, "has no match", "searched from", start)

    def _error(self, pattern: Pattern, what: str, note: str, position: int) -> MirError:
        number = self._output.count("\n", 0, position + (pattern.directive.kind != "SAME"))
        line = self._output.split("\n")[number]
        shown = f"{note} line {number + 1} of the output:\n  {line.strip()}"
        return pattern.directive.error(f"{pattern.directive.name} {what}\n{shown}")
