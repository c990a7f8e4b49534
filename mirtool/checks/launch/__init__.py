"""A launch that also finds what its one schedule hides: races, missing waits and no-ops, and unwritten LDS."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from mirtool.errors import MirError
from mirtool.execution.kernel import Triple
from mirtool.execution.launch import Launch, LaunchFault, Observer, Outcome, launch
from mirtool.ir import Function

from .races import Races
from .unwritten import UnwrittenLoads, blame
from .waves import Timings

__all__ = ["checked_launch"]


def checked_launch(
    function: Function,
    given: Launch,
    observers: Sequence[Observer] = (),
    *,
    groups: Iterable[Triple] | None = None,
    **options: Any,
) -> Outcome:
    """As `launch`, with the same options. `observers` see the kernel run once, though it may have to run again."""
    chosen = None if groups is None else list(groups)

    def run(watching: Sequence[Observer]) -> Outcome:
        return launch(function, given, watching, groups=chosen, **options)

    timings, loads = Timings(function), UnwrittenLoads()
    races = Races(timings, None if chosen is None else len(chosen))
    try:
        outcome = run([timings, races, loads, *observers])
    except (LaunchFault, MirError) as failure:
        if isinstance(failure, LaunchFault) and failure.kind in ("race", "wait", "hazard"):
            raise
        raise blame(loads, failure, run) or failure from None
    if fault := blame(loads, outcome, run):
        raise fault
    return outcome
