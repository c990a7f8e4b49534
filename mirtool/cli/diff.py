"""`mirtool diff`."""

from __future__ import annotations

import sys

import click

from mirtool.compare.structure import UnreadableSideError, structural_diff
from mirtool.pipeline.selection import TargetFlags
from mirtool.syntax import Module

from . import options
from .highlighting import highlighted_diff
from .messages import FOUND_SOMETHING, SourceError, printable
from .streams import STANDARD_STREAM, Source, read_source, write_standard_output
from .terminal import is_colourful


@click.command(epilog="Example: mirtool diff before.mir after.mir")
@click.argument("old", type=options.INPUT_PATH, metavar="A")
@click.argument("new", type=options.INPUT_PATH, metavar="B")
@click.option("--exact", is_flag=True, help="Renamed virtual registers and blocks are differences too.")
@options.jobs_option
@options.target_options
def command(old: str, new: str, exact: bool, jobs: int | None, target: TargetFlags) -> None:
    """Compare two files by structure. Renumbering, comments and default values are no difference."""
    if old == new == STANDARD_STREAM:
        raise click.UsageError("only one of the two files can be standard input")
    sources = before, after = read_source(old), read_source(new)
    modules = _module(before), _module(after)
    try:
        diff = structural_diff(*modules, before.name, after.name, exact=exact, target=target, jobs=jobs)
    except UnreadableSideError as error:
        raise SourceError(sources[error.side].name, sources[error.side].text, error) from None
    if diff:
        write_standard_output(_for_output(diff))
        raise click.exceptions.Exit(FOUND_SOMETHING)


def _for_output(diff: str) -> str:
    if is_colourful(sys.stdout):
        return highlighted_diff(diff.expandtabs())
    return printable(diff.expandtabs()) if sys.stdout.isatty() else diff


def _module(source: Source) -> Module:
    """git gives an empty file, or /dev/null, for the missing side of an added or deleted file."""
    return source.module() if source.text else Module()
