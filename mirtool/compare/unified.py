"""Unified diffs that `patch` applies."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import Match, SequenceMatcher

_CONTEXT = 3


def unified_diff(before: Sequence[str], after: Sequence[str], old_name: str, new_name: str) -> str:
    """`before` and `after` are one file cut into corresponding pieces of whole lines."""
    # The first piece may be a byte-order mark, which belongs to the first line.
    before, after = (["".join(pieces[:3]), *pieces[3:]] for pieces in (before, after))
    old: list[str] = []
    new: list[str] = []
    matches = []
    for old_piece, new_piece in zip(before, after, strict=True):
        old_lines, new_lines = _lines(old_piece), _lines(new_piece)
        found = [Match(0, 0, len(old_lines))] if old_piece == new_piece else matching_runs(old_lines, new_lines)
        matches += [Match(len(old) + match.a, len(new) + match.b, match.size) for match in found]
        old += old_lines
        new += new_lines
    hunks = "".join(_hunks(old, new, matches))
    return f"--- {_ended(old_name)}\n+++ {_ended(new_name)}\n{hunks}" if hunks else ""


def _ended(name: str) -> str:
    """`patch` ends a file name at its first space, unless a tab follows it."""
    return f"{name}\t" if " " in name and "\t" not in name else name


def _lines(text: str) -> list[str]:
    """Only a line feed ends a line, as for `patch`."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


def matching_runs(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Match]:
    """difflib alone is quadratic on a long function, so it only fills the gaps between lines that occur once."""
    matches = []
    old_start = new_start = 0
    for old_end, new_end in [*unique_anchors(old, new), (len(old), len(new))]:
        if old_start < old_end and new_start < new_end:
            gap = SequenceMatcher(None, old[old_start:old_end], new[new_start:new_end])
            matches += [Match(old_start + a, new_start + b, size) for a, b, size in gap.get_matching_blocks() if size]
        matches.append(Match(old_end, new_end, 1))
        old_start, new_start = old_end + 1, new_end + 1
    return matches[:-1]


def unique_anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The longest chain of lines that occur once on each side, in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: position for position, line in enumerate(new) if new_counts[line] == 1 == old_counts[line]}
    ends: list[int] = []  # for each length, the lowest place in `new` at which such a chain ends
    links: dict[int, tuple[int, int | None]] = {}
    for position, line in enumerate(old):
        if (place := places.get(line)) is not None:
            length = bisect_left(ends, place)
            links[place] = position, ends[length - 1] if length else None
            ends[length : length + 1] = [place]
    chain = []
    place = ends[-1] if ends else None
    while place is not None:
        position, earlier = links[place]
        chain.append((position, place))
        place = earlier
    return chain[::-1]


class _KnownMatches(SequenceMatcher[str]):
    """Lets difflib group matches that were found piece by piece."""

    def __init__(self, matches: list[Match], old_size: int, new_size: int) -> None:
        super().__init__()
        self._joined = [Match(0, 0, 0)]
        for match in matches:
            last = self._joined[-1]
            if (last.a + last.size, last.b + last.size) == (match.a, match.b):
                self._joined[-1] = Match(last.a, last.b, last.size + match.size)
            elif match.size:
                self._joined.append(match)
        self._joined.append(Match(old_size, new_size, 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._joined


def _hunks(old: list[str], new: list[str], matches: list[Match]) -> Iterator[str]:
    for group in _KnownMatches(matches, len(old), len(new)).get_grouped_opcodes(_CONTEXT):
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked("+", new[new_start:new_end])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
