"""Spreads independent pieces of work over processes. The results come in order, whatever the number of workers."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from mirtool.errors import MirError

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCHES_PER_WORKER = 16

_assignment: tuple[Callable[[Any], Any], Sequence[Any]]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_workers(work: Callable[[Item], Result], items: Sequence[Item], jobs: int) -> Iterator[Result]:
    jobs = min(jobs, len(items))
    if jobs <= 1:
        yield from map(work, items)
        return

    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # A forked worker inherits the items and the warm caches, so only numbers travel to it.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(jobs, context, _accept, (work, items))
    try:
        batch = max(1, len(items) // (jobs * _BATCHES_PER_WORKER))
        yield from pool.map(_work_on, range(len(items)), chunksize=batch)
    except BrokenProcessPool:
        raise MirError("a worker process died, perhaps for lack of memory; try -j 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _accept(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    import signal

    global _assignment
    _assignment = work, items
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback


def _work_on(index: int) -> Any:
    work, items = _assignment
    return work(items[index])
