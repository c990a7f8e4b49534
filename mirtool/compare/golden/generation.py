"""Writes a test's CHECK lines from the output of its RUN lines.

`--update` may replace only the lines that it wrote, and that no other tool reads. They are known by their shape, which
is the same in every release. They open a function's body, and for each prefix they are a LABEL with the name, a plain
line with the first block, and then only NEXT and EMPTY. Each is anchored at its end, and has no pattern but the
captures of registers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from mirtool.errors import MirError
from mirtool.syntax import Document, read_module
from mirtool.syntax.comments import around_body

from .matching import Directive, find_directives, unused_prefixes
from .run_lines import FileCheck, RunLine

Check = tuple[str, str]  # a directive's suffix, such as -NEXT, and its pattern

_REGISTER_OR_STRING = re.compile(r'("[^"]*"|%\d+\b)')
_REGISTER = re.compile(r"%\d+\b")
_DEFINITION = re.compile(r"(?P<results>[^=]*)= *(?:[a-z-]+ +)*(?P<opcode>[A-Za-z_]\w*)", re.ASCII)
_OPENING_BRACKET = re.compile(r"\{(?=\{|\Z)|\[(?=\[|\Z)")  # doubled, or about to be, it would start a pattern
_ESCAPES = {"{": "{{[{]}}", "[": r"{{\[}}"}

PLACEHOLDER = "{{.*}}"  # FileCheck refuses a prefix that has no line

_PIECE = r"\{\{\[\{\]\}\}|\{\{\\\[\}\}|\[\[\w+(?::%\[0-9\]\+)?\]\]|(?!\{\{|\[\[)."
_GENERATED = re.compile(rf"(?:{_PIECE})*(?:\{{\{{(?:\[\[:blank:\]\]\*|\^ \+)?\$\}}\}})")
_ENDS_FUNCTION = re.compile(r"\.\.\.|---")


def with_fresh_checks(text: str, runs: Sequence[tuple[FileCheck, str]]) -> str:
    """The test with new CHECK lines for each run's flags and output. None of the runs may be protected."""
    line_end = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
    stale = {found.line for found in find_directives(text, {each for flags, _ in runs for each in flags.prefixes})}
    text = "".join(line for number, line in enumerate(re.findall(r".*\n|.+", text), 1) if number not in stale)
    expected = [_checks_by_function(output) for _, output in runs]
    pieces = []
    for piece in read_module(text).pieces:
        if isinstance(piece, Document):
            results = [checks.get(piece.name, []) for checks in expected]
            chosen = _choose_prefixes(piece, [flags.prefixes for flags, _ in runs], results)
            pieces.append(_with_checks(piece, chosen, line_end))
        else:
            pieces.append(piece)
    text = "".join(pieces)
    for prefix in dict.fromkeys([prefix for flags, _ in runs for prefix in unused_prefixes(flags, text)]):
        text += ("" if text.endswith("\n") else line_end) + f"# {prefix}: {PLACEHOLDER}{line_end}"
    return text


def _choose_prefixes(
    function: Document, prefixes: Sequence[Sequence[str]], results: Sequence[list[Check]]
) -> dict[str, list[Check]]:
    """One prefix for each run: the most widely shared one whose runs all agree."""
    chosen = {}
    waiting = set(range(len(results)))
    for prefix, _ in Counter(prefix for own in prefixes for prefix in own).most_common():
        users = [run for run, own in enumerate(prefixes) if prefix in own]
        if waiting.issuperset(users) and all(results[run] == results[users[0]] for run in users):
            chosen[prefix] = results[users[0]]
            waiting.difference_update(users)
    if waiting:
        shared = ",".join(prefixes[min(waiting)])
        raise MirError(f"the RUN lines that share {shared} differ on '{function.name}'; give each a prefix of its own")
    return chosen


def _with_checks(function: Document, chosen: dict[str, list[Check]], line_end: str) -> str:
    before, body, after = around_body(function)
    indent = re.search(r"^( *)\S", body, re.M)
    if indent is None:
        return function.text
    lines = (
        f"{indent[1]}; {prefix}{suffix}: {pattern}".rstrip() + line_end
        for prefix, checks in chosen.items()
        for suffix, pattern in checks
    )
    return before + "".join(lines) + body + after


def _checks_by_function(output: str) -> dict[str, list[Check]]:
    output = output.replace("\r\n", "\n")
    lines = output.removesuffix("\n").split("\n")
    return {function.name: list(_checks(function, lines)) for function in read_module(output).documents}


def _checks(function: Document, file_lines: list[str]) -> Iterator[Check]:
    header, body, first = function.sections()
    code = body.lstrip(" \n")
    if not code:
        return
    # The line after the body is checked too, or an instruction that was added at the end would go unseen.
    start = first - 1 + body.count("\n", 0, len(body) - len(code))
    lines = file_lines[start : first + body.count("\n")]
    while not lines[-1].strip():
        lines.pop()
    captures = _Captures(lines)
    yield "-LABEL", captures.pattern(file_lines[header.line_of("name") - 1])
    yield "", captures.pattern(lines[0])
    for line in lines[1:]:
        yield ("-NEXT", captures.pattern(line)) if line else ("-EMPTY", "")


class _Captures:
    """Names each numbered register after the opcode that defines it: COPY, COPY1, S_MOV_B32_, S_MOV_B32_1."""

    def __init__(self, lines: list[str]) -> None:
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._captured: set[str] = set()
        for definition in filter(None, map(_DEFINITION.match, lines)):
            for register in _REGISTER.findall(definition["results"]):
                self._name(register, definition["opcode"])

    def pattern(self, line: str) -> str:
        """Anchored at the end, so that `6` does not match `63`."""
        if not line.strip():
            return "{{^ +$}}"
        parts = _REGISTER_OR_STRING.split(" ".join(re.findall(r"[^ \t]+", line)))
        spelt = (self._capture(part) if _REGISTER.fullmatch(part) else _literal(part) for part in parts)
        return "".join(spelt) + ("{{[[:blank:]]*$}}" if line[-1] in " \t" else "{{$}}")

    def _name(self, register: str, opcode: str) -> str:
        if register not in self._names:
            stem = opcode + "_" * opcode[-1].isdigit()
            self._names[register] = f"{stem}{self._counts[stem] or ''}"
            self._counts[stem] += 1
        return self._names[register]

    def _capture(self, register: str) -> str:
        name = self._name(register, "UNDEF")
        if register in self._captured:
            return f"[[{name}]]"
        self._captured.add(register)
        return f"[[{name}:%[0-9]+]]"


def _literal(text: str) -> str:
    return _OPENING_BRACKET.sub(lambda bracket: _ESCAPES[bracket[0]], text)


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
