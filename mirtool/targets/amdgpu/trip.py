"""What MIR text loses of AMDGPU functions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.syntax.stopped import Stopped, TripRules


def _repaired(function: Stopped) -> str:
    """llc prints the emergency slot's id, and reads it as a position among the objects that are left."""
    text = function.text
    found = re.search(r"\n  scavengeFI: +'%stack\.(\d+)'", text)
    if not found:
        return text
    objects = re.search(r"\nstack:\n((?:  .*\n)+)", text)
    ids = re.findall(r"- \{ id: (\d+),", objects[1]) if objects else []
    return text.replace(found[0], f"\n  scavengeFI:      '%stack.{ids.index(found[1])}'" if found[1] in ids else "")


def _losses(function: Stopped) -> Iterator[str]:
    # Lanes are handed out when the spills are lowered, and only the frame's layout saves the registers that hold them.
    if function.lacks_frame and "si-lower-sgpr-spills" not in function.remaining and "SI_SPILL_S" in function.text:
        yield "the lanes that hold its spilled scalar registers"


TRIP = TripRules(_losses, _repaired)
