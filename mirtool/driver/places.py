"""Where each of our passes goes in llc's pipeline.

llc counts the runs of a pass from the start of its whole pipeline, wherever it is told to begin. So places are looked
up in the whole pipeline, and the user's own start and stop only bound the search.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.ir import Property
from mirtool.transform.base import PLACE, Pass

from .llc import Arguments

# The first of these that a pass needs decides, so the latest stage comes first.
_PLACES_BY_NEED = {
    Property.NO_VIRTUAL_REGISTERS: ("before postrapseudos",),
    Property.TWO_ADDRESS: ("after twoaddressinstruction",),
    Property.NO_PHIS: ("before twoaddressinstruction",),
    Property.SELECTED: ("after instruction-select",),
    Property.BANKS_SELECTED: ("before instruction-select",),
    Property.LEGALIZED: ("before regbankselect",),
}
AFTER_SELECTION = "after finalize-isel"
_IN_SSA_FORM = ("after peephole-opt", AFTER_SELECTION)


class Point(NamedTuple):
    """A gap between two of llc's passes."""

    position: int  # how many entries of the pipeline precede it
    side: str
    anchor: str  # `NAME,N`

    def flag(self, verb: str) -> str:
        return f"-{verb}-{self.side}={self.anchor}"

    def __str__(self) -> str:
        return f"{self.side} {self.anchor.removesuffix(',0')}"


class Stop(NamedTuple):
    point: Point
    passes: tuple[Pass, ...]


def places_of(kind: type[Pass]) -> tuple[str, ...]:
    """The candidates, best first."""
    by_need = (places for need, places in _PLACES_BY_NEED.items() if need in kind.needs)
    return tuple(kind.llc_places) or next(by_need, _IN_SSA_FORM)


def locate(place: str, pipeline: Sequence[str]) -> Point | None:
    parts = PLACE.fullmatch(place)
    if parts is None:
        return None
    runs = [position for position, name in enumerate(pipeline) if name == parts["name"]]
    instance = int(parts["instance"] or 0)
    if not -len(runs) <= instance < len(runs):
        return None
    return Point(runs[instance] + (parts["side"] == "after"), parts["side"], f"{parts['name']},{instance % len(runs)}")


def plan(passes: Sequence[Pass], pipeline: Sequence[str], arguments: Arguments, required: bool) -> list[Stop]:
    """The stops in llc's order. A pass with no place is an error if it is `required`, and is left out if not."""
    start, end = bounds(pipeline, arguments)
    first, last = start.position if start else 0, end.position if end else len(pipeline)
    # llc takes an empty stretch only if both of its ends are spelt alike, so each gap keeps its first spelling.
    spellings = {point.position: point for point in (end, start) if point}
    groups: dict[Point, list[Pass]] = {}
    for each in passes:
        if each.llc_refusal:
            raise MirError(f"{each.name} cannot run inside llc: {each.llc_refusal}")
        places = places_of(type(each))
        points = (locate(place, pipeline) for place in places)
        if point := next((point for point in points if point and first <= point.position <= last), None):
            groups.setdefault(spellings.setdefault(point.position, point), []).append(each)
        elif required:
            raise MirError(
                f"{each.name} runs {' or '.join(places)}, and llc does not get there with this target and these flags"
            )
    return [Stop(point, tuple(groups[point])) for point in sorted(groups)]


def bounds(pipeline: Sequence[str], arguments: Arguments) -> tuple[Point | None, Point | None]:
    """The user's own start and stop."""
    return _limit("start", pipeline, arguments), _limit("stop", pipeline, arguments)


def _limit(verb: str, pipeline: Sequence[str], arguments: Arguments) -> Point | None:
    for side in ("before", "after"):
        if anchor := arguments.value(f"{verb}-{side}"):
            point = locate(f"{side} {anchor}", pipeline)
            if point is None:
                raise MirError(f"-{verb}-{side}={anchor} names no pass that llc runs with this target and these flags")
            return point
    return None
