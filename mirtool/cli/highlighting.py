"""Colours a diff for a terminal, with the changed operands of a changed line in reverse video."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

import click

from mirtool.compare.alignment import align, align_equal

from .messages import printable

_WORD = re.compile(r"[^\s,:()]+|.")
_OPCODE = re.compile(r"(?:.*? = )?\s*(?:[a-z-]+ )*(\S*)")
_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


def highlighted_diff(diff: str) -> str:
    lines = printable(diff).split("\n")[:-1]
    styled = [click.style(line, bold=True) for line in lines[:2]]
    for is_change, run in groupby(lines[2:], lambda line: line[:1] in "-+"):
        if is_change:
            styled += _change(list(run))
        else:
            styled += [click.style(line, _COLOURS["@"]) if line[0] == "@" else line for line in run]
    return "".join(f"{line}\n" for line in styled)


def _change(lines: list[str]) -> Iterator[str]:
    removed, added = ([_WORD.findall(line, 1) for line in lines if line[0] == mark] for mark in "-+")
    if len(removed) == len(added):
        partners = [(position, position) for position in range(len(added))]
    else:
        opcodes = [_OPCODE.findall(line[1:])[0] for line in lines]
        partners = align([], (opcodes[: len(removed)], opcodes[len(removed) :]))
    kept: dict[tuple[str, int], set[int]] = {}  # the words that a line shares with its partner
    for old, new in partners:
        pairs = align_equal(removed[old], added[new])
        kept["-", old], kept["+", new] = {left for left, _ in pairs}, {right for _, right in pairs}
    for mark, side in ("-", removed), ("+", added):
        for position, words in enumerate(side):
            yield _styled(mark, words, kept.get((mark, position)))


def _styled(mark: str, words: list[str], kept: set[int] | None) -> str:
    marked = [(mark, False), *((word, kept is not None and at not in kept) for at, word in enumerate(words))]
    return "".join(
        click.style("".join(word for word, _ in run), _COLOURS[mark], reverse=is_changed or None)
        for is_changed, run in groupby(marked, lambda item: item[1])
    )
