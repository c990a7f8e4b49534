"""`mirtool cfg`: control-flow graphs in Graphviz's DOT language."""

from __future__ import annotations

import shutil
import subprocess
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import click

from mirtool.analysis.control_flow import Loops
from mirtool.errors import MirError
from mirtool.ir import Block, Function
from mirtool.targets.selection import TargetFlags

from . import options
from .flow import inspect_functions, instruction_text
from .messages import printable
from .streams import STANDARD_STREAM, write_result

_OTHER_PICTURES = (".png", ".pdf", ".jpg", ".jpeg", ".gif")  # DOT under such a name would be a broken file
_WITHOUT_TABLES = "a block without `successors:` is taken to fall through"

_WIDTH = 110  # characters; longer lines wrap
_FILLS = ("#f7f7f7", "#e3eefa", "#c9def5", "#aecdf0")  # by loop depth
# Graphviz reads backslash escapes and HTML entities even in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_PREAMBLE = """digraph mir {
  graph [fontname="Courier", fontsize=14, labeljust=l, color="#bbbbbb"];
  node [shape=box, style=filled, fontname="Courier", fontsize=10, margin="0.15,0.08"];
  edge [fontname="Courier", fontsize=10];
"""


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
    graph = _graph(inspect_functions(_cluster, file, target, patterns, jobs, _WITHOUT_TABLES))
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


def _graph(clusters: Iterable[str]) -> str:
    return f"{_PREAMBLE}{''.join(clusters)}}}\n"


def _cluster(function: Function) -> str:
    """One function's frame. Identifiers come from its line number, so users' text stands only in labels."""
    prefix = f"f{function.header.line_of('name')}"
    loops = function.analysis(Loops)
    lines = [f"label={_label([function.name])};"]
    for block in function.blocks:
        fill = _FILLS[min(loops.depth(block), len(_FILLS) - 1)]
        lines.append(f'{prefix}_bb{block.number} [fillcolor="{fill}", label={_label(_block_lines(block))}];')
    if not function.blocks:
        lines.append(f'{prefix} [shape=plaintext, style="", label="no body"];')
    for block in function.blocks:
        for successor, share in _shares(block).items():
            style = ['color="#1f66b3", style=bold'] if loops.is_back_edge(block, successor) else []
            if share is not None:
                style.append(f'label=" {share:.0%}"')
            lines.append(f"{prefix}_bb{block.number} -> {prefix}_bb{successor.number} [{', '.join(style)}];")
    body = "".join(f"    {line}\n" for line in lines)
    return f"  subgraph cluster_{prefix} {{\n{body}  }}\n"


def _shares(block: Block) -> dict[Block, float | None]:
    """Each successor once, with its probability if there is a choice and the file gives the odds."""
    weights = dict.fromkeys(block.successors, 0)
    for successor, weight in zip(block.successors, block.probabilities, strict=True):
        weights[successor] += weight or 0
    total = sum(weights.values())
    is_known = len(weights) > 1 and total > 0 and None not in block.probabilities
    return {successor: weight / total if is_known else None for successor, weight in weights.items()}


def _block_lines(block: Block) -> Iterator[str]:
    attributes = f" ({', '.join(block.attributes)})" if block.attributes else ""
    yield f"bb.{block.number}{'.' * bool(block.name)}{block.name}{attributes}:"
    if block.liveins:
        yield f"  liveins: {', '.join(livein.register for livein in block.liveins)}"
    for inst in block:
        if not inst.is_debug:
            yield "  " * (1 + inst.bundled) + instruction_text(inst)


def _label(lines: Iterable[str]) -> str:
    """A string for each line, since Graphviz limits the length of one."""
    pieces = (piece for line in lines for piece in _wrapped(printable(line.replace("\t", " ").replace("\n", " "))))
    return "\n      + ".join(f'"{piece.translate(_ESCAPES)}\\l"' for piece in pieces) or '""'


def _wrapped(line: str) -> list[str]:
    if len(line) <= _WIDTH:
        return [line]
    return textwrap.wrap(line, _WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
