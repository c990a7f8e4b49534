"""Control-flow graphs in Graphviz's DOT language."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from mirtool.analysis.control_flow import Loops
from mirtool.ir import Block, Function

from .inspecting import instruction_text
from .messages import printable

_WIDTH = 110  # characters; longer lines wrap
_FILLS = ("#f7f7f7", "#e3eefa", "#c9def5", "#aecdf0")  # by loop depth
# Graphviz reads backslash escapes and HTML entities even in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_PREAMBLE = """digraph mir {
  graph [fontname="Courier", fontsize=14, labeljust=l, color="#bbbbbb"];
  node [shape=box, style=filled, fontname="Courier", fontsize=10, margin="0.15,0.08"];
  edge [fontname="Courier", fontsize=10];
"""


def graph(clusters: Iterable[str]) -> str:
    return f"{_PREAMBLE}{''.join(clusters)}}}\n"


def cluster(function: Function) -> str:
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
