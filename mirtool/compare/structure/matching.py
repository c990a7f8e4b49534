"""Decides which register or block of the new function is which of the old one.

The unit of comparison is a line with those names cut out. Any one-to-one renaming gives a true diff; the heuristics
here only make it short.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from mirtool.compare.alignment import Keys, Pair, align, align_equal, gaps

HOLE = "\0"  # no MIR file holds this character

_ONE_CHANGED_LINE = 2  # lines of a diff


class Line(NamedTuple):
    template: str
    names: tuple[str, ...] = ()  # one for each hole: `%5` or `bb.3`
    defines: tuple[int, ...] = ()  # the positions in `names` of what the line defines
    number: int = 0  # in the file; 0 where it is not known

    @property
    def text(self) -> str:
        pieces = self.template.split(HOLE)
        return "".join(piece + name for piece, name in zip(pieces, (*self.names, ""), strict=True))


def differ_only_in_names(old: list[Line], new: list[Line]) -> bool:
    if [line.template for line in old] != [line.template for line in new]:
        return False
    old_names, new_names = _names(old), _names(new)
    return len(set(zip(old_names, new_names, strict=True))) == len(set(old_names)) == len(set(new_names))


def match(old: list[Line], new: list[Line]) -> tuple[list[Line], list[Pair]]:
    """The new lines with the old function's names, and the pairs of lines that are then equal."""
    best: tuple[list[Line], list[Pair]] | None = None
    for renaming in _renamings(old, new):
        renamed = [line._replace(names=tuple(map(renaming.__getitem__, line.names))) for line in new]
        pairs = equal_lines(old, renamed)
        if best is None or len(pairs) > len(best[1]):
            best = renamed, pairs
        if len(old) + len(new) - 2 * len(pairs) <= _ONE_CHANGED_LINE:
            break
    assert best is not None
    return best


def equal_lines(old: list[Line], new: list[Line]) -> list[Pair]:
    return align_equal([line[:2] for line in old], [line[:2] for line in new])


def _names(lines: list[Line]) -> list[str]:
    return list(chain.from_iterable(line.names for line in lines))


def _renamings(old: list[Line], new: list[Line]) -> Iterator[dict[str, str]]:
    templates: Keys = [line.template for line in old], [line.template for line in new]
    numbers: dict[Hashable, int] = {}
    values: Keys = _by_value(old, numbers), _by_value(new, numbers)
    readers: Keys = _by_readers(old, numbers), _by_readers(new, numbers)
    yield _renaming(old, new, align([values, readers, values, readers, templates], templates))
    yield {name: name for name in _names(new)}
    yield _renaming(old, new, align([], templates))
    if len(old) == len(new):
        yield _renaming(old, new, [(at, at) for at, line in enumerate(old) if line.template == new[at].template])


def _by_value(lines: list[Line], numbers: dict[Hashable, int]) -> list[int]:
    """Two lines get one number if they do the same to values that were made in the same way."""
    made: dict[str, tuple[int, int]] = {}
    keys = []
    for line in lines:
        key = numbers.setdefault((line.template, *map(made.get, line.names)), len(numbers))
        keys.append(key)
        for position in line.defines:
            made[line.names[position]] = key, position
    return keys


def _by_readers(lines: list[Line], numbers: dict[Hashable, int]) -> list[int]:
    """Two lines get one number if they look alike and their results are used in the same way."""
    readers: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    keys = []
    for line in reversed(lines):
        uses = (tuple(readers.pop(line.names[position], ())) for position in line.defines)
        key = numbers.setdefault((line.template, *uses), len(numbers))
        keys.append(key)
        for position, name in enumerate(line.names):
            if position not in line.defines:
                readers[name].append((key, position))
    return keys[::-1]


def _renaming(old: list[Line], new: list[Line], pairs: list[Pair]) -> dict[str, str]:
    """From new names to old ones. The definitions of paired lines decide, then their uses, then changed lines."""
    renaming: dict[str, str] = {}
    taken: set[str] = set()

    def bind(old_names: Iterable[str], new_names: Iterable[str]) -> None:
        for old_name, new_name in zip(old_names, new_names, strict=False):
            if new_name not in renaming and old_name not in taken and (old_name[0] == "%") == (new_name[0] == "%"):
                renaming[new_name] = old_name
                taken.add(old_name)

    for left, right in pairs:
        bind(_defined(old[left]), _defined(new[right]))
    for left, right in pairs:
        bind(old[left].names, new[right].names)
    for old_gap, new_gap in gaps(pairs, len(old), len(new)):
        if len(old_gap) == len(new_gap):
            for left, right in zip(old_gap, new_gap, strict=True):
                bind(_defined(old[left]), _defined(new[right]))
    in_use = set(_names(old))
    for name in _names(new):
        if name not in renaming:
            renaming[name] = f"{name}'" if name in in_use else name
    return renaming


def _defined(line: Line) -> list[str]:
    return [line.names[position] for position in line.defines]
