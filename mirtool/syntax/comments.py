"""Removes the comments of a file's three languages: YAML, LLVM IR and function bodies."""

from __future__ import annotations

import re

from mirtool.llvm_ir.spelling import without_comments

from .envelope import Document, read_module

# What follows a block's number if LLVM wrote its name bare, with punctuation that means something elsewhere.
ODD_BLOCK_NAME = r"\.(?!.{1000}|[\w.$-]*+:(?:[ \t]*+bb\.|[^;\n]*;)|[^;\n]*:[ \t]*+;).*:(?=[ \t\r]*+(?:\n|\Z))"

# Each pattern matches a quoted string, to keep it, or a comment. A comment that stands alone takes its line along.
_IN_YAML = re.compile(
    r"""(?P<kept>(?:[:-]\s|[\[{,])\s*+(?:'(?:[^']|'')*+'|"(?:[^"\\]|\\[\s\S])*+"))"""
    r"|^[ \t]*+#.*\n?|(?<![ \t])[ \t]++#[^\r\n]*",
    re.M,
)
_IN_BODY = re.compile(
    rf'(?P<kept>^[ \t]*+bb\.\d++{ODD_BLOCK_NAME}|"[^"\n]*+"|`[^`\n]*+`|/\*.*?(?:\*/|$))'
    r"|^[ \t]*+;.*\n?|(?<![ \t])[ \t]*+;[^\r\n]*",
    re.M,
)
_OPENS_IR = re.compile(r"(?:---|\.\.\.)[ \t]+\|")


def strip_comments(text: str) -> list[str]:
    """The file without `#` and `;` comments, in the pieces of its module. An operand's `/* note */` stays."""
    pieces = []
    is_ir = False
    for piece in read_module(text).pieces:
        if isinstance(piece, Document):
            before, body, after = around_body(piece)
            pieces.append(_without(_IN_YAML, before) + _body_without_comments(body) + _without(_IN_YAML, after))
        else:
            pieces.append(without_comments(piece) if is_ir else _without(_IN_YAML, piece))
        is_ir = isinstance(piece, str) and bool(_OPENS_IR.match(piece))
    return pieces


def around_body(document: Document) -> tuple[str, str, str]:
    """A function's text before its body, the body, and the text after it."""
    _, body, line = document.sections()
    if not body:
        return document.text, "", ""
    rest = document.text.split("\n", line - document.line)[-1]
    return document.text[: -len(rest)], body, rest[len(body) :]


def _body_without_comments(body: str) -> str:
    """A block ends at a line that is indented less than its first, which may have been a comment."""
    code = _without(_IN_BODY, body)
    if body.lstrip().startswith(";") and (lines := list(re.finditer(r"(?m)^( *+)[^\r\n]", code))):
        least = min(len(line[1]) for line in lines)
        return code[: lines[0].start() + least] + code[lines[0].end(1) :]
    return code


def _without(comments: re.Pattern[str], text: str) -> str:
    return comments.sub(r"\g<kept>", text) if "#" in text or ";" in text else text
