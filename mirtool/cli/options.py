"""Options that several commands share, and what the shell offers as their values."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import click

from mirtool.machine import select_machine
from mirtool.machine.triples import ARCH_OF_TRIPLE
from mirtool.targets.selection import TargetFlags

from .streams import STANDARD_STREAM

Callback = Callable[..., None]

INPUT_PATH = click.Path(allow_dash=True, readable=False)  # reading it reports the errors


def _complete_passes(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Completes the last name of a list."""
    from mirtool.pipeline.registry import pass_names

    earlier, comma, last = typed.rpartition(",")
    return [earlier + comma + name for name in pass_names() if name.startswith(last)]


def _complete_cpus(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """The CPUs of `--mtriple`, or of every back end without it."""
    triple = ctx.params.get("mtriple")
    triples = [triple] if triple else {arch: name for name, arch in ARCH_OF_TRIPLE.items()}.values()
    return sorted({cpu for each in triples for cpu in select_machine(each).known_cpus if cpu.startswith(typed)})


files_argument = click.argument("files", nargs=-1, type=INPUT_PATH, metavar="[FILE]...")
passes_option = click.option(
    "--passes",
    "-passes",
    default="",
    metavar="A,B<OPTION>",
    shell_complete=_complete_passes,
    help="The passes to run, in order.",
)
function_option = click.option(
    "--function", "patterns", multiple=True, metavar="GLOB", help="Only the functions whose names match."
)
output_option = click.option("-o", "--output", type=INPUT_PATH, metavar="OUT", help="Write the result to this file.")
in_place_option = click.option("-i", "--in-place", is_flag=True, help="Replace each input file with its result.")
load_option = click.option(
    "--load", multiple=True, type=click.Path(readable=False), metavar="FILE.py", help="Add the passes in a Python file."
)
strict_option = click.option(
    "--strict/--no-strict", default=True, help="Whether a function that is left unchecked fails. By default it does."
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Worker processes. Default: every core, for large input.",
)


def target_options(callback: Callback) -> Callback:
    """Adds llc's target flags, and passes them on as one argument, `target`."""

    @click.option(
        "--mtriple", "-mtriple", default="", metavar="TRIPLE", help="Target triple, such as amdgcn-amd-amdhsa."
    )
    @click.option(
        "--mcpu", "-mcpu", default="", metavar="CPU", shell_complete=_complete_cpus, help="Target CPU, such as gfx90a."
    )
    @click.option("--mattr", "-mattr", multiple=True, metavar="+A,-B", help="Target features to add or remove.")
    @wraps(callback)
    def with_target(mtriple: str, mcpu: str, mattr: tuple[str, ...], **arguments: Any) -> None:
        callback(target=TargetFlags(mtriple, mcpu, ",".join(mattr)), **arguments)

    return with_target


def check_destination(files: Sequence[str], output: str | None, in_place: bool) -> None:
    if in_place and output is not None:
        raise click.UsageError("give either -o or --in-place, not both")
    if in_place and STANDARD_STREAM in files:
        raise click.UsageError("--in-place needs a file, not standard input")
    if output is not None and len(files) > 1:
        raise click.UsageError("-o takes one input file; use --in-place for several")


def check_page(path: str, others: Iterable[str | None]) -> None:
    """`others` are the command's other files, which the page must not replace."""
    if path in ("", STANDARD_STREAM):
        raise click.UsageError("--report needs a file name; standard output is for the result")
    if os.path.realpath(path) in {os.path.realpath(other) for other in others if other}:
        raise click.UsageError("--report needs a file of its own, not an input or the output")
    if path.endswith(".mir"):  # `--report *.mir` would take the first input for the page
        raise click.UsageError("--report writes HTML, not MIR; give it a name such as report.html")
