"""`mirtool diff`. On a terminal, the changed operands of a changed line are in reverse video."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from itertools import groupby

import click

from mirtool.compare.alignment import align, align_equal
from mirtool.compare.structure.modules import UnreadableSideError, structural_diff
from mirtool.pipeline.files import require_matches
from mirtool.syntax import Module
from mirtool.targets.selection import TargetFlags

from . import options
from .messages import FOUND_SOMETHING, SourceError, printable, report
from .streams import STANDARD_STREAM, Source, read_source, write_standard_output
from .terminal import is_colourful

_WORD = re.compile(r"[^\s,:()]+|.")
_OPCODE = re.compile(r"(?:.*? = )?\s*(?:[a-z-]+ )*(\S*)")
_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


@click.command(epilog="Example: mirtool diff before.mir after.mir")
@click.argument("old", type=options.INPUT_PATH, metavar="A")
@click.argument("new", type=options.INPUT_PATH, metavar="B")
@click.option("--exact", is_flag=True, help="Renamed virtual registers and blocks are differences too.")
@options.function_option
@click.option("--code-only", is_flag=True, help="Leave out the IR, debug information and header keys.")
@options.jobs_option
@options.target_options
def command(
    old: str, new: str, exact: bool, patterns: tuple[str, ...], code_only: bool, jobs: int | None, target: TargetFlags
) -> None:
    """Compare two files by structure. Renumbering, comments and default values are no difference."""
    if old == new == STANDARD_STREAM:
        raise click.UsageError("only one of the two files can be standard input")
    sources = before, after = read_source(old), read_source(new)
    modules = _module(before), _module(after)
    require_matches(modules, patterns)
    notes: list[str] = []
    try:
        diff = structural_diff(
            *modules,
            before.name,
            after.name,
            exact=exact,
            code_only=code_only,
            patterns=patterns,
            target=target,
            jobs=jobs,
            note=notes.append,
        )
    except UnreadableSideError as error:
        raise SourceError(sources[error.side].name, sources[error.side].text, error) from None
    if diff:
        write_standard_output(_for_output(diff))
        for note in notes:
            report("note", note)
        raise click.exceptions.Exit(FOUND_SOMETHING)


def _for_output(diff: str) -> str:
    if is_colourful(sys.stdout):
        return highlighted_diff(diff.expandtabs())
    return printable(diff.expandtabs()) if sys.stdout.isatty() else diff


def _module(source: Source) -> Module:
    """git gives an empty file, or /dev/null, for the missing side of an added or deleted file."""
    return source.module() if source.text else Module()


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
