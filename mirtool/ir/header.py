"""A function's YAML keys, kept as text. A key is cut out and decoded only when it is asked for."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from mirtool.errors import MirError

_MAX_NESTING = 64


@lru_cache(maxsize=256)
def _key_pattern(indent: str, key: str) -> re.Pattern[str]:
    """A key's line, and the lines that belong to it: indented, list items, comments or blank."""
    own_lines = rf"(?:\n(?:{indent}[ \t\-\]}}][^\n]*|[ \t]*#[^\n]*|[ \t\r]*(?=\n)))*+"
    return re.compile(rf"\n{indent}{key}[ \t]*:[ \t]*(?P<value>[^\n]*{own_lines})")


@lru_cache(maxsize=16)
def body_key(indent: str) -> re.Pattern[str]:
    """The `body:` line, with the line break before it."""
    return re.compile(rf"\n{indent}body[ \t]*:[ \t]*(?P<value>[^\n]*)")


_WORD = re.compile(r"(\w[\w.$-]*)\s*")
# llc writes a call site's lists with dashes even between braces, which is no YAML.
_LIST_IN_BRACES = re.compile(r"(?P<key>,\s*(?:fwdArgRegs|calleeTypeIds):)(?P<items>(?:\s*\n\s*- (?:\{[^{}]*\}|\d+))+)")
_TRAILING_COMMENTS = re.compile(r"(?:\r?\n[ \t]*(?:#[^\r\n]*)?)*\r?\Z")


class Header:
    """Scalars decode to strings, as LLVM's reader sees them. Decoded values are shared: do not change them."""

    def __init__(self, text: str, line: int, indent: str = "", line_end: str = "", body_lines: int = 0) -> None:
        """`text` is the function's document, which starts at `line`, without the `body_lines` after `body: |`."""
        self._body_lines = body_lines
        self._text = "\n" + text  # so that the first key is found like any other
        self._original = self._text
        self.line = line
        self.indent = indent
        self.line_end = line_end
        self.changed = False

    @property
    def text(self) -> str:
        return self._text[1:]

    def keys(self) -> list[str]:
        return re.findall(rf"\n{self.indent}(\w+)[ \t]*:", self._text)

    def line_of(self, key: str) -> int:
        """The key's line in the file; the function's first line if it has no such key."""
        found = _key_pattern(self.indent, key).search(self._original)
        if found is None:
            return self.line
        follows_body = body_key(self.indent).search(self._original, 0, found.start())
        return self.line + self._original.count("\n", 0, found.start()) + (self._body_lines if follows_body else 0)

    def raw(self, key: str) -> str | None:
        """The text after `key:`, up to the next key."""
        found = _key_pattern(self.indent, key).search(self._text)
        return found["value"] if found else None

    def get(self, key: str, default: Any = None) -> Any:
        raw = self.raw(key)
        if raw is None:
            return default
        if word := _WORD.fullmatch(raw):
            return word[1]
        if key == "callSites":
            raw = _LIST_IN_BRACES.sub(_as_flow_list, raw)
        try:
            return decode_yaml(f"{self.indent}key: {raw}")["key"] or default
        except MirError as error:
            raise MirError(error.message, self.line_of(key) + error.line - 1, error.column) from None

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
        """Replace the text after `key:`, which must exist."""
        found = _key_pattern(self.indent, key).search(self._text)
        assert found is not None
        self._replace(found.start("value"), found.end(), raw)

    def set(self, key: str, value: str) -> None:
        """Set a key to a one-line value, adding the key if need be. Comments stay."""
        raw = self.raw(key)
        if raw is None:
            self._add(key, f"{value}{self.line_end}")
        elif self.get(key) != value:
            self.set_raw(key, re.sub(r"[^\s#]*", value, raw, count=1))

    def append_entries(self, key: str, entries: list[str]) -> None:
        """Add items, such as `{ id: 0 }`, to a list."""
        if self.raw(key) is None:
            self._add(key, f"[]{self.line_end}")
        raw = self.raw(key) or ""
        last_line = raw.rfind("\n", 0, len(raw.rstrip()))
        ending = _TRAILING_COMMENTS.search(raw, 0 if "#" in raw else max(last_line, 0))
        assert ending is not None
        items, rest = raw[: ending.start()], raw[ending.start() :]
        if items.startswith("[") and not re.match(r"\[\s*\]", items):
            head, _, tail = items.rpartition("]")
            self.set_raw(key, f"{head.rstrip().rstrip(',')}, {', '.join(entries)} ]{tail}{rest}")
            return
        dash = re.search(r"\n([ \t]*- +)", items)
        start = f"{self.line_end}\n{dash[1] if dash else self.indent + '  - '}"
        self.set_raw(key, re.sub(r"\A\[\s*\]", "", items) + "".join(start + entry for entry in entries) + rest)

    def set_field(self, key: str, field: str, value: str) -> None:
        """Set a one-line value inside a mapping such as `frameInfo`."""
        raw = self.raw(key)
        present = re.compile(rf"^([^#\n]*?\b{field}:[ \t]*)[^\s,}}]*", re.M)
        if raw is None:
            self._add(key, f"{{ {field}: {value} }}{self.line_end}")
        elif present.search(raw):
            self.set_raw(key, present.sub(lambda found: found[1] + value, raw, count=1))
        elif flow := re.match(r"\s*\{", raw):
            separator = "," if self.mapping(key) else ""
            self.set_raw(key, f"{flow[0]} {field}: {value}{separator}{raw[flow.end() :]}")
        else:
            first_line, newline, rest = raw.partition("\n")
            sibling = re.search(r"^([ \t]+)\w", rest, re.M)
            line = f"{sibling[1] if sibling else self.indent + '  '}{field}: {value}{self.line_end}"
            self.set_raw(key, f"{first_line}\n{line}{newline}{rest}")

    def _add(self, key: str, raw: str) -> None:
        body = body_key(self.indent).search(self._text)
        position = body.start() if body else len(self._text.rstrip("\n"))
        self._replace(position, position, f"\n{self.indent}{key + ':':<16} {raw}")

    def _replace(self, start: int, end: int, text: str) -> None:
        if self._text[start:end] != text:
            self._text = self._text[:start] + text + self._text[end:]
            self.changed = True


def _as_flow_list(found: re.Match[str]) -> str:
    items = re.sub(r"(\n\s*)- ", r",\1  ", found["items"]).replace(",", "", 1)
    return f"{found['key']} [{items} ]"


@lru_cache(maxsize=256)
def decode_yaml(text: str) -> Any:
    """Decode a piece of a header. An error's line counts from the start of the piece."""
    import yaml

    depth = 0
    for bracket in re.findall(r"[\[\]{}]", text):
        depth += 1 if bracket in "[{" else -1
        if depth > _MAX_NESTING:
            raise MirError(f"brackets are nested more than {_MAX_NESTING} deep", 1)
    try:
        # A stray byte in a comment must not stop the reader.
        return yaml.load(text.encode(errors="replace"), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise MirError(
            f"bad YAML: {error.problem}", mark.line + 1 if mark else 1, mark.column + 1 if mark else 1
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise MirError(f"bad YAML: {str(error).splitlines()[0]}", 1) from None
