"""What `mirtool analyze` can tell. To add an analysis, write a module like `Analysis` and list it in `ANALYSES`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, Protocol, cast

from mirtool.ir import Function

Record = dict[str, Any]  # one function's entry in the JSON
Row = Sequence[object]

ANALYSES = {
    "stats": "counts of blocks, loops, instructions and registers",
    "liveness": "the registers that are live into and out of each block",
    "pressure": "the peak of each register file, what is live there, and a GPU's occupancy",
    "bits": "what is known of each bit of each register, and the blocks that cannot be reached",
    "domains": "where vector values cross between execution domains",
    "allocation": "the registers and the stack slot that regalloc-fast gives each virtual register",
}


class Analysis(Protocol):
    """One that needs other functions of the file also has a `revise`, as `inspect_functions` takes it."""

    COLUMNS: Sequence[str]  # of the table, after the function's name; `>` aligns one to the right
    WITHOUT_TABLES: str  # what is lost on a back end that has no tables

    def measure(self, function: Function) -> Record: ...

    def rows(self, record: Record) -> Iterator[Row]: ...


def load(name: str) -> Analysis:
    return cast(Analysis, import_module(f"{__name__}.{name}"))
