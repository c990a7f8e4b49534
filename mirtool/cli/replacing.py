"""Replaces a file in one step, and leaves nothing behind if that fails or is interrupted."""

from __future__ import annotations

import os
import signal
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

_BUFFER_SIZE = 1 << 18
_OPEN_FILES = "/proc/self/fd"
_INTERRUPTIONS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def replace_file(path: str, chunks: Iterable[bytes]) -> None:
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, f".mirtool-{os.urandom(6).hex()}.tmp")
    with _interruptions_put_off():
        try:
            nameless = _nameless_file(folder)
            with open(temporary if nameless is None else nameless, "xb", _BUFFER_SIZE) as file:
                _copy_permissions(path, temporary if nameless is None else nameless)
                file.writelines(chunks)
                file.flush()
                if nameless is not None:  # only with a `src_dir_fd` does Python follow the link in /proc
                    os.link(f"{_OPEN_FILES}/{nameless}", temporary, src_dir_fd=nameless)
            os.replace(temporary, path)
        finally:
            with suppress(OSError):
                os.unlink(temporary)


def _nameless_file(folder: str) -> int | None:
    """Not even SIGKILL leaves such a file behind. Only Linux has them, and not on every file system."""
    if sys.platform == "linux" and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _copy_permissions(path: str, new: str | int) -> None:
    if not os.path.lexists(path):
        return
    old = os.stat(path)
    if sys.platform != "win32":
        with suppress(OSError):  # any member may give a file to its group, but only root to its owner
            os.chown(new, -1, old.st_gid)
            os.chown(new, old.st_uid, -1)
    os.chmod(new, stat.S_IMODE(old.st_mode))


@contextmanager
def _interruptions_put_off() -> Iterator[None]:
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in _INTERRUPTIONS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in received:
            signal.raise_signal(got)
