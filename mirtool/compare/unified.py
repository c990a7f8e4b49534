"""Unified diffs that `patch` applies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

from .alignment import matching_runs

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
