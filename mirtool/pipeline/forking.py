"""Worker processes made by `fork`. They inherit the work and the warm caches, so only numbers travel to them."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from mirtool.errors import MirError

_TICKET_SIZE = 2  # bytes
_LENGTH_SIZE = 8
_PIPE_SIZE = 1 << 20  # a worker can go on before its result is read

Results = Generator[tuple[int, Any], None, None]


def forked_results(work: Callable[[int], Any], tickets: Sequence[int], jobs: int) -> Results:
    """Each ticket with its result, as they finish. Ends early if a worker dies. The tickets must fit in a pipe."""
    with ExitStack() as cleanup:
        try:
            channels = _start_workers(work, tickets, jobs, cleanup)
        except OSError as error:
            raise MirError(f"cannot start {jobs} worker processes: {error.strerror}; try -j 1") from None
        readable = select.poll()
        for channel in channels:
            readable.register(channel, select.POLLIN)
        while True:
            for channel, _ in readable.poll():
                try:
                    yield pickle.loads(_read(channel, int.from_bytes(_read(channel, _LENGTH_SIZE))))
                except EOFError:
                    return


def _start_workers(work: Callable[[int], Any], tickets: Sequence[int], jobs: int, cleanup: ExitStack) -> list[int]:
    queue, filler = os.pipe()
    cleanup.callback(os.close, queue)
    with open(filler, "wb") as file:
        file.write(b"".join(ticket.to_bytes(_TICKET_SIZE) for ticket in tickets))
    lifeline = os.pipe()  # never written: it closes when this process ends, however it ends
    for end in lifeline:
        cleanup.callback(os.close, end)
    sys.stdout.flush()
    sys.stderr.flush()
    channels = []
    for _ in range(jobs):
        channel, outlet = os.pipe()
        cleanup.callback(os.close, channel)
        with suppress(OSError):
            fcntl.fcntl(channel, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        try:
            process = os.fork()
            if not process:
                _serve(work, queue, outlet, lifeline)
        finally:
            os.close(outlet)
        cleanup.callback(_stop, process)
        channels.append(channel)
    return channels


def _serve(work: Callable[[int], Any], queue: int, outlet: int, lifeline: tuple[int, int]) -> NoReturn:
    """A worker lives until it is killed or the parent ends, so a channel that closes always means a death."""
    try:
        gc.freeze()  # a collection would copy every inherited page
        os.close(lifeline[1])
        watcher = threading.Thread(target=_exit_on_close, args=[lifeline[0]])
        watcher.start()
        with open(outlet, "wb", closefd=False) as results:
            while taken := os.read(queue, _TICKET_SIZE):
                ticket = int.from_bytes(taken)
                message = pickle.dumps((ticket, work(ticket)))
                sys.stderr.flush()
                results.writelines([len(message).to_bytes(_LENGTH_SIZE), message])
                results.flush()
        watcher.join()
    finally:
        os._exit(1)


def _exit_on_close(pipe: int) -> NoReturn:
    os.read(pipe, 1)
    os._exit(1)


def _read(channel: int, size: int) -> bytes:
    parts = []
    while size:
        parts.append(os.read(channel, min(size, _PIPE_SIZE)))
        if not parts[-1]:
            raise EOFError
        size -= len(parts[-1])
    return b"".join(parts)


def _stop(process: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # where SIGCHLD is ignored, the system does the waiting
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
