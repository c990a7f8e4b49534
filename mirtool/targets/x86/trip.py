"""What MIR text loses of x86 functions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules


def _losses(function: Stopped) -> Iterator[str]:
    # A call sequence's third operand counts the bytes that are pushed. The frame would reserve them as well.
    if function.lacks_frame and function.has(r"ADJCALLSTACKDOWN\d+ \d+, \d+, [1-9]"):
        yield "that it pushes arguments"
    if function.has(r"CFI_INSTRUCTION adjust_cfa_offset") and "!dbg" in function.heading:
        yield "the frame base of its variables"
    # These push the flags, which would overwrite locals in the red zone.
    if function.lacks_frame and function.has(r"\b(RD|WR)FLAGS(32|64)\b"):
        yield "that it pushes the flags"
    if function.lacks_frame and function.has(r"INLINEASM.*\$[re]?b[px]\b|\bPLDTILECFGV\b"):
        yield "what its frame must do for reserved registers"
    if "x86-global-base-reg" in function.remaining and "x86-isel" not in function.remaining:
        yield "its base register for globals"


def _repaired(function: Stopped) -> str:
    """Pushing the flags leaves `$esp` on instructions for which llc reads only `$rsp`."""
    if "$esp" not in function.text:
        return function.text
    return re.sub(r"\b(?:PUSH|POP)F?64r?\b.*", lambda line: line[0].replace("$esp", "$rsp"), function.text)


TRIP = TripRules(_losses, _repaired)
