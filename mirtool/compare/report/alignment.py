"""Lines up the versions of a text, so that one row follows one instruction through the passes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mirtool.compare.alignment import matching_runs

Row = list[str | None]  # a line in each version; None where the version lacks it

_SUBJECT = re.compile(r"\s*(?:[a-z-]+ )*(bb\.\d+|- \{ id: \d+|[%$][\w$-]+|\w+)")


def align(versions: Sequence[Sequence[str]]) -> list[Row]:
    """Column N of the rows, without its gaps, is version N."""
    rows: list[Row] = [[line] for line in versions[0]]
    for width, new in enumerate(versions[1:], start=1):
        places = [place for place, row in enumerate(rows) if row[-1] is not None]
        extended: list[Row] = []
        next_row = next_line = 0
        pairs = [(places[old_line], new_line) for old_line, new_line in _pairs(versions[width - 1], new)]
        for place, line in [*pairs, (len(rows), len(new))]:
            extended += ([*row, None] for row in rows[next_row:place])
            extended += ([*[None] * width, added] for added in new[next_line:line])
            if place < len(rows):
                extended.append([*rows[place], new[line]])
            next_row, next_line = place + 1, line + 1
        rows = extended
    return rows


def _pairs(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Equal lines pair up first, and between them the lines with the same subject."""
    pairs: list[tuple[int, int]] = []
    old_start = new_start = 0
    for old_end, new_end, size in [*matching_runs(old, new), (len(old), len(new), 0)]:
        if old_start < old_end and new_start < new_end:
            for a, b, length in matching_runs(_subjects(old[old_start:old_end]), _subjects(new[new_start:new_end])):
                pairs += ((old_start + a + offset, new_start + b + offset) for offset in range(length))
        pairs += ((old_end + offset, new_end + offset) for offset in range(size))
        old_start, new_start = old_end + size, new_end + size
    return pairs


def _subjects(lines: Sequence[str]) -> list[str]:
    """What a rewritten line keeps: the register that it defines, or else its opcode, label or key."""
    return [found[1] if (found := _SUBJECT.match(line)) else line for line in lines]
