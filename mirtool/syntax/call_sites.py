"""Keeps the header's `callSites:` and `calledGlobals:`, which name a call by its position, on their calls.

llc writes these lists in a form that is not YAML, so their entries are found by brackets and dashes alone.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from mirtool.ir import Function, Header, Instruction
from mirtool.ir.header import comments_in, without_strings_and_comments

Place = tuple[int, int]  # a block's position in the function, and an instruction's in the block

_KEYS = ("callSites", "calledGlobals")
# Few functions have call sites, so these are compiled when they are used.
_STRUCTURE = r"[\[\]{}]|\n(?P<indent>[ \t]*+)-(?=\s)"
_FIELD = r"(?<![^\s{,])(bb|offset):\s*+([0-9]{1,9})\b"


class _Entry(NamedTuple):
    start: int
    end: int
    numbers: dict[str, re.Match[str]]  # `bb` and `offset`, in the order of the text; empty unless it has each once

    @property
    def place(self) -> Place:
        return int(self.numbers["bb"][2]), int(self.numbers["offset"][2])

    def moved(self, raw: str, place: Place) -> str:
        text = raw[self.start : self.end]
        for field, found in reversed(self.numbers.items()):
            number = place[field == "offset"]
            text = f"{text[: found.start(2) - self.start]}{number}{text[found.end(2) - self.start :]}"
        return text


def anchor_call_sites(function: Function) -> None:
    header = function.header.text
    if wanted := {place for key in _KEYS if key in header for place in listed_places(function.header, key)}:
        function.call_sites = {place: inst for inst, place in _places(function).items() if place in wanted}


def listed_places(header: Header, key: str) -> list[Place]:
    raw = header.raw(key) or ""
    if "offset" not in raw:
        return []
    return [entry.place for entry in _entries(without_strings_and_comments(raw)) if entry.numbers]


def write_call_sites(function: Function) -> None:
    """Move each entry to where its call is now, and drop it if the call is gone."""
    if not function.call_sites:
        return
    places = _places(function)

    def now(place: Place) -> list[Place]:
        call = function.call_sites.get(place)
        return [place] if call is None else [places[call]] if call in places else []

    for key in _KEYS:
        _rewrite(function.header, key, now)
    function.call_sites = {places[call]: call for call in function.call_sites.values() if call in places}


def copy_call_sites(function: Function, originals: Mapping[Instruction, Instruction]) -> None:
    """Give each copy of a call the entries of its original, under a made-up place until the function is written."""
    if not (originals and function.call_sites):
        return
    places = {call: place for place, call in function.call_sites.items()}
    unused = max(position for position, _ in function.call_sites) + 1
    copies: dict[Place, list[Place]] = {}
    for offset, (twin, original) in enumerate(originals.items()):
        if original in places:
            function.call_sites[unused, offset] = twin
            copies.setdefault(places[original], []).append((unused, offset))
    for key in _KEYS:
        _rewrite(function.header, key, lambda place: [place, *copies.get(place, ())])


def _places(function: Function) -> dict[Instruction, Place]:
    return {inst: (position, at) for position, block in enumerate(function.blocks) for at, inst in enumerate(block)}


def _rewrite(header: Header, key: str, new_places: Callable[[Place], list[Place]]) -> None:
    """Write each entry once for each of its new places. The comments of one that has none stay."""
    if all(new_places(place) == [place] for place in listed_places(header, key)):
        return
    raw = header.raw(key) or ""
    code = without_strings_and_comments(raw)
    is_flow, new_line = _is_flow(code), f"{header.line_end}\n{header.indent}  "
    pieces: list[str] = []
    position, any_left = 0, False

    def gap_to(end: int, keep_comma: bool) -> str:
        comma = -1 if keep_comma else code.find(",", position, end)
        return raw[position:end] if comma < 0 else raw[position:comma] + raw[comma + 1 : end]

    for entry in _entries(code):
        text = raw[entry.start : entry.end]
        texts = [entry.moved(raw, place) for place in new_places(entry.place)] if entry.numbers else [text]
        gap = gap_to(entry.start, keep_comma=any_left and bool(texts))
        if texts:
            separator = ", " if is_flow else header.line_end + gap[gap.rindex("\n") :]
            pieces += gap, separator.join(texts)
        elif is_flow:
            pieces.append(gap if "\n" in gap else gap.rstrip())
            pieces += [f" {comment}{new_line}" for comment in comments_in(text)]
        else:
            pieces += gap.rstrip(), *(new_line + comment for comment in comments_in(text))
        position, any_left = entry.end, any_left or bool(texts)
    written = "".join(pieces) + gap_to(len(raw), keep_comma=any_left)
    header.set_raw(key, written if any_left or is_flow else f"[]{' ' * written.startswith('#')}{written}")


def _is_flow(code: str) -> bool:
    return code.lstrip().startswith("[")


def _entries(code: str) -> Iterator[_Entry]:
    for start, end in _flow_spans(code) if _is_flow(code) else _block_spans(code):
        fields = list(re.compile(_FIELD).finditer(code, start, end))
        is_whole = sorted(found[1] for found in fields) == ["bb", "offset"]
        yield _Entry(start, end, {found[1]: found for found in fields if is_whole})


def _marks(code: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Each bracket and each dash that starts a line, with the number of brackets around it."""
    depth = 0
    for mark in re.finditer(_STRUCTURE, code):
        depth -= mark[0] in "]}"
        yield depth, mark
        depth += mark[0] in "[{"


def _flow_spans(code: str) -> Iterator[tuple[int, int]]:
    for opening, closing in pairwise(mark for depth, mark in _marks(code) if depth == 1):
        if (opening[0], closing[0]) == ("{", "}"):
            yield opening.start(), closing.end()


def _block_spans(code: str) -> Iterator[tuple[int, int]]:
    """From an entry's dash to the end of its last line of code."""
    dashes = [mark for depth, mark in _marks(code) if depth == 0 and mark["indent"] is not None]
    starts = [dash.end() - 1 for dash in dashes if len(dash["indent"]) <= len(dashes[0]["indent"])]
    for start, limit in pairwise([*starts, len(code)]):
        end = start + len(code[start:limit].rstrip())
        yield start, end + len(code[end:limit].partition("\n")[0].removesuffix("\r"))
