"""An analysis as a table for a pipe or a file. It may fill megabytes, which rich takes seconds to lay out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ..messages import printable
from ..terminal import PIPE_WIDTH
from . import Row

_LEAST_LAST_WIDTH = 60  # a long name must not squeeze the last column
_GAP = "  "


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
