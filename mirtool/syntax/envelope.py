"""Cuts a file into its YAML documents. A function stays text until somebody asks for it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Header
from mirtool.ir.header import body_key

from .embedded import EmbeddedModule

_MARKER = re.compile(r"\n(?:---|\.\.\.)(?![^ \t\r\n])(?P<rest>[^\n]*)")
_CONTENT = re.compile(r"^(?P<indent>[ \t]*+)(?!#|%YAML|%TAG|\r?$)", re.M)
_KEY = re.compile(r"\w+[ \t]*:(?:\s|$)")
_BODY_START = re.compile(r"^( *)[^ \r\n]", re.M)
_TRITON_TRAILER = "========== SCHEDULING DAG"
_HOW_TO_GET_MIR = "get MIR with `llc -stop-before=PASS input.ll -o input.mir`"
_OTHER_FORMATS = {
    "a -print-after-all dump": r"^# \*\*\* IR Dump|^# Machine code for function",
    "LLVM IR": r"^(?:define |declare |target triple|source_filename|; ModuleID)",
    "assembly": r"^\s*\.(?:text|file|globl|section|amdgcn_target)\b",
}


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
        line_end = "\r" if text[: text.find("\n")].endswith("\r") else ""
        key = body_key(self.indent).search("\n" + text)
        start = end = min(key.end(), len(text)) if key else len(text)
        body_line = self.line + text.count("\n", 0, start)
        if key and key["value"].startswith("|"):
            end = self._body_end(start)
        elif key and not re.fullmatch(r"(''|\"\")?\s*(#.*)?", key["value"]):
            raise MirError("the body must be a block: write `body: |` and indent its lines", body_line - 1)
        header = Header(text[:start] + text[end:], self.line, self.indent, line_end, text.count("\n", start, end))
        return Sections(header, text[start:end], body_line)

    def _body_end(self, start: int) -> int:
        first = _BODY_START.search(self.text, start)
        if first is None or len(first[1]) <= len(self.indent):
            end = first.start() if first else len(self.text)
        else:
            shallower = re.compile(rf"\n {{0,{len(first[1]) - 1}}}+[^ \r\n]").search(self.text, start)
            end = shallower.start() + 1 if shallower else len(self.text)
        after = _CONTENT.search(self.text, end)
        if after and not (after["indent"] == self.indent and _KEY.match(self.text, after.end())):
            line = self.line + self.text.count("\n", 0, after.end())
            raise MirError("this line is indented less than the body's first line", line, len(after["indent"]) + 1)
        return end


@dataclass
class Module:
    """`pieces` is the whole file in order: the functions, and the text between them."""

    pieces: list[str | Document] = field(default_factory=list)
    embedded: EmbeddedModule = field(default_factory=EmbeddedModule)

    @property
    def documents(self) -> list[Document]:
        return [piece for piece in self.pieces if isinstance(piece, Document)]

    @property
    def text(self) -> str:
        return "".join(piece if isinstance(piece, str) else piece.text for piece in self.pieces)


def read_module(text: str) -> Module:
    if "\0" in text:
        raise MirError(f"this is a binary file, not MIR; {_HOW_TO_GET_MIR}", 1)
    module = Module()
    start = 1 if text.startswith("\ufeff") else 0
    module.pieces.append(text[:start])
    lined = "\n" + text[start:]  # every marker now follows a line break; a position in it is that of the next character
    position, line, opens_ir = 1, 1, False
    for marker in [*_MARKER.finditer(lined), None]:
        content = lined[position : marker.start() + 1 if marker else None]
        if content.lstrip().startswith(_TRITON_TRAILER):
            module.pieces.append(lined[position:])
            break
        if opens_ir:
            module.embedded = EmbeddedModule(content)
        module.pieces.append(content if opens_ir else _document(content, line, text))
        if marker is not None:
            line += content.count("\n")
            opens_ir = _opens_ir(marker, line)
            module.pieces.append(lined[marker.start() + 1 : marker.end() + 1])
            position, line = marker.end() + 1, line + 1
    _check_names(module, text)
    return module


def _opens_ir(marker: re.Match[str], line: int) -> bool:
    rest = marker["rest"].strip()
    if rest and rest[0] not in "|#":
        raise MirError("a function's keys must start on the line after `---`", line, 5)
    return rest.startswith("|")


def _document(content: str, line: int, whole_text: str) -> str | Document:
    first = _CONTENT.search(content)
    if first is None:
        return content
    if not _KEY.match(content, first.end()):
        raise _not_mir(whole_text, line + content.count("\n", 0, first.end()))
    # The name comes first in nearly every file, so the search for it ends at once.
    header = Header(content, line, first["indent"])
    name = header.get("name")
    if not isinstance(name, str):
        raise _not_mir(whole_text, line + content.count("\n", 0, first.end()))
    return Document(name, content, line, first["indent"])


def _not_mir(text: str, line: int) -> MirError:
    for description, pattern in _OTHER_FORMATS.items():
        if re.search(pattern, text[:100_000], re.M):
            return MirError(f"this is {description}, not MIR; {_HOW_TO_GET_MIR}", line)
    return MirError(f"this is not MIR: a function's `name:` and `body:` were expected; {_HOW_TO_GET_MIR}", line)


def _check_names(module: Module, text: str) -> None:
    seen = set()
    for document in module.documents:
        if document.name in seen:
            raise MirError(f"function '{document.name}' is defined twice", document.sections().header.line_of("name"))
        seen.add(document.name)
    if not seen and not _MARKER.search("\n" + text.lstrip("\ufeff")):
        raise _not_mir(text, 1)
