"""`mirtool analyze`."""

from __future__ import annotations

import json
import sys
from functools import partial

import click

from mirtool.ir import Function
from mirtool.pipeline.selection import TargetFlags

from . import options
from .analyses import ANALYSES, Analysis, Record, load
from .analyses.table import table_lines
from .flow import inspect_functions
from .streams import STANDARD_STREAM, write_standard_output
from .terminal import show_table

_LIST = "\n".join(f"{name:12}{summary}" for name, summary in ANALYSES.items())


@click.command(
    "analyze",
    help=f"Print facts about each function, as a table or as JSON.\n\n\b\n{_LIST}",
    epilog="Example: mirtool analyze pressure kernel.mir --function 'saxpy*'",
)
@click.argument("analysis", type=click.Choice(list(ANALYSES)))
@click.argument("file", type=options.INPUT_PATH, default=STANDARD_STREAM)
@options.function_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@options.jobs_option
@options.target_options
def command(
    analysis: str, file: str, patterns: tuple[str, ...], as_json: bool, jobs: int | None, target: TargetFlags
) -> None:
    chosen = load(analysis)
    records = inspect_functions(partial(_measure, analysis), file, target, patterns, jobs, chosen.WITHOUT_TABLES)
    if as_json:
        write_standard_output(json.dumps({"functions": records}) + "\n")
    else:
        _show(chosen, records)


def _measure(analysis: str, function: Function) -> Record:
    return {"name": function.name, **load(analysis).measure(function)}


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
