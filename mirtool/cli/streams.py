"""Reads input files and writes results. Bytes that are not UTF-8 pass through unchanged."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from mirtool.errors import MirError
from mirtool.syntax import Module, read_module

from .messages import SourceError

MAX_FILE_SIZE = 200_000_000
STANDARD_STREAM = "-"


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
    try:
        if path == STANDARD_STREAM:
            data = sys.stdin.buffer.read(MAX_FILE_SIZE + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise SourceError(path, "", MirError(f"cannot read this file: {error.strerror}")) from None
    if len(data) > MAX_FILE_SIZE:
        raise SourceError(path, "", MirError(f"this file is larger than the limit of {MAX_FILE_SIZE:,} bytes"))
    return Source(path, data.decode(errors="surrogateescape"))


def write_standard_output(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MirError(f"cannot write to standard output: {error.strerror}") from None


def write_result(path: str | None, text: str) -> None:
    """Write all of the text or none of it. No path, or `-`, is standard output."""
    if path is None or path == STANDARD_STREAM:
        write_standard_output(text)
        return
    data = text.encode(errors="surrogateescape")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
            with open(path, "wb") as file:
                file.write(data)
        else:
            _replace_file(os.path.realpath(path), data)
    except OSError as error:
        raise SourceError(path, "", MirError(f"cannot write this file: {error.strerror}")) from None


def _replace_file(path: str, data: bytes) -> None:
    temporary = os.path.join(os.path.dirname(path), f".mirtool-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(path):
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            file.write(data)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
