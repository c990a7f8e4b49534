"""Spreads independent pieces of work over processes. The results come in order, whatever the number of workers."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from mirtool.errors import MirError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CAN_FORK = sys.platform == "linux"
_BATCHES_PER_WORKER = 64
_MAX_BATCHES = 1000  # their numbers fit in the smallest pipe


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_workers(
    work: Callable[[Item], Result], items: Sequence[Item], jobs: int, size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Result]:
    """`size` estimates an item's cost, so that the workers finish together."""
    if min(jobs, len(items)) <= 1:
        yield from map(work, items)
        return
    if _CAN_FORK:
        from .forking import forked_results as start
    else:
        from .spawning import spawned_results as start

    share = sum(map(size, items)) / min(jobs * _BATCHES_PER_WORKER, _MAX_BATCHES // 2)
    batches = _batches(items, size, share)
    # An outsize item starts first, or all would wait for it at the end.
    tickets = sorted(range(len(batches)), key=lambda ticket: -max(share, size(batches[ticket][0])))
    finished = {}
    with closing(start(partial(_run_batch, work, batches), tickets, min(jobs, len(batches)))) as arrivals:
        for ticket in range(len(batches)):
            while ticket not in finished:
                arrival = next(arrivals, None)
                if arrival is None:
                    raise MirError("a worker process died, perhaps for lack of memory; try -j 1")
                finished[arrival[0]] = arrival[1]
            results, error = finished.pop(ticket)
            yield from results
            if error is not None:
                raise error


def _batches(items: Sequence[Item], size: Callable[[Item], int], share: float) -> list[list[Item]]:
    """Runs of neighbours that cost at most `share`, or single items."""
    batches: list[list[Item]] = []
    room = -1.0
    for item in items:
        if size(item) > room:
            batches.append([])
            room = share
        batches[-1].append(item)
        room -= size(item)
    return batches


def _run_batch(
    work: Callable[[Item], Result], batches: list[list[Item]], ticket: int
) -> tuple[list[Result], Exception | None]:
    """The parent raises the error in its turn, just as if there were no workers."""
    results: list[Result] = []
    try:
        results.extend(map(work, batches[ticket]))
    except Exception as error:
        return results, error
    return results, None
