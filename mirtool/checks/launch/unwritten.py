"""Finds results that depend on LDS which was never written, by launching again with other contents in those bytes.

Following the values instead would raise false alarms, since kernels discard bits by masks, shifts and permutes. Two
launches that end differently are proof. Bisection then finds a load that makes the difference.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from mirtool.errors import MirError
from mirtool.execution.launch import LOCAL, Access, LaunchFault, Observer, Outcome, Workgroup
from mirtool.semantics.concrete import Concrete, concrete

from .shadow import bytes_of

_FILLS = (0xFF, 0)  # the first launch had random bytes; all ones make a NaN, which survives a product with zero
_STEPS_FOR_THE_LANE = 100_000  # once the line is known, no more are spent

Site = tuple[int, int, int]  # a line, a wave and a lane
Ending = Outcome | LaunchFault | MirError


class UnwrittenLoads(Observer):
    """Notes each site that loads unwritten bytes. At the `changed` ones, it gives `fill` for those bytes."""

    def __init__(self, changed: Collection[Site] = (), fill: int = 0) -> None:
        self._changed, self._fill = changed, fill
        self._is_unwritten = np.ones(0, np.bool_)
        self.sites: dict[Site, LaunchFault] = {}

    def begin_group(self, group: Workgroup) -> None:
        self._is_unwritten = np.ones(len(group.lds.content), np.bool_)

    def access(self, access: Access) -> None:
        if access.space == LOCAL and access.is_store:
            self._is_unwritten[bytes_of(access)] = False

    def loaded(self, access: Access, value: Concrete) -> Concrete:
        if access.space != LOCAL:
            return value
        unwritten = self._is_unwritten[bytes_of(access)].reshape(-1, access.size)
        if not unwritten.any():
            return value
        numbers, filler = list(value.lanes), int.from_bytes(bytes([self._fill]) * access.size)
        for row in np.flatnonzero(unwritten.any(axis=1)).tolist():
            lane = access.lanes[row]
            site = access.line, access.wave.index, lane
            if site not in self.sites:
                byte = access.addresses[row] + int(unwritten[row].argmax())
                message = f"the result depends on this load from byte {byte:,} of LDS, which the workgroup never wrote"
                self.sites[site] = access.wave.fault("unwritten-lds", message, lane)
            if site in self._changed:
                mask = int.from_bytes((unwritten[row] * np.uint8(0xFF)).tobytes(), "little")
                numbers[lane] = numbers[lane] & ~mask | filler & mask
        return concrete(value.bits, numbers, value.poison, value.marks)


def blame(loads: UnwrittenLoads, ending: Ending, run: Callable[[Sequence[Observer]], Outcome]) -> LaunchFault | None:
    """The fault, if `ending` depends on what these loads gave."""
    sites = sorted(loads.sites)

    def differs(count: int, fill: int) -> bool:
        try:
            return _seen(run([UnwrittenLoads(set(sites[:count]), fill)])) != _seen(ending)
        except (LaunchFault, MirError) as failure:
            return _seen(failure) != _seen(ending)

    fill = next((fill for fill in _FILLS if sites and differs(len(sites), fill)), None)
    if fill is None:
        return None
    harmless, harmful = 0, len(sites)  # how many sites are changed
    budget = _STEPS_FOR_THE_LANE
    while harmful - harmless > 1 and (budget > 0 or sites[harmless][0] != sites[harmful - 1][0]):
        middle = (harmless + harmful) // 2
        harmless, harmful = (harmless, middle) if differs(middle, fill) else (middle, harmful)
        budget -= ending.steps if isinstance(ending, Outcome) else 0
    return loads.sites[sites[harmless]]


def _seen(ending: Ending) -> object:
    if isinstance(ending, Outcome):
        return [array.tobytes() for array in ending.buffers.values()], ending.variables
    return str(ending)
