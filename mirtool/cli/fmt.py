"""`mirtool fmt`."""

from __future__ import annotations

from itertools import zip_longest

import click

from mirtool.pipeline.runner import Formatting, Pipeline
from mirtool.targets.selection import TargetFlags

from . import options
from .flow import Destination, Rewritten, rewrite_files
from .messages import FOUND_SOMETHING, printable
from .streams import STANDARD_STREAM, write_standard_output


@click.command(epilog="Example: mirtool fmt test.mir --simplify --renumber --in-place")
@options.files_argument
@options.output_option
@options.in_place_option
@click.option("--check", is_flag=True, help="Write nothing; list the files that would change, and exit 1 if any.")
@click.option("--simplify", is_flag=True, help="Drop whatever has its default value or LLVM would infer.")
@click.option("--renumber", is_flag=True, help="Number virtual registers and blocks from 0, in order.")
@options.jobs_option
@options.target_options
def command(
    files: tuple[str, ...],
    output: str | None,
    in_place: bool,
    check: bool,
    simplify: bool,
    renumber: bool,
    jobs: int | None,
    target: TargetFlags,
) -> None:
    """Reformat MIR in LLVM's spelling. Wrong liveness flags are repaired, and comments stay."""
    files = files or (STANDARD_STREAM,)
    if check and (in_place or output is not None):
        raise click.UsageError("--check writes nothing, so it takes neither -o nor --in-place")
    options.check_destination(files, output, in_place)
    pipeline = Pipeline(formatting=Formatting(simplify, renumber))
    destination = None if check else Destination(output, in_place)
    rewritten = rewrite_files(files, pipeline, destination, target, (), jobs)
    if check:
        _check(rewritten)


def _check(rewritten: Rewritten) -> None:
    findings = []
    for source, run in rewritten:
        text = "".join(run.pieces())
        if text != source.text:
            pairs = zip_longest(source.text.split("\n"), text.split("\n"))
            line = next(number for number, (old, new) in enumerate(pairs, 1) if old != new)
            findings.append(f"{printable(source.name)}:{line}: would be reformatted\n")
    if findings:
        write_standard_output("".join(findings))
        raise click.exceptions.Exit(FOUND_SOMETHING)
