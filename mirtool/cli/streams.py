"""Reads input files and writes results. Bytes that are not UTF-8 pass through unchanged.

A file is replaced in one step, and nothing is left behind if that fails or is interrupted. The standard streams fail
in one way, whoever writes to them: click, rich, a command or a user's pass.
"""

from __future__ import annotations

import io
import os
import signal
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple, TextIO

from mirtool.errors import MirError
from mirtool.syntax import Module, read_module

from .messages import SourceError

MAX_FILE_SIZE = 200_000_000
STANDARD_STREAM = "-"

_CHUNK_SIZE = 1 << 24
_OPEN_STREAMS = ("/dev/stderr", "/dev/fd/", "/proc/self/fd/")

_BUFFER_SIZE = 1 << 18
_OPEN_FILES = "/proc/self/fd"
INTERRUPTIONS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Source(NamedTuple):
    path: str
    text: str

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STANDARD_STREAM else self.path

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except MirError as error:
            raise SourceError(self.name, self.text, error) from None

    def module(self, to_translate: bool = False) -> Module:
        with self.locating_errors():
            if to_translate:
                from mirtool.syntax.ir_input import read_to_translate

                return read_to_translate(self.text)
            return read_module(self.text)


def read_source(path: str) -> Source:
    name = Source(path, "").name
    try:
        if path == STANDARD_STREAM:
            data = _read_past_limit(sys.stdin.buffer)
        else:
            with open(path, "rb") as file:
                data = _read_past_limit(file)
    except OSError as error:
        raise SourceError(name, "", MirError(f"cannot read this file: {error.strerror}")) from None
    if len(data) > MAX_FILE_SIZE:
        raise SourceError(name, "", MirError(f"this file is larger than the limit of {MAX_FILE_SIZE:,} bytes"))
    return Source(path, data.decode(errors="surrogateescape"))


def _read_past_limit(file: BinaryIO) -> bytes:
    """In chunks, because one `read` of the limit would reserve that much memory even for a small file."""
    chunks = [file.read(_CHUNK_SIZE)]
    while len(chunks[-1]) == _CHUNK_SIZE and len(chunks) * _CHUNK_SIZE <= MAX_FILE_SIZE:
        chunks.append(file.read(_CHUNK_SIZE))
    return b"".join(chunks)


def write_standard_output(text: str | Iterable[str]) -> None:
    for data in _encoded(text):
        sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def write_result(path: str | None, text: str | Iterable[str]) -> None:
    """Write all of the text, which may come in pieces, or none of it. No path, or `-`, is standard output."""
    if path is None or path in (STANDARD_STREAM, "/dev/stdout"):
        write_standard_output(text)
        return
    try:
        if is_stream(path) or not os.path.basename(path):  # `open` refuses a folder's name
            with open(path, "ab") as file:
                file.writelines(_encoded(text))
        else:
            replace_file(os.path.realpath(path), _encoded(text))
    except BrokenPipeError:
        pass  # as on standard output
    except OSError as error:
        raise SourceError(path, "", MirError(f"cannot write this file: {error.strerror}")) from None


def is_stream(path: str) -> bool:
    """A device, a pipe, or a file that the shell has opened: these cannot be replaced."""
    return path.startswith(_OPEN_STREAMS) or (os.path.exists(path) and not os.path.isfile(path))


def _encoded(text: str | Iterable[str]) -> Iterator[bytes]:
    return (piece.encode(errors="surrogateescape") for piece in ([text] if isinstance(text, str) else text))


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
    handlers = {number: signal.signal(number, lambda got, _: received.append(got)) for number in INTERRUPTIONS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for got in received:
            signal.raise_signal(got)


class _Output(io.FileIO):
    """A failure is raised once. What follows it is dropped, because Python flushes the stream again at exit.

    A closed pipe is no failure: the command goes on unheard, so that its exit code still tells what it found.
    """

    _has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else os.write(self.fileno(), data)
        except OSError as error:
            self._has_failed = True
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise MirError(f"cannot write to standard output: {error.strerror}") from None


class _Messages(io.FileIO):
    """A message that nobody can read must not change the result or the exit code."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return os.write(self.fileno(), data)
        return len(data)


def guard_standard_streams() -> None:
    streams = [sys.stdin, sys.stdout, sys.stderr]
    sys.stdin, output, messages = (stream or _stand_in() for stream in streams)
    sys.stdout, sys.stderr = _guarded(output, _Output), _guarded(messages, _Messages)


def _stand_in() -> TextIO:
    """Takes the number of a closed stream, so that no other file gets it. It cannot be written."""
    return open(os.open(os.devnull, os.O_RDONLY), closefd=False)


def _guarded(stream: TextIO, kind: type[io.FileIO]) -> TextIO:
    """Buffered even under PYTHONUNBUFFERED, where a write may stop half-way without an error."""
    raw = kind(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, "backslashreplace", line_buffering=True)
