"""Writes the differences between two lists of lines, in the style of a unified diff."""

from __future__ import annotations

from mirtool.compare.alignment import Pair, gaps

from .lines import Line

_CONTEXT = 3


def format_hunks(title: str, old: list[Line], new: list[Line], pairs: list[Pair]) -> str:
    """`pairs` are the equal lines. A hunk's heading gives the line of each file near its first change."""
    groups: list[list[tuple[range, range]]] = []
    for gap in gaps(pairs, len(old), len(new)):
        if not groups or gap[0].start - groups[-1][-1][0].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    old_numbers, new_numbers = _numbers(old), _numbers(new)
    text = []
    for group in groups:
        removed, added = group[0]
        text.append(f"@@ -{old_numbers[removed.start]} +{new_numbers[added.start]} @@ {title}")
        shown = max(0, removed.start - _CONTEXT)
        for removed, added in group:
            text += [f" {line.text}" for line in old[shown : removed.start]]
            text += [f"-{old[position].text}" for position in removed]
            text += [f"+{new[position].text}" for position in added]
            shown = removed.stop
        text += [f" {line.text}" for line in old[shown : shown + _CONTEXT]]
    return "".join(f"{line}\n" for line in text)


def _numbers(lines: list[Line]) -> list[int]:
    """For each position, and for the end, the last line number that is known there."""
    numbers = [0]
    for line in lines:
        numbers.append(line.number or numbers[-1])
    return [*numbers[1:], numbers[-1]]
