"""Cuts a file into its YAML documents. A function stays text until somebody asks for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Header
from mirtool.ir.header import KEY, body_key
from mirtool.llvm_ir import EmbeddedModule

MAX_LINE_LENGTH = 1_000_000  # in a function; the embedded module is only searched, so its lines may be longer
MAX_MARKERS = 500_000

_MARKER = re.compile(r"\n(?:---|\.\.\.)(?![^ \t\r\n])")
_CONTENT = re.compile(r"^(?P<indent>[ \t]*+)(?!#|%YAML|%TAG|\r?$)", re.M)
_KEY = re.compile(rf"{KEY}(?!\S)")
_TRITON_TRAILER = "========== SCHEDULING DAG"


class Sections(NamedTuple):
    header: Header
    body: str
    body_line: int


@dataclass(frozen=True, slots=True)
class Document:
    """One function's text, between its `---` and `...` lines."""

    name: str
    text: str
    line: int
    indent: str

    def sections(self) -> Sections:
        """Take the body's block scalar out of the text; the rest is the header."""
        text = self.text
        if "\r" in text and (lone := re.search(r"\r[ \t]*+[^\r\n]", text)):  # LLVM starts a new line there
            raise self._error("a line ends in CR alone; convert it with `tr '\\r' '\\n'`", lone.start())
        line_end = "\r" if text.endswith("\r", 0, text.find("\n")) else ""
        key = body_key(self.indent).search("\n" + text)
        start = end = min(key.end(), len(text)) if key else len(text)
        if key and key["value"].startswith("|"):
            end = self._body_end(start)
        elif key and not re.fullmatch(r"(''|\"\")?\s*(#.*)?", key["value"]):
            raise self._error("the body must be a block: write `body: |` and indent its lines", key.start())
        if key and end < len(text):
            self._check_after_body(start, end)
        body = text[start:end]
        header = Header(text[:start] + text[end:], self.line, self.indent, line_end, body)
        return Sections(header, body, self.line + text.count("\n", 0, start))

    def _body_end(self, start: int) -> int:
        first = re.compile(r"\n( *+)[^\r\n]").search(self.text, start - 1)
        if first is None or len(first[1]) <= len(self.indent):
            return first.start() + 1 if first else len(self.text)
        shallower = re.compile(rf"\n {{0,{len(first[1]) - 1}}}+[^ \r\n]").search(self.text, start)
        return shallower.start() + 1 if shallower else len(self.text)

    def _check_after_body(self, start: int, end: int) -> None:
        """Code that was taken for a part of the header would be left out of every pass."""
        after = _CONTENT.search(self.text, end)
        if after and not (after["indent"] == self.indent and _KEY.match(self.text, after.end())):
            ending = self.text[end : after.end() + 1].lstrip(" \r\n")
            if ending.startswith("\t"):
                raise self._error("the body must be indented with spaces, not tabs", self.text.index("\t", end))
            if ending.startswith("#"):
                raise self._error("a `#` comment ends the body: use `;`, and indent it", self.text.index("#", end))
            if start == end:
                raise self._error("the body must be a block: write `body: |` and indent its lines", after.end())
            raise self._error("this line is indented less than the body's first line", after.end())
        if second := body_key(self.indent).search(self.text, end):
            raise self._error("the key 'body' is given twice; is a `---` line missing?", second.start())

    def _error(self, message: str, position: int) -> MirError:
        line = self.line + self.text.count("\n", 0, position)
        return MirError(message, line, position - self.text.rfind("\n", 0, position))


@dataclass
class Module:
    """`pieces` is the whole file in order: the functions, and the text between them."""

    pieces: list[str | Document] = field(default_factory=list)
    embedded: EmbeddedModule = field(default_factory=EmbeddedModule)
    dag_pieces: int = 0  # how many of the last pieces are the scheduling DAG of a Triton dump, with its `---`

    def without_dag(self) -> list[str | Document]:
        """`pieces` with those of the DAG emptied. It describes the code as it was dumped, and LLVM aborts on it."""
        return [*self.pieces[: len(self.pieces) - self.dag_pieces], *[""] * self.dag_pieces]

    @property
    def documents(self) -> list[Document]:
        return [piece for piece in self.pieces if isinstance(piece, Document)]

    @property
    def text(self) -> str:
        return "".join(piece if isinstance(piece, str) else piece.text for piece in self.pieces)


def read_module(text: str) -> Module:
    if "\0" in text:
        from .other_formats import binary_file

        raise binary_file(text)
    position = 1 if text.startswith("\ufeff") else 0
    module = Module([text[:position]])
    line, opens_ir = 1, False
    for count, (start, end) in enumerate(_marker_lines(text, position)):
        content, marker = text[position:start], text[start:end]
        if content.lstrip().startswith(_TRITON_TRAILER):
            module.dag_pieces = 2 if str(module.pieces[-1]).startswith("---") else 1
            module.pieces.append(text[position:])
            break
        if opens_ir:
            module.embedded = EmbeddedModule(content, line)
        module.pieces.append(content if opens_ir else _document(content, line, text))
        if marker:
            line += content.count("\n")
            if count == MAX_MARKERS:
                raise MirError(f"this file has more than the limit of {MAX_MARKERS:,} `---` and `...` lines", line)
            opens_ir = _opens_ir(marker, line, text)
            module.pieces.append(marker)
            position, line = end, line + 1
        elif not count and not module.documents and "#" not in content:  # like llc, take a file of comments
            raise _not_mir(text, 1)
    _check_names(module)
    return module


def _marker_lines(text: str, start: int) -> Iterator[tuple[int, int]]:
    """The span of each `---` and `...` line, and then an empty one at the end of the text."""
    if _MARKER.match("\n" + text[start : start + 4]):
        yield start, text.find("\n") + 1 or len(text)
    for marker in _MARKER.finditer(text):
        yield marker.start() + 1, text.find("\n", marker.end()) + 1 or len(text)
    yield len(text), len(text)


def _opens_ir(marker: str, line: int, whole_text: str) -> bool:
    rest = marker[3:].strip()
    if "\r" in rest or (rest and rest[0] not in "|#" and "body" not in whole_text):
        raise _not_mir(whole_text, line)
    if rest and rest[0] not in "|#":
        raise MirError("a function's keys must start on the line after `---`", line, 5)
    return rest.startswith("|")


def _document(content: str, line: int, whole_text: str) -> str | Document:
    first = _CONTENT.search(content)
    if first is None:
        return content
    if _KEY.match(content, first.end()):
        _check_line_lengths(content, line)
        # The name comes first in nearly every file, so the search for it ends at once.
        header = Header(content, line, first["indent"])
        name = header.get("name")
        # So does the one for `alignment`, which llc writes next.
        if isinstance(name, str) and (header.has("alignment") or header.has("body") or not _is_other_yaml(header)):
            return Document(name, content, line, first["indent"])
    raise _not_mir(whole_text, line + content.count("\n", 0, first.end()))


def _check_line_lengths(content: str, line: int) -> None:
    """Leaps to the last line break in reach, so most lines are never looked at."""
    start = 0
    while len(content) - start > MAX_LINE_LENGTH:
        line_break = content.rfind("\n", start, start + MAX_LINE_LENGTH + 1)
        if line_break < 0:
            message = f"this line is longer than the limit of {MAX_LINE_LENGTH:,} characters"
            raise MirError(message, line + content.count("\n", 0, start))
        start = line_break + 1


def _is_other_yaml(header: Header) -> bool:
    from .other_formats import is_other_yaml

    return is_other_yaml(header.keys())


def _not_mir(text: str, line: int) -> MirError:
    from .other_formats import not_mir

    return not_mir(text, line)


def _check_names(module: Module) -> None:
    seen = set()
    for document in module.documents:
        if document.name in seen:
            raise MirError(f"function '{document.name}' is defined twice", document.sections().header.line_of("name"))
        seen.add(document.name)
