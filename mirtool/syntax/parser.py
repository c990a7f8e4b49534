"""Runs Lark on one line of a body."""

from __future__ import annotations

from bisect import bisect
from functools import cache
from typing import NamedTuple, cast

from lark import Token, UnexpectedCharacters, UnexpectedToken

from mirtool.errors import MirError
from mirtool.grammars import load_parser

from .statements import Statement, StatementBuilder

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
        self._builder = StatementBuilder()
        self._comments: list[Token] = []
        self._lark = load_parser(
            "mir.lark",
            lexer="basic",
            transformer=self._builder,
            lexer_callbacks={"COMMENT": self._comments.append, "OPERAND_COMMENT": self._comments.append},
        )

    def parse(self, text: str, line: int) -> ParsedLine:
        self._builder.reset()
        self._comments.clear()
        try:
            statements = cast("list[Statement]", self._lark.parse(text))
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
        beside_operands, others = [], []
        for comment in self._comments:
            preceding = bisect(ends, (comment.end_pos or 0,))
            if comment.type == "OPERAND_COMMENT" and preceding:
                beside_operands.append((ends[preceding - 1][1], str(comment)))
            else:
                others.append(comment.strip())
        statement.operand_comments, statement.comment = tuple(beside_operands), " ".join(others)


def _expected(terminals: set[str]) -> str:
    if {"INTEGER", "VIRTUAL"} <= terminals:
        return "; expected an operand"
    words = sorted({_DESCRIPTIONS[name] for name in terminals if name in _DESCRIPTIONS})
    return f"; expected {' or '.join(words)}" if words else ""


@cache
def line_parser() -> LineParser:
    return LineParser()
