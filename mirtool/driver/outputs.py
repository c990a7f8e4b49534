"""The files that llc would have written. They are gathered from its runs, and written only once all went well."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import NamedTuple

from .llc import Arguments, Llc

_REMARKS, _TRACE = "pass-remarks-output", "time-trace-file"
_COFF_MACHINES = (b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\xc4\x01")


class Run(NamedTuple):
    data: bytes
    messages: bytes
    beside: dict[str, bytes]  # by the option that names the file

    @property
    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")


def side_options(arguments: Arguments) -> list[str]:
    """Remarks in bitstream form cannot be joined, and an object may hold their path. So llc writes those itself."""
    options = [name for name in ("split-dwarf-output", _REMARKS) if arguments.value(name)]
    if arguments.value("pass-remarks-format") == "bitstream" and _REMARKS in options:
        options.remove(_REMARKS)
    return options + [_TRACE] * (arguments.value("time-trace") in ("", "1", "true"))


def plain_flags(arguments: Arguments) -> list[str]:
    """llc's flags without those that name a file beside the output."""
    options = side_options(arguments)
    return [flag for flag in arguments.flags if flag.lstrip("-").partition("=")[0] not in options]


def captured_run(llc: Llc, arguments: Arguments, words: Sequence[str], stdin: bytes | None) -> Run:
    """Runs llc with the user's flags and `words`. It writes to pipes, and to files that have no name."""
    with ExitStack() as stack:
        files = {option: stack.enter_context(TemporaryFile()) for option in side_options(arguments)}
        redirected = [f"-{option}=/dev/fd/{file.fileno()}" for option, file in files.items()]
        numbers = [file.fileno() for file in files.values()]
        output = llc.run([*plain_flags(arguments), *redirected, "-o", "-", *words], stdin, numbers)
        for file in files.values():
            file.seek(0)
        return Run(output.data, output.messages, {option: file.read() for option, file in files.items()})


def files_to_write(arguments: Arguments, runs: Sequence[Run]) -> list[tuple[str, bytes]]:
    """By path, with the main output last, for a build tool takes that as the sign of success."""
    last, files = runs[-1], []
    main = _output_path(arguments, last.data)
    for option, data in last.beside.items():
        path = arguments.value(option) or f"{'out' if main == '-' else main}.time-trace"
        files.append((path, b"".join(run.beside[option] for run in runs) if option == _REMARKS else data))
    return [*files, (main, last.data)]


def _output_path(arguments: Arguments, data: bytes) -> str:
    filetype = arguments.value("filetype")
    if arguments.output or arguments.input == "-" or filetype == "null":
        return arguments.output or "-"
    suffix = ".s" if filetype != "obj" else ".obj" if data.startswith(_COFF_MACHINES) else ".o"
    return re.sub(r"\.(ll|bc|mir)\Z", "", arguments.input) + suffix
