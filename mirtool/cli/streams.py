"""Reads input files and writes results. Bytes that are not UTF-8 pass through unchanged."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from mirtool.errors import MirError
from mirtool.syntax import Module, read_module

from .messages import SourceError
from .replacing import replace_file

MAX_FILE_SIZE = 200_000_000
STANDARD_STREAM = "-"

_CHUNK_SIZE = 1 << 24
_OPEN_STREAMS = ("/dev/stderr", "/dev/fd/", "/proc/self/fd/")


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

    def module(self) -> Module:
        with self.locating_errors():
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
        if _is_stream(path) or not os.path.basename(path):  # `open` refuses a folder's name
            with open(path, "ab") as file:
                file.writelines(_encoded(text))
        else:
            replace_file(os.path.realpath(path), _encoded(text))
    except BrokenPipeError:
        pass  # as on standard output
    except OSError as error:
        raise SourceError(path, "", MirError(f"cannot write this file: {error.strerror}")) from None


def _is_stream(path: str) -> bool:
    """A device, a pipe, or a file that the shell has opened: these cannot be replaced."""
    return path.startswith(_OPEN_STREAMS) or (os.path.exists(path) and not os.path.isfile(path))


def _encoded(text: str | Iterable[str]) -> Iterator[bytes]:
    return (piece.encode(errors="surrogateescape") for piece in ([text] if isinstance(text, str) else text))
