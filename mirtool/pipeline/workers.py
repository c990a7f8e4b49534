"""Spreads independent pieces of work over processes. The results come in order, whatever the number of workers.

The process pool is imported only by a run that starts one.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from mirtool.errors import MirError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_CAN_FORK = sys.platform == "linux"
# Each batch costs half a millisecond to send, and the last ones decide how evenly the workers finish. So they shrink.
_LARGEST_BATCH, _SMALLEST_BATCH = 1 / 4, 1 / 64  # of one worker's part of what is left, and of the whole

_work: Callable[[Any], Any]  # in a worker: what to do with an item
_items: Sequence[Any]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_workers(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    jobs: int,
    size: Callable[[Item], int] = lambda _: 1,
    longest: int = sys.maxsize,
) -> Iterator[Answer]:
    """`size` estimates an item's cost, so that the workers finish together. A batch has at most `longest` items."""
    jobs = min(jobs, len(items))
    pool = _pool(work, items, jobs) if jobs > 1 else None
    if pool is None:
        yield from map(work, items)
        return
    from concurrent.futures import BrokenExecutor

    sizes = list(map(size, items))
    share = sum(sizes) / jobs * _SMALLEST_BATCH
    batches = [run[at : at + longest] for run in _batches(sizes, jobs, share) for at in range(0, len(run), longest)]
    # An outsize item starts first, or all would wait for it at the end.
    by_urgency = sorted(batches, key=lambda batch: -max(share, sizes[batch.start]))
    try:
        futures = _submit(pool, by_urgency, jobs)
        for batch in batches:
            answers, error = futures.pop(batch).result()
            yield from answers
            if error is not None:
                raise error
    except BrokenExecutor:
        raise MirError("a worker process died, perhaps for lack of memory; try -j 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(sizes: list[int], jobs: int, share: float) -> list[range]:
    """Runs of neighbours that shrink until they cost at most `share`. An item that costs more than that starts one."""
    starts = []
    room, left = -1.0, sum(sizes)
    for position, size in enumerate(sizes):
        if size > min(room, share):
            starts.append(position)
            room = max(share, left / jobs * _LARGEST_BATCH)
        room -= size
        left -= size
    return [range(start, end) for start, end in pairwise([*starts, len(sizes)])]


def _pool(work: Callable[[Any], Any], items: Sequence[Any], jobs: int) -> Executor | None:
    """None on a system that gives no locks. A forked worker inherits the work and the warm caches."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    if not _CAN_FORK:
        sys.warnoptions.append("ignore:resource_tracker")  # after Ctrl-C, it would list the locks that it tidies
    try:
        return ProcessPoolExecutor(jobs, get_context("fork" if _CAN_FORK else "spawn"), _set_up, (work, items))
    except (OSError, NotImplementedError):
        return None


def _submit(pool: Executor, batches: list[range], jobs: int) -> dict[range, Future[Any]]:
    """This is where the pool starts its processes."""
    from multiprocessing import active_children

    try:
        futures = {batch: pool.submit(_run_batch, batch) for batch in batches}
        pool.submit(_run_batch, range(0))  # the pool watches a spawned worker for death only from the next submission
    except OSError as error:
        for worker in active_children():
            worker.kill()
        raise MirError(f"cannot start {jobs} worker processes: {error.strerror}; try -j 1") from None
    return futures


def _set_up(work: Callable[[Any], Any], items: Sequence[Any]) -> None:
    from threading import Thread

    global _work, _items
    _work, _items = work, items
    gc.freeze()  # a collection would copy every inherited page
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parent that is killed cannot shut its pool down."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _run_batch(batch: range) -> tuple[list[Any], Exception | None]:
    """The parent raises the error in its turn, just as if there were no workers."""
    answers: list[Any] = []
    try:
        answers.extend(_work(_items[position]) for position in batch)
    except Exception as error:
        return answers, error
    return answers, None
