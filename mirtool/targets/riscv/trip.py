"""What MIR text loses of RISC-V functions."""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules


def _losses(function: Stopped) -> Iterator[str]:
    if "<vscale x" in function.heading or "riscv.vector.tuple" in function.heading:
        yield "that it takes vectors in registers"
    if function.lacks_frame and "probe-stack" in function.attributes and "type: variable-sized" in function.text:
        yield "that its stack must be probed before it grows"


TRIP = TripRules(_losses)
