"""What AMDGPU hardware observes beyond values: waits, hazard no-ops, cache policies and cache operations.

The interpreter finishes each instruction before the next, so it sees none of these. Here they are judged statically,
over all paths, and always against the original: code that has no waits yet is not asked for any.
"""

from __future__ import annotations

from mirtool.checks.rules import Objection
from mirtool.ir import Function

from . import fences, hazards, waits
from .fences import legalized_fences
from .pairing import Pairing

__all__ = ["legalized_fences", "objection"]


def objection(before: Function, after: Function) -> Objection | None:
    """None if `after` is no worse than `before`. A certain objection goes before any other."""
    if not (before.machine.wave_size and before.blocks and after.blocks):
        return None
    pairing, first = Pairing(before, after), None
    for part in (waits.objections, fences.objections, hazards.objections):
        for found in part(pairing):
            if found.is_certain:
                return found
            first = first or found
    return first
