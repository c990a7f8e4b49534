"""A function's YAML keys, kept as text. A key is cut out and decoded only when it is asked for."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import islice
from typing import Any

from mirtool.errors import MirError

MAX_KEYS = 1000  # each is looked up with a search of its own

# Patterns that few runs need are strings, so that they are not compiled at start-up.
KEY = r"""(?P<quote>['"]?)(?P<key>\w[\w-]*+)(?P=quote)[ \t]*+:"""
_STRING = r"""(?<!\w)(?:'[^']*+'?|"(?:\\.|[^"\\])*+"?)"""
_COMMENT = r"(?<!\S)(?P<comment>#[^\r\n]*+)"
_COLON = re.compile(r"[ \t]*+:[ \t]*+")
_WORD = re.compile(r"(\w[\w.$-]*+)[ \t\r\n]*+")


@lru_cache(maxsize=16)
def _key_break(indent: str) -> re.Pattern[str]:
    """A line break that ends a key: the next line is not indented, a part of a list, a comment or blank."""
    return re.compile(rf"\n(?![ \t]{{{len(indent)}}}[ \t\-\[\]{{}},]|[ \t]*+#|[ \t\r]*+\n)")


@lru_cache(maxsize=16)
def body_key(indent: str) -> re.Pattern[str]:
    """The `body:` line from that word on, if a line break precedes it. A pattern that starts with a word is fast."""
    start = rf"\n[ \t]{{{len(indent)}}}"
    return re.compile(rf"""body(?:(?<={start}body)|(?<={start}['"]body)['"])[ \t]*+:[ \t]*+(?P<value>[^\n]*)""")


def comments_in(text: str) -> list[str]:
    return [comment for comment in re.findall(f"{_STRING}|{_COMMENT}", text) if comment] if "#" in text else []


class Header:
    """Scalars decode to strings, as LLVM's reader sees them. Decoded values are shared: do not change them."""

    def __init__(self, text: str, line: int, indent: str = "", line_end: str = "", body: str = "") -> None:
        """`text` is the function's document, which starts at `line`, without the `body` that follows `body: |`."""
        self._body = body
        self._text = "\n" + text  # so that the first key is found like any other
        self._original = self._text
        self._raw: dict[str, str | None] = {}
        self._decoded: dict[str, Any] = {}
        self.line = line
        self.indent = indent
        self.line_end = line_end
        self.changed = False

    @property
    def text(self) -> str:
        return self._text[1:]

    def has(self, key: str) -> bool:
        return self._value_start(key, self._text) is not None

    def keys(self) -> list[str]:
        lines = re.finditer(rf"\n[ \t]{{{len(self.indent)}}}{KEY}", self._text)
        keys = [found["key"] for found in islice(lines, MAX_KEYS + 1)]
        if len(keys) > MAX_KEYS:
            raise MirError(f"this function has more than the limit of {MAX_KEYS:,} keys", self.line)
        return keys

    def pieces(self) -> list[tuple[str, str]]:
        """The whole text, cut before each key. What belongs to no key has the key ""."""
        keys = self.keys()
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise MirError(f"the key '{repeated}' is given twice", self.line_of(repeated))
        *ended, last = _key_break(self.indent).split(self._text)
        texts = [*(text + "\n" for text in ended), last]
        texts[0] = texts[0][1:]
        pattern = re.compile(KEY)
        return [(found["key"] if (found := pattern.match(text, len(self.indent))) else "", text) for text in texts]

    def line_of(self, key: str) -> int:
        """The key's line in the file; the function's first line if it has no such key."""
        start = self._value_start(key, self._original)
        if start is None:
            return self.line
        return self._line_at(self._original.rfind("\n", 0, start) + 1)

    def check_lines(self) -> None:
        """Refuse a line that belongs to no key."""
        key = re.compile(rf"{self.indent}{KEY}(?!\S)|[ \t\r]*+\Z|%YAML|%TAG")
        for found in _key_break(self.indent).finditer(self._original):
            if not key.match(self._original, found.end()):
                raise MirError("bad YAML: expected a key, such as `name: f`", self._line_at(found.end()))

    def _line_at(self, start: int) -> int:
        follows_body = body_key(self.indent).search(self._original, 0, start)
        return self.line + self._original.count("\n", 1, start) + (self._body.count("\n") if follows_body else 0)

    def raw(self, key: str) -> str | None:
        """The text after `key:`, up to the next key. A field reads `id: 0`, even if the file has `"id" : "0"`."""
        if key not in self._raw:
            span = self._span(key)
            if span and self._text[span.start - 1] == ":" and self._text[span.start : span.start + 1].strip():
                column = span.start - self._text.rfind("\n", 0, span.start)
                raise MirError(f"bad YAML: a space must follow '{key}:'", self.line_of(key), column)
            self._raw[key] = None if span is None else _with_plain_fields(key, self._text[span])
        return self._raw[key]

    def get(self, key: str, default: Any = None) -> Any:
        raw = self.raw(key)
        if raw is None:
            return default
        if word := _WORD.fullmatch(raw):
            return word[1]
        if key not in self._decoded:
            from .header_values import decode_value

            try:
                self._decoded[key] = decode_value(key, raw, self.indent)
            except MirError as error:
                raise self._placed(key, error) from None
        return self._decoded[key] or default

    def _placed(self, key: str, error: MirError) -> MirError:
        """The decoder saw `key: ` and the value with plain fields, and may point past its end."""
        start = self._value_start(key, self._original)
        if start is None:
            return MirError(error.message, self.line)
        line_start = self._original.rfind("\n", 0, start) + 1
        end = _key_break(self.indent).search(self._original, start)
        lines = self._original[line_start : end.start() if end else None].rstrip().split("\n")
        line, column = error.line, error.column
        if line > len(lines):
            line, column = len(lines), len(lines[-1]) + 1
        elif line == 1:
            column += start - line_start - len(f"{self.indent}{key}: ")
        return MirError(error.message, self.line_of(key) + line - 1, max(1, min(column, len(lines[line - 1]) + 1)))

    def flag(self, key: str) -> bool | None:
        value = self.get(key)
        return None if value is None else str(value).lower() in ("true", "yes", "on", "y")

    def mapping(self, key: str) -> dict[str, Any]:
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise MirError(f"'{key}' must be a mapping", self.line_of(key))
        return value

    def entries(self, key: str) -> list[dict[str, Any]]:
        value = self.get(key, [])
        if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
            raise MirError(f"'{key}' must be a list of mappings", self.line_of(key))
        return value

    def set_raw(self, key: str, raw: str) -> None:
        """Replace the text after `key:`, which must exist. A line that stays keeps the file's spelling."""
        old = self.raw(key)
        if raw == old:
            return
        span = self._span(key)
        assert span is not None and old is not None
        spelt = raw
        if old != self._text[span]:
            spellings = dict(zip(old.split("\n"), self._text[span].split("\n"), strict=True))
            spelt = "\n".join(spellings.get(line, line) for line in raw.split("\n"))
        if self._text[span.start - 1] == ":" and spelt[:1].strip():
            spelt = " " + spelt
        self._replace(span, spelt)
        self._raw[key] = raw.lstrip(" \t")
        self._decoded.pop(key, None)

    def set(self, key: str, value: str) -> None:
        """Set a key to a one-line value, adding the key if need be. Comments stay."""
        raw = self.raw(key)
        if raw is None:
            self._add(key, f"{value}{self.line_end}")
        elif self.get(key) != value:
            code = _without_comments(raw).rstrip()
            start, rest = len(code) - len(code.lstrip()), raw[len(code) :]
            self.set_raw(key, f"{raw[:start]}{value}{' ' * rest.startswith('#')}{rest}")

    def append_entries(self, key: str, entries: list[str]) -> None:
        """Add items, such as `{ id: 0 }`, to a list."""
        if self.raw(key) is None:
            self._add(key, f"[]{self.line_end}")
        raw = self.raw(key) or ""
        code = _without_comments(raw).rstrip()
        if code.endswith("]") and code.lstrip().startswith("["):
            items = code[:-1].rstrip()
            if not items.endswith("["):
                added = f"{',' * (not items.endswith(','))} {', '.join(entries)}"
                self.set_raw(key, raw[: len(items)] + added + raw[len(items) :])
                return
            raw, code = raw[: len(items) - 1] + raw[len(items) : len(code) - 1].strip(" ") + raw[len(code) :], ""
        end = len(code) + len(raw[len(code) :].partition("\n")[0].removesuffix("\r"))
        dash = re.search(r"\n([ \t]*+-)( *)", code)
        start = f"{self.line_end}\n{dash[1] + (dash[2] or ' ') if dash else self.indent + '  - '}"
        self.set_raw(key, raw[:end] + "".join(start + entry for entry in entries) + raw[end:])

    def set_field(self, key: str, field: str, value: str) -> None:
        """Set a one-line value inside a mapping such as `frameInfo`."""
        raw = self.raw(key)
        if raw is None:
            self._add(key, f"{{ {field}: {value} }}{self.line_end}")
            return
        code = _without_comments(raw)
        if present := re.search(rf"\b{field}:\s*+([^\s,}}]*)", code):
            self.set_raw(key, raw[: present.start(1)] + value + raw[present.end() :])
        elif flow := re.match(r"\s*+\{", code):
            separator = "," if self.mapping(key) else ""
            self.set_raw(key, f"{raw[: flow.end()]} {field}: {value}{separator}{raw[flow.end() :]}")
        else:
            first_line, newline, rest = raw.partition("\n")
            sibling = re.search(r"\n([ \t]++)\w", code)
            line = f"{sibling[1] if sibling else self.indent + '  '}{field}: {value}{self.line_end}"
            self.set_raw(key, f"{first_line}\n{line}{newline}{rest}")

    def _value_start(self, key: str, text: str) -> int | None:
        position = text.find(key)
        while position >= 0:
            quote = text[position - 1] if text[position - 1] in "'\"" else ""
            end = position + len(key)
            is_key = text.endswith(f"\n{self.indent}{quote}", 0, position) and text.startswith(quote, end)
            if is_key and (colon := _COLON.match(text, end + len(quote))):
                return colon.end()
            # A key starts its line, so the rest of this one can be skipped.
            line_end = text.find("\n", end)
            position = text.find(key, line_end) if line_end >= 0 else -1
        return None

    def _span(self, key: str) -> slice | None:
        start = self._value_start(key, self._text)
        if start is None:
            return None
        end = _key_break(self.indent).search(self._text, start)
        return slice(start, end.start() if end else len(self._text))

    def _add(self, key: str, raw: str) -> None:
        body = body_key(self.indent).search(self._text)
        position = self._text.rfind("\n", 0, body.start()) if body else len(self._text.rstrip("\n"))
        self._replace(slice(position, position), f"\n{self.indent}{key + ':':<16} {raw}")
        self._raw.pop(key, None)
        if body is None:
            self._raw.clear()  # the key above has lost its blank lines

    def _replace(self, span: slice, text: str) -> None:
        self._text = "".join((self._text[: span.start], text, self._text[span.stop :]))
        self.changed = True


def without_strings_and_comments(raw: str) -> str:
    """Quotes stand in for the one and spaces for the other, so that positions stay."""
    return re.sub(f"{_STRING}|{_COMMENT}", lambda found: (" " if found["comment"] else "'") * len(found[0]), raw)


def _without_comments(raw: str) -> str:
    """Spaces stand in for them, so that positions stay."""
    if "#" not in raw:
        return raw
    return re.sub(f"{_STRING}|{_COMMENT}", lambda found: " " * len(found[0]) if found["comment"] else found[0], raw)


def _with_plain_fields(key: str, raw: str) -> str:
    """Spares every pattern that looks into a key the other spellings of `id: 0`."""
    if ":" not in raw:
        return raw
    # `registers:` is too long to search for quoted numbers, so its reader allows them.
    has_quoted_number = key != "registers" and re.search(r": +['\"]\d", raw)
    if not (has_quoted_number or "':" in raw or '"' in raw or " :" in raw):
        return raw
    number = r"""(?P<gap> *+)(?:(?P<mark>['"])(?P<number>\d++)(?P=mark))?"""

    def plain(found: re.Match[str]) -> str:
        if found["key"] is None:
            return found[0]
        is_joined = found["number"] or raw[found.end() : found.end() + 1].strip()
        return f"{found['key']}:{found['gap'] or ' ' * bool(is_joined)}{found['number'] or ''}"

    return re.sub(rf"""(?<![^\s{{,]){KEY}(?:(?=\s)|(?<=['"]:)){number}|{_STRING}|{_COMMENT}""", plain, raw)
