"""Makes the standard streams fail in one way, whoever writes to them: click, rich, a command or a user's pass."""

from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from mirtool.errors import MirError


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
