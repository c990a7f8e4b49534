"""Worker processes for systems where `fork` is missing or unsafe. Each one starts afresh and is sent all the work."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any


def spawned_results(
    work: Callable[[int], Any], tickets: Sequence[int], jobs: int
) -> Generator[tuple[int, Any], None, None]:
    """Each ticket with its result, as they finish. Ends early if a worker dies."""
    context = multiprocessing.get_context("spawn")
    waiting = list(reversed(tickets))
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        channels: list[Any] = []
        for _ in range(jobs):
            ours, theirs = context.Pipe()
            channels.append(cleanup.enter_context(ours))
            with theirs:
                process = context.Process(target=_serve, args=(work, theirs), daemon=True)
                process.start()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
        ready = channels
        while True:
            for channel in ready[: len(waiting)]:
                channel.send(waiting.pop())
            arrived = wait(channels)
            ready = [channel for channel in channels if channel in arrived]
            yield from [channel.recv() for channel in ready]


def _serve(work: Callable[[int], Any], channel: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            ticket = channel.recv()
            channel.send((ticket, work(ticket)))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
