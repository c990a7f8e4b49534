"""What MIR text loses of Hexagon functions."""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules


def _losses(function: Stopped) -> Iterator[str]:
    is_selected = "hexagon-isel" not in function.remaining
    if "...)" in function.heading and function.lacks_frame and (not is_selected or "musl" in function.module.triple):
        yield "where its variadic arguments lie"
    if "PS_aligna" in function.text:
        yield "the base register of its aligned stack"


TRIP = TripRules(_losses)
