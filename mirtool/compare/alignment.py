"""Pairs the items of two sequences, in order and in near-linear time."""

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
