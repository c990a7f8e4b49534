"""`mirtool analyze`.

A table for a pipe may fill megabytes, which rich takes seconds to lay out, so that is done here.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest

import click

from mirtool.ir import Function
from mirtool.targets.selection import TargetFlags

from . import options
from .analyses import ANALYSES, Analysis, Record, Row, load
from .flow import inspect_functions
from .messages import printable
from .streams import STANDARD_STREAM, write_standard_output
from .terminal import PIPE_WIDTH, show_table

_LIST = "\n".join(f"{name:12}{summary}" for name, summary in ANALYSES.items())

_LEAST_LAST_WIDTH = 60  # a long name must not squeeze the last column
_GAP = "  "


@click.command(
    "analyze",
    help=f"Print facts about each function, as a table or as JSON.\n\n\b\n{_LIST}",
    epilog="Example: mirtool analyze pressure kernel.mir --function 'saxpy*'",
)
@click.argument("analysis", type=click.Choice(list(ANALYSES)))
@click.argument("file", type=options.INPUT_PATH, default=STANDARD_STREAM)
@options.function_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option("--lds", type=click.IntRange(0), metavar="BYTES", help="For pressure: the LDS that the launch adds.")
@options.jobs_option
@options.target_options
def command(
    analysis: str,
    file: str,
    patterns: tuple[str, ...],
    as_json: bool,
    lds: int | None,
    jobs: int | None,
    target: TargetFlags,
) -> None:
    if lds is not None and analysis != "pressure":
        raise click.UsageError("--lds is only for 'analyze pressure'")
    chosen, settings = load(analysis), {"lds": lds} if lds else {}
    if analysis == "liveness":
        settings["abridged"] = not as_json
    revise = partial(chosen.revise, **settings) if hasattr(chosen, "revise") else None
    records = inspect_functions(
        partial(_measure, analysis, settings), file, target, patterns, jobs, chosen.WITHOUT_TABLES, revise
    )
    if as_json:
        write_standard_output(json.dumps({"functions": records}) + "\n")
    else:
        _show(chosen, records)


def _measure(analysis: str, settings: dict[str, int], function: Function) -> Record:
    return {"name": function.name, **load(analysis).measure(function, **settings)}


def _show(analysis: Analysis, records: list[Record]) -> None:
    rows = [
        ("" if position else record["name"], *row)
        for record in records
        for position, row in enumerate(list(analysis.rows(record)) or [()])
    ]
    columns = ["function", *analysis.COLUMNS]
    if sys.stdout.isatty():
        show_table(sys.stdout, columns, rows)
    else:
        write_standard_output("".join(table_lines(columns, rows)))


def table_lines(columns: Sequence[str], rows: Sequence[Row]) -> Iterator[str]:
    """A column whose name starts with `>` is aligned to the right. Only the last column wraps."""
    names = [column.lstrip(">") for column in columns]
    cells = [names, *([printable(str(cell).replace("\n", " ")) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    indent = sum(widths[:-1]) + len(_GAP) * len(widths[:-1])
    room = max(PIPE_WIDTH - indent, _LEAST_LAST_WIDTH)
    widths[-1] = min(widths[-1], room)
    pieces = re.compile(rf"(.{{1,{room}}}(?= |$)|.{{{room}}}) *")
    aligners = [str.rjust if column.startswith(">") else str.ljust for column in columns]
    for row in cells:
        *leading, last = *row, *[""] * (len(columns) - len(row))
        for piece in pieces.findall(last) or [""]:
            aligned = zip(aligners, [*leading, piece], widths, strict=True)
            yield _GAP.join(align(cell, width) for align, cell, width in aligned).rstrip() + "\n"
            leading = [""] * len(leading)
