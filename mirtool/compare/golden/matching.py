r"""Matches output against CHECK lines by the rules of LLVM's FileCheck, and refuses the lines that it refuses.

The LABEL lines cut the output into regions. In each, a cursor moves forward from match to match. The DAG and NOT lines
between two others are settled with the second: a group of DAGs moves the cursor, and a NOT covers the text it skips.

A line's pattern has text, `{{regular expressions}}` and `[[variables]]`. Its expressions are POSIX extended ones, and
are translated into Python's. The two look alike but are not: here `\d` is the letter d, a backslash in brackets is
itself, `[^x]` never matches a line end, and `(?:`, `*?` and `(a|)` are errors.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from mirtool.errors import MirError

from .run_lines import FileCheck

_KINDS = "NEXT|SAME|EMPTY|NOT|DAG|LABEL"
_NEGATABLE = "NEXT|SAME|EMPTY|DAG"
_MOST_COUNTED = (1 << 31) - 1

_LINES_APART = {"SAME": 0, "NEXT": 1, "EMPTY": 1}

Variables = dict[str, str | int]
Span = tuple[int, int]

_FLAGS = re.MULTILINE | re.ASCII
_OPENING = re.compile(r"\{\{|\[\[(?!\[)")
_IN_BLOCK = re.compile(r"\\.|\[|\]")
_NAME = r"\$?[A-Za-z_]\w*"
_STRING = re.compile(rf"(?P<name>{_NAME})(?::(?P<regex>.*))?", re.ASCII)
_NUMERIC = re.compile(
    rf"(?:# *(?:%(?:\.(?P<digits>\d\d?))?(?P<format>[udxX]) *, *)?(?:(?P<name>{_NAME}) *: *)?|(?=@LINE(?:[+-]\d+)?\Z))"
    rf"(?:(?P<base>@LINE|{_NAME}) *(?:(?P<sign>[+-]) *(?P<offset>0|[1-9]\d{{0,18}}) *)?)?",
    re.ASCII,
)
_DIGITS = {"u": "[0-9]", "d": "[0-9]", "x": "[0-9a-f]", "X": "[0-9A-F]"}

_TOKEN = re.compile(
    r"(?P<boundary>\[\[:[<>]:\]\])"
    r"|\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:\w*:\]|[^\]])*+)\]"
    r"|(?P<repeat>[*+?]|\{(?P<least>\d+)(?:,(?P<most>\d*))?\})"
    r"|(?P<broken>\[|\{\d|\\[1-9]|\\\Z)"
    r"|\\?(?P<character>.)",
    re.S | re.ASCII,
)
_MEMBER = re.compile(r"\[:(?P<name>\w*):\]|(?P<broken>\[[:.=])|(?P<low>.)(?:-(?P<high>.))?", re.S)
_BOUNDARIES = {"[[:<:]]": r"\b(?=\w)", "[[:>:]]": r"\b(?<=\w)"}
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_MOST_REPEATS = 255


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


class _Format(NamedTuple):
    """How a number is written."""

    letter: str = "u"
    digits: int = 0

    @property
    def regex(self) -> str:
        digit, sign = _DIGITS[self.letter], "-?" * (self.letter == "d")
        return sign + (f"(?:(?!0){digit}+)?{digit}{{{self.digits}}}" if self.digits else f"{digit}+")

    @property
    def values(self) -> range:
        return range(-(1 << 63), 1 << 63) if self.letter == "d" else range(1 << 64)

    def spell(self, value: int) -> str:
        return "-" * (value < 0) + format(abs(value), self.letter.replace("u", "d")).zfill(self.digits)


Formats = dict[str, _Format | None]  # of each variable that an earlier line defines; None for a string


class Pattern:
    """Read once, in the order of the lines. Variables get their values only when it is searched for."""

    def __init__(self, directive: Directive, formats: Formats, whole_line: bool) -> None:
        self.directive = directive
        self._formats = formats
        self._parts: list[str | Callable[[Variables], str]] = []
        self._groups: dict[str, str] = {}  # for each variable that it defines
        self._is_fixed = True
        text = directive.pattern
        while not directive.is_literal and (opening := _OPENING.search(text)):
            self._parts.append(re.escape(text[: opening.start()]))
            text = (self._read_regex if opening[0] == "{{" else self._read_block)(text[opening.end() :])
        self._parts.append(re.escape(text))
        if whole_line and directive.kind != "NOT":
            self._parts = ["^ *", *self._parts, " *$"]
            self._is_fixed = False

    def _read_regex(self, text: str) -> str:
        regex, closing, rest = text.partition("}}")
        if not closing:
            raise self.directive.error("'{{' is not closed")
        self._parts.append(translate(regex))
        self._is_fixed = False
        return rest

    def _read_block(self, text: str) -> str:
        depth = 0
        for mark in _IN_BLOCK.finditer(text):
            if not depth and text.startswith("]]", mark.start()):
                self._read_variable(text[: mark.start()])
                return text[mark.start() + 2 :]
            depth += (mark[0] == "[") - (mark[0] == "]")
            if depth < 0:
                break
        raise self.directive.error("'[[' is not closed")

    def _read_variable(self, block: str) -> None:
        if self.directive.kind == "LABEL":
            raise self.directive.error(f"{self.directive.name} cannot define or use a variable")
        if string := _STRING.fullmatch(block):
            name, regex = string.groups()
            if regex is not None:
                self._define(name, translate(regex) if regex else "", None)
            elif name in self._groups and not self._formats[name]:
                self._parts.append(f"(?P={self._groups[name]})")
            else:
                self._parts.append(lambda variables: re.escape(str(self._value(variables, name, str))))
        elif numeric := _NUMERIC.fullmatch(block):
            self._read_number(numeric)
        else:
            raise self.directive.error(f"cannot read [[{block}]]; a number may be [[#%x,NAME:]] or [[#NAME+1]]")

    def _read_number(self, block: re.Match[str]) -> None:
        base, offset = block["base"], int(block["sign"] + block["offset"]) if block["sign"] else 0
        if base in self._groups:
            raise self.directive.error(f"the number {base} cannot be used on the line that defines it")
        given = _Format(block["format"], int(block["digits"] or 0)) if block["format"] else None
        form = given or self._formats.get(base) or _Format()

        def spelt(variables: Variables) -> str:
            value = offset + (self.directive.line if base == "@LINE" else int(self._value(variables, base, int)))
            if value not in form.values:
                raise self.directive.error(f"{value} does not fit the format %{form.letter}")
            return form.spell(value)

        if block["name"]:
            self._define(block["name"], spelt if base else form.regex, form)
        else:
            self._parts.append(spelt if base else form.regex)
            self._is_fixed = False

    def _define(self, name: str, part: str | Callable[[Variables], str], form: _Format | None) -> None:
        if self._formats.setdefault(name, form) != form:
            raise self.directive.error(f"{name} was defined with another type or format")
        self._groups[name] = f"at{len(self._parts)}"
        self._parts += [f"(?P<{self._groups[name]}>", part, ")"]
        self._is_fixed = False

    def _value(self, variables: Variables, name: str, kind: type[str] | type[int]) -> str | int:
        if not isinstance(variables.get(name), kind):
            raise self.directive.error(f"undefined variable {name}")
        return variables[name]

    def search(self, text: str, start: int, stop: int, variables: Variables) -> Span | None:
        """The leftmost match, and of those the longest. `^` also matches at `start`, and `$` at `stop`."""
        window = text[start:stop]
        if self.directive.kind == "EMPTY":
            blank = re.search(r"\n$", window, _FLAGS)
            return (start + blank.end(), start + blank.end()) if blank else None
        regex = "".join(part if isinstance(part, str) else part(variables) for part in self._parts)
        found = re.search(regex, window, _FLAGS)
        if found is None:
            return None
        # Python takes the first way to match, not the longest. So ask for a later end until there is none.
        crosses_lines = "[:space:]" in self.directive.pattern or "[:cntrl:]" in self.directive.pattern
        while not self._is_fixed and (crosses_lines or window[found.end() : found.end() + 1] != "\n"):
            longer = re.compile(f"{regex}(?<=(?s:.){{{found.end() + 1}}})", _FLAGS).match(window, found.start())
            if longer is None:
                break
            found = longer
        for name, group in self._groups.items():
            form = self._formats[name]
            variables[name] = self._number(found[group], form) if form else found[group]
        return start + found.start(), start + found.end()

    def _number(self, text: str, form: _Format) -> int:
        if len(text) > 100:
            raise self.directive.error("this matches a number of more than 100 digits")
        return int(text, 16 if form.letter in "xX" else 10)


def translate(regex: str) -> str:
    """The result has no capturing group, and is meant for the flags MULTILINE and ASCII."""
    try:
        return f"(?:{_translated(regex)})"
    except MirError as error:
        raise MirError(f"'{regex}' is not a POSIX regular expression: {error.message}") from None


def _translated(regex: str) -> str:
    parts = []
    depth, previous, can_repeat = 0, "|", False
    for token in _TOKEN.finditer(regex):
        text = token[0]
        if token["broken"]:
            raise MirError(f"cannot read it from '{regex[token.start() :]}' on")
        if token["repeat"]:
            _check_repeat(token, can_repeat)
        if (previous, text) in (("|", "|"), ("(", "|"), ("|", ")")):
            raise MirError("an alternative is empty")
        depth += (text == "(") - (text == ")")
        if depth < 0:
            raise MirError("a parenthesis is not opened")
        parts.append(_spelt(token))
        previous, can_repeat = text, not token["repeat"] and text not in ("(", "|", "^")
    if depth or previous == "|":
        raise MirError("a parenthesis is not closed" if depth else "an alternative is empty")
    return "".join(parts)


def _check_repeat(token: re.Match[str], can_repeat: bool) -> None:
    if not can_repeat:
        raise MirError(f"'{token[0]}' has nothing to repeat")
    least = float(token["least"] or 0)
    if not least <= float(token["most"] or least) <= _MOST_REPEATS:
        raise MirError(f"the bounds of '{token[0]}' must rise, to at most {_MOST_REPEATS}")


def _spelt(token: re.Match[str]) -> str:
    text = token[0]
    if token["boundary"]:
        return f"(?:{_BOUNDARIES[text]})"
    if token["members"] is not None:
        return ("[^\\n" if token["negated"] else "[") + _members(token["members"]) + "]"
    if token["repeat"] or text in (".", "^", "|", ")"):
        return text
    return {"(": "(?:", "$": "(?:$)"}.get(text) or re.escape(token["character"])


def _members(text: str) -> str:
    parts = []
    for member in _MEMBER.finditer(text):
        name, low, high = member["name"], member["low"], member["high"] or member["low"]
        is_stray_dash = low == "-" and member.start() not in (0, len(text) - 1)
        if name in _CLASSES:
            parts.append(_CLASSES[name])
        elif low is None or is_stray_dash or high < low:
            raise MirError(f"'{member[0]}' cannot stand in brackets")
        else:
            parts.append(f"{re.escape(low)}-{re.escape(high)}")
    return "".join(parts)
