"""Errors, warnings and notes on standard error, and the exit codes."""

from __future__ import annotations

import sys
from functools import lru_cache

import click

from mirtool.errors import MirError

FOUND_SOMETHING = 1
BAD_INPUT = 2
LEFT_UNCHECKED = 3

_EXCERPT_WIDTH = 240
_COLOURS = {"error": "red", "warning": "magenta", "note": "cyan"}


class SourceError(Exception):
    """An error together with the file that it is about."""

    def __init__(self, name: str, text: str, error: MirError) -> None:
        super().__init__(name, error)
        self.name = name
        self.text = text
        self.error = error


def report(severity: str, message: str, place: str = "mirtool") -> None:
    from .terminal import is_colourful

    label = click.style(f"{severity}:", _COLOURS[severity], bold=True) if is_colourful(sys.stderr) else f"{severity}:"
    click.echo(f"{printable(place)}: {label} {printable(message)}", err=True)


def report_error(problem: SourceError | MirError) -> None:
    if isinstance(problem, MirError):
        report("error", problem.message)
        return
    error = problem.error
    if not error.line:
        report("error", error.message, problem.name)
        return
    report("error", error.message, f"{problem.name}:{error.line}:{error.column}")
    lines = _lines(problem.text)
    if error.line <= len(lines):
        start = max(0, error.column - _EXCERPT_WIDTH // 2) if len(lines[error.line - 1]) > _EXCERPT_WIDTH else 0
        excerpt = lines[error.line - 1].rstrip("\r").replace("\t", " ")[start : start + _EXCERPT_WIDTH]
        click.echo(f"{printable(excerpt)}\n{' ' * (error.column - 1 - start)}^", err=True)


@lru_cache(maxsize=1)
def _lines(text: str) -> list[str]:
    """A file may have thousands of errors, and is split once."""
    return text.split("\n")


def printable(text: str) -> str:
    """Keeps control characters in users' text away from the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
