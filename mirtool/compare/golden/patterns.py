"""The pattern of one CHECK line: text, `{{regular expressions}}` and `[[variables]]`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from .directives import Directive
from .posix_regex import translate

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
