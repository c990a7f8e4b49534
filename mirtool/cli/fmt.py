"""`mirtool fmt`."""

from __future__ import annotations

import click

from mirtool.pipeline.runner import Pipeline
from mirtool.targets.selection import TargetFlags

from . import options
from .rewriting import rewrite_files, write_rewritten
from .streams import STANDARD_STREAM


@click.command(epilog="Example: mirtool fmt test.mir --in-place")
@options.files_argument
@options.output_option
@options.in_place_option
@options.jobs_option
@options.target_options
def command(files: tuple[str, ...], output: str | None, in_place: bool, jobs: int | None, target: TargetFlags) -> None:
    """Print every instruction afresh, in LLVM's spelling. Comments stay."""
    files = files or (STANDARD_STREAM,)
    options.check_destination(files, output, in_place)
    for source, run in rewrite_files(files, Pipeline(afresh=True), None, (), jobs):
        write_rewritten(source, "".join(run.pieces()), output, in_place)
