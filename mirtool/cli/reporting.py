"""`opt --report`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

import click

from mirtool.compare.report import html_report

from .rewriting import Rewritten
from .streams import STANDARD_STREAM, write_result


def report_writer(path: str, others: Iterable[str | None]) -> Callable[[Rewritten], None]:
    """`others` are the command's other files, which the page must not replace."""
    if path in ("", STANDARD_STREAM):
        raise click.UsageError("--report needs a file name; standard output is for the result")
    if os.path.realpath(path) in {os.path.realpath(other) for other in others if other}:
        raise click.UsageError("--report needs a file of its own, not an input or the output")
    if path.endswith(".mir"):  # `--report *.mir` would take the first input for the page
        raise click.UsageError("--report writes HTML, not MIR; give it a name such as report.html")
    return lambda rewritten: write_result(path, html_report([(source.name, run) for source, run in rewritten]))
