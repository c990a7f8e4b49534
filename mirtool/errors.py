"""The one kind of error that users see."""

from collections.abc import Iterable


class MirError(Exception):
    """Unusable input or usage. `line` and `column` count from 1 in the file's own text; 0 is nowhere."""

    def __init__(self, message: str, line: int = 0, column: int = 1) -> None:
        super().__init__(message, line, column)
        self.message = message
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return f"{self.line}:{self.column}: {self.message}" if self.line else self.message


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word, or nothing when no known word is close."""
    import difflib

    close = difflib.get_close_matches(word, sorted(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
