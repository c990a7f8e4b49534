"""Runs Lark on one line of a body."""

from __future__ import annotations

import os
import sys
from bisect import bisect
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from mirtool.errors import MirError

from .statements import Statement, StatementBuilder

if TYPE_CHECKING:
    from lark import Token

MAX_LINE_LENGTH = 1_000_000
MAX_NESTING = 64

_DESCRIPTIONS = {
    "NAME": "a name",
    "INTEGER": "an integer",
    "VIRTUAL": "a register",
    "PHYSICAL": "a register",
    "BLOCK": "a block",
    "GLOBAL": "a global",
    "METADATA": "metadata",
    "STRING": "a string",
    "FLOAT": "a floating-point number",
    "DIRECTION": "'load' or 'store'",
    "COMMA": "','",
    "COLON": "':'",
    "EQUAL": "'='",
    "LPAR": "'('",
    "RPAR": "')'",
    "MORETHAN": "'>'",
    "$END": "the end of the line",
}


class ParsedLine(NamedTuple):
    statements: list[Statement]
    origins: dict[int, object]  # what was made from the token that ends at each offset


class LineParser:
    def __init__(self) -> None:
        from lark import Lark

        self._builder = StatementBuilder()
        self._comments: list[Token] = []
        self._lark = Lark.open_from_package(
            "mirtool_grammar",
            "mir.lark",
            parser="lalr",
            lexer="basic",
            transformer=self._builder,
            lexer_callbacks={"COMMENT": self._comments.append, "OPERAND_COMMENT": self._comments.append},
            cache=_table_cache(),
        )

    def parse(self, text: str, line: int) -> ParsedLine:
        from lark import UnexpectedCharacters, UnexpectedToken

        if len(text) > MAX_LINE_LENGTH:
            raise MirError(f"this line is longer than the limit of {MAX_LINE_LENGTH:,} characters", line)
        if text.count("!DI") > MAX_NESTING:
            raise MirError(f"this line has more than {MAX_NESTING} inline metadata nodes", line)
        self._builder.origins = {}
        self._comments.clear()
        try:
            statements: list[Statement] = self._lark.parse(text)  # type: ignore[assignment]
        except MirError as error:
            raise MirError(error.message, line, error.column) from None
        except UnexpectedCharacters as error:
            problem = "unclosed quote" if error.char in '"`' else f"unexpected character {error.char!r}"
            raise MirError(problem, line, error.column) from None
        except UnexpectedToken as error:
            at_end = error.token.type == "$END"
            found = "end of line" if at_end else f"'{error.token}'"
            column = (error.token.end_column or 1) if at_end else error.column
            raise MirError(f"unexpected {found}{_expected(error.expected)}", line, column) from None
        if statements and self._comments:
            self._attach_comments(statements[-1])
        return ParsedLine(statements, self._builder.origins)

    def _attach_comments(self, statement: Statement) -> None:
        operands = statement.items[: statement.operand_count]
        positions = {id(operand): position for position, operand in enumerate(operands)}
        ends = sorted(
            (end, positions[id(made)]) for end, made in self._builder.origins.items() if id(made) in positions
        )
        for comment in self._comments:
            preceding = bisect(ends, (comment.end_pos or 0,))
            if comment.type == "OPERAND_COMMENT" and preceding:
                statement.operand_comments += ((ends[preceding - 1][1], str(comment)),)
            else:
                statement.comment = f"{statement.comment} {comment}".strip()


def _expected(terminals: set[str]) -> str:
    if {"INTEGER", "VIRTUAL"} <= terminals:
        return "; expected an operand"
    words = sorted({_DESCRIPTIONS[name] for name in terminals if name in _DESCRIPTIONS})
    return f"; expected {' or '.join(words)}" if words else ""


def _table_cache() -> str:
    """Where Lark keeps its parse table. It is a pickle, so it stays out of the shared temporary folder."""
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mirtool")
    with suppress(OSError):  # Lark does without a cache that it cannot write
        os.makedirs(folder, exist_ok=True)
    return os.path.join(folder, f"grammar-{sys.implementation.cache_tag}.lalr")


@cache
def line_parser() -> LineParser:
    return LineParser()
