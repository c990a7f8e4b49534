"""What MIR text loses of x86 functions."""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules


def _losses(function: Stopped) -> Iterator[str]:
    # A call sequence's third operand counts the bytes that are pushed. The frame would reserve them as well.
    if function.lacks_frame and function.has(r"ADJCALLSTACKDOWN\d+ \d+, \d+, [1-9]"):
        yield "that it pushes arguments"
    if function.lacks_frame and function.has(r"INLINEASM.*\$[re]?b[px]\b|\bPLDTILECFGV\b"):
        yield "what its frame must do for reserved registers"
    if "x86-global-base-reg" in function.remaining and "x86-isel" not in function.remaining:
        yield "its base register for globals"


TRIP = TripRules(_losses)
