"""Keeps the header's `callSites:` and `calledGlobals:`, which name a call by its position, on their calls."""

from __future__ import annotations

import re
from collections.abc import Mapping

from mirtool.ir import Function, Instruction

_KEYS = ("callSites", "calledGlobals")
# Few functions have call sites, so these are compiled when they are used.
_ENTRY = r"(?s)\n[ \t]*- +(?=\{?\s*bb:)(?:(?!\n[ \t]*- +\{?\s*bb:).)*"
_PLACE = r"(\bbb:\s*)(\d{1,9})(,?\s*offset:\s*)(\d{1,9})"


def anchor_call_sites(function: Function) -> None:
    header = function.header.text
    lists = "".join(function.header.raw(key) or "" for key in _KEYS if key in header)
    if lists and (wanted := {(int(place[2]), int(place[4])) for place in re.finditer(_PLACE, lists)}):
        for position, block in enumerate(function.blocks):
            for offset, inst in enumerate(block):
                if (position, offset) in wanted:
                    function.call_sites[position, offset] = inst


def write_call_sites(function: Function) -> None:
    """Move each entry to where its call is now, and drop it if the call is gone."""
    if not function.call_sites:
        return
    places = {
        inst: (position, offset) for position, block in enumerate(function.blocks) for offset, inst in enumerate(block)
    }

    def moved(place: re.Match[str]) -> str:
        call = function.call_sites.get((int(place[2]), int(place[4])))
        if call not in places:
            return place[0]
        position, offset = places[call]
        return f"{place[1]}{position}{place[3]}{offset}"

    def kept(entry: re.Match[str]) -> str:
        place = re.search(_PLACE, entry[0])
        call = function.call_sites.get((int(place[2]), int(place[4]))) if place else None
        return entry[0] if call is None or call in places else ""

    for key in _KEYS:
        if raw := function.header.raw(key):
            function.header.set_raw(key, re.sub(_PLACE, moved, re.sub(_ENTRY, kept, raw)) or "[]")
    function.call_sites = {places[call]: call for call in function.call_sites.values() if call in places}


def copy_call_sites(function: Function, originals: Mapping[Instruction, Instruction]) -> None:
    """Give each copy of a call the entries of its original, under a made-up place until the function is written."""
    if not (originals and function.call_sites):
        return
    places = {call: place for place, call in function.call_sites.items()}
    unused = max(position for position, _ in function.call_sites) + 1
    offsets: dict[tuple[int, int], list[int]] = {}
    for offset, (twin, original) in enumerate(originals.items()):
        if original in places:
            function.call_sites[unused, offset] = twin
            offsets.setdefault(places[original], []).append(offset)

    def with_copies(entry: re.Match[str]) -> str:
        place = re.search(_PLACE, entry[0])
        copies = offsets.get((int(place[2]), int(place[4])), []) if place else []
        return entry[0] + "".join(re.sub(_PLACE, rf"\g<1>{unused}\g<3>{offset}", entry[0]) for offset in copies)

    for key in _KEYS:
        if raw := function.header.raw(key):
            function.header.set_raw(key, re.sub(_ENTRY, with_copies, raw))
