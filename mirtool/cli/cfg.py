"""`mirtool cfg`."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import PurePath

import click

from mirtool.errors import MirError
from mirtool.pipeline.selection import TargetFlags

from . import dot, options
from .inspecting import inspect_functions
from .streams import STANDARD_STREAM, write_result

_OTHER_PICTURES = (".png", ".pdf", ".jpg", ".jpeg", ".gif")  # DOT under such a name would be a broken file
_WITHOUT_TABLES = "a block without `successors:` is taken to fall through"


@click.command("cfg", epilog="Example: mirtool cfg kernel.mir --function saxpy -o saxpy.svg")
@click.argument("file", type=options.INPUT_PATH, default=STANDARD_STREAM)
@options.function_option
@options.output_option
@options.jobs_option
@options.target_options
def command(file: str, patterns: tuple[str, ...], output: str | None, jobs: int | None, target: TargetFlags) -> None:
    """Draw each function's control-flow graph.

    The result is DOT, or SVG if OUT ends in .svg, which needs Graphviz.
    """
    suffix = PurePath(output or "").suffix.lower()
    if suffix in _OTHER_PICTURES:
        raise click.UsageError(f"cfg writes .dot or .svg; for {suffix}, pipe its output to `dot -T{suffix[1:]}`")
    if suffix == ".svg" and not shutil.which("dot"):
        raise MirError("SVG needs Graphviz's `dot`, which is not on the PATH; install Graphviz, or write a .dot file")
    graph = dot.graph(inspect_functions(dot.cluster, file, target, patterns, jobs, _WITHOUT_TABLES))
    write_result(output, _render(graph) if suffix == ".svg" else graph)


def _render(graph: str) -> str:
    try:
        done = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise MirError(f"cannot run Graphviz's `dot`: {error.strerror}") from None
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0] or f"exit code {done.returncode}"
        raise MirError(f"Graphviz's `dot` failed ({reason}); draw less with --function, or write a .dot file")
    return done.stdout
