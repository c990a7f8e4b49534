"""Pairs the items of two sequences, in order and in near-linear time, and writes diffs that `patch` applies."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import Match, SequenceMatcher

Pair = tuple[int, int]
Keys = tuple[Sequence[Hashable], Sequence[Hashable]]  # a key for each old item, and one for each new item
_Path = tuple[int, int, int, "_Path | None"]  # where a run of equal items ends on each side, its length, what led to it

_MAX_EDITS = 64  # that one search tries
_LONGEST_FOR_DIFFLIB = 200  # items; it is quadratic

_CONTEXT = 3


def align(hints: Sequence[Keys], keys: Keys) -> list[Pair]:
    """Pair items with equal `keys`. Each hint in turn first pairs the items that it singles out on both sides."""
    old_size, new_size = map(len, keys)
    pairs: list[Pair] = []
    for hint in [*hints, None]:
        old_keys, new_keys = hint or keys
        for old, new in list(gaps(pairs, old_size, new_size)):
            if old and new:
                find = unique_anchors if hint else _common_items
                found = find(old_keys[old.start : old.stop], new_keys[new.start : new.stop])
                pairs += [(old[left], new[right]) for left, right in found]
        pairs.sort()
    return pairs


def align_equal(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """The most pairs of equal items, if the edits are few; otherwise many."""
    pairs, end = _search(old, new, 0, 0)
    return pairs if end == (len(old), len(new)) else align([(old, new)] * 2, (old, new))


def matching_runs(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Match]:
    """Runs of equal lines: those that occur once, then what the gaps between them have in common."""
    matches = []
    old_start = new_start = 0
    for old_end, new_end in [*unique_anchors(old, new), (len(old), len(new))]:
        if old_start < old_end and new_start < new_end:
            runs = _runs_in_gap(old[old_start:old_end], new[new_start:new_end])
            matches += [Match(old_start + a, new_start + b, size) for a, b, size in runs if size]
        matches.append(Match(old_end, new_end, 1))
        old_start, new_start = old_end + 1, new_end + 1
    return matches[:-1]


def _runs_in_gap(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Match]:
    if max(len(old), len(new)) < _LONGEST_FOR_DIFFLIB:
        return SequenceMatcher(None, old, new).get_matching_blocks()
    return [Match(left, right, 1) for left, right in _common_items(old, new)]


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


def gaps(pairs: Sequence[Pair], old_size: int, new_size: int) -> Iterator[tuple[range, range]]:
    """The stretches between the pairs."""
    old_start = new_start = 0
    for old_end, new_end in [*pairs, (old_size, new_size)]:
        if old_start < old_end or new_start < new_end:
            yield range(old_start, old_end), range(new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1


def _common_items(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    shared = set(old) & set(new)
    old_places, new_places = ([place for place, key in enumerate(side) if key in shared] for side in (old, new))
    old, new = [old[place] for place in old_places], [new[place] for place in new_places]
    pairs: list[Pair] = []
    end = 0, 0
    while end[0] < len(old) and end[1] < len(new):
        found, end = _search(old, new, *end)
        pairs += found
    return [(old_places[left], new_places[right]) for left, right in pairs]


def _search(old: Sequence[Hashable], new: Sequence[Hashable], left: int, right: int) -> tuple[list[Pair], Pair]:
    """Myers's search for the fewest edits, cut short: the pairs on the way that gets furthest, and where it ends.

    difflib takes quadratic time on repeated lines, which unrolled code is made of.
    """
    end = len(old), len(new)

    def followed(left: int, right: int, before: _Path | None) -> _Path:
        start = left
        while left < end[0] and right < end[1] and old[left] == new[right]:
            left, right = left + 1, right + 1
        return left, right, left - start, before

    furthest = {left - right: followed(left, right, None)}  # by diagonal
    for _ in range(_MAX_EDITS):
        if any(path[:2] == end for path in furthest.values()):
            break
        starts: dict[int, tuple[int, int, _Path]] = {}
        for path in furthest.values():
            for left, right in (path[0] + 1, path[1]), (path[0], path[1] + 1):
                if left <= end[0] and right <= end[1] and left > starts.get(left - right, (-1,))[0]:
                    starts[left - right] = left, right, path
        furthest = {diagonal: followed(*start) for diagonal, start in starts.items()}
    best = max(furthest.values(), key=lambda path: path[0] + path[1])
    pairs = []
    step: _Path | None = best
    while step is not None:
        left, right, length, step = step
        pairs += [(left - back, right - back) for back in range(1, length + 1)]
    return pairs[::-1], best[:2]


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
    return file_heading(old_name, new_name) + hunks if hunks else ""


def file_heading(old_name: str, new_name: str) -> str:
    """`new_name` may be `old_name` with a tab and a remark."""
    remark = new_name.removeprefix(old_name) if new_name.startswith(f"{old_name}\t") else ""
    return f"--- {_named(old_name)}\n+++ {_named(new_name.removesuffix(remark), remark)}\n"


def _named(name: str, remark: str = "") -> str:
    """`patch` reads a name in quotes as C does, and ends another at its first space unless a tab follows it."""
    if not name.isprintable() or name.startswith('"'):
        data = name.encode(errors="surrogateescape")
        spelt = (chr(byte) if 0x20 <= byte < 0x7F and byte not in b'\\"' else f"\\{byte:03o}" for byte in data)
        return f'"{"".join(spelt)}"{remark}'
    return name + (remark or "\t" * (" " in name))


def _lines(text: str) -> list[str]:
    """Only a line feed ends a line, as for `patch`."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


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
