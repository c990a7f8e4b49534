"""The user's llc: finding it, reading its arguments, asking for its pipeline, and running it.

Input and output go through pipes, so there is no temporary file to leave behind, however a run ends.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from mirtool.errors import MirError

TABLES_VERSION = 22
LIMITS = ("start-before", "start-after", "stop-before", "stop-after", "run-pass")

_VALUED = {*LIMITS, "o", "x", "I", "M", "mtriple", "march", "mcpu", "mattr", "filetype"}
_PIPELINE = b"Pass Arguments:"
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class LlcError(Exception):
    """llc failed. `status` is as a shell gives it, and `messages` is llc's standard error."""

    def __init__(self, status: int, messages: bytes) -> None:
        super().__init__(status, messages)
        self.status = status if status >= 0 else 128 - status
        self.messages = messages


class Output(NamedTuple):
    data: bytes
    messages: bytes


@dataclass
class Arguments:
    """llc's command line, with response files expanded."""

    input: str = "-"
    output: str | None = None
    language: str = ""  # of `-x`
    flags: list[str] = field(default_factory=list)  # for every run: all but the input, `-o`, `-x` and `LIMITS`
    limits: list[str] = field(default_factory=list)  # those of `LIMITS`, each as `-name=value`

    def value(self, name: str) -> str | None:
        """The last value of an option; empty for a bare switch, and None if it is not given."""
        return next(reversed(self.values(name)), None)

    def values(self, name: str) -> list[str]:
        options = (word.lstrip("-").partition("=") for word in (*self.flags, *self.limits))
        return [value for key, _, value in options if key == name]

    @property
    def is_mir(self) -> bool:
        return self.language == "mir" or (not self.language and self.input.endswith(".mir"))

    @property
    def source(self) -> list[str]:
        """The words that name the input."""
        path = os.path.join(".", self.input) if self.input.startswith("-") and self.input != "-" else self.input
        return [f"-x={self.language}", path] if self.language else [path]


@dataclass(frozen=True)
class Llc:
    program: str

    @classmethod
    def find(cls, program: str | None = None) -> Llc:
        """`program` is that of `--llc`. Without it or `$MIRTOOL_LLC`, the llc of our tables' version is preferred."""
        program = program or os.environ.get("MIRTOOL_LLC")
        for name in [program] if program else [f"llc-{TABLES_VERSION}", "llc"]:
            if shutil.which(name):
                return cls(name)
        wanted = f"'{program}'" if program else f"llc-{TABLES_VERSION} or llc"
        raise MirError(f"cannot find {wanted}; install LLVM {TABLES_VERSION}, or name its llc with --llc")

    @cached_property
    def version(self) -> int | None:
        found = re.search(rb"LLVM version (\d+)", self.run(["--version"]).data)
        return int(found[1]) if found else None

    def require_version(self) -> None:
        """Opcodes change their operands from one version to the next."""
        if self.version != TABLES_VERSION:
            found = f"is LLVM {self.version}" if self.version else "names no LLVM version"
            raise MirError(
                f"'{self.program}' {found}, and mirtool's tables fit LLVM {TABLES_VERSION}; name that llc with --llc"
            )

    def split(self, words: Sequence[str]) -> Arguments:
        arguments, inputs = Arguments(), []
        left = expand_response_files(words)
        while left:
            word = left.pop(0)
            if word == "--":
                inputs += left
                break
            if word == "-" or not word.startswith("-"):
                inputs.append(word)
                continue
            name, equals, value = word.lstrip("-").partition("=")
            if not equals and left and self._takes(name, left[0]):
                value = left.pop(0)
                word = f"-{name}={value}"
            elif not equals and name in _VALUED:
                raise MirError(f"llc's option {word} needs a value")
            if name == "o":
                arguments.output = value
            elif name == "x":
                arguments.language = value
            elif name in LIMITS:
                arguments.limits.append(f"-{name}={value}")
            else:
                arguments.flags.append(word)
        if len(inputs) > 1:
            raise MirError(f"llc takes one input file, not {' and '.join(inputs)}")
        arguments.input = inputs[0] if inputs else "-"
        return arguments

    def _takes(self, name: str, following: str) -> bool:
        """Whether the next word is an option's value. llc is asked only if that word is no option and no input."""
        if name in _VALUED:
            return True
        is_input = following.endswith((".ll", ".bc", ".mir"))
        return not (is_input or re.match(r"-(?!\d)", following)) and name in self._valued_options

    @cached_property
    def _valued_options(self) -> set[str]:
        return set(re.findall(r"(?m)^  --?([\w.-]+)[= ]<", self.run(["--help-hidden"]).data.decode(errors="replace")))

    def pipeline(self, words: Sequence[str], stdin: bytes | None = None) -> list[str]:
        """The passes and analyses that llc would run, in order. `words` has flags and input, but no `-o`.

        llc lists them before it runs the first, and is ended there.
        """
        with self.started([*words, "-debug-pass=Arguments", "-o", "-"], stdin, subprocess.DEVNULL) as process:
            assert process.stderr is not None
            messages = []
            for line in process.stderr:
                if line.startswith(_PIPELINE):
                    return [word.removeprefix("-") for word in line[len(_PIPELINE) :].decode().split()]
                messages.append(line)
            if process.wait():
                raise LlcError(process.returncode, b"".join(messages))
        raise MirError(f"'{self.program}' does not list its passes with these flags")

    def run(self, words: Sequence[str], stdin: bytes | None = None, files: Sequence[int] = ()) -> Output:
        """Raises `LlcError` unless llc succeeds. It inherits the open `files`."""
        with self.started(words, stdin, files=files) as process:
            data, messages = process.communicate()
        if process.returncode:
            raise LlcError(process.returncode, messages)
        return Output(data, messages)

    def run_each(self, words: Sequence[str], inputs: Sequence[bytes]) -> list[Output] | None:
        """One run for each standard input, all at once. None if any fails."""
        from concurrent.futures import ThreadPoolExecutor

        starts = [partial(self._start, words, stdin, subprocess.PIPE, ()) for stdin in inputs]
        with ThreadPoolExecutor(len(inputs)) as readers, _running(starts) as processes:
            outputs = [Output(*output) for output in readers.map(subprocess.Popen.communicate, processes)]
            return None if any(process.returncode for process in processes) else outputs

    @contextmanager
    def started(
        self,
        words: Sequence[str],
        stdin: bytes | None = None,
        stdout: int | IO[bytes] = subprocess.PIPE,
        files: Sequence[int] = (),
    ) -> Iterator[subprocess.Popen[bytes]]:
        """A running llc, with its standard error on a pipe. It is ended with the block, or with this process."""
        with _running([partial(self._start, words, stdin, stdout, files)]) as (process,):
            yield process

    def _start(
        self, words: Sequence[str], stdin: bytes | None, stdout: int | IO[bytes], files: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        try:
            with TemporaryFile() as source:  # it has no name; unlike a pipe, it need not be fed while we read
                source.write(stdin or b"")
                source.seek(0)
                command = [self.program, *words]
                return subprocess.Popen(command, stdin=source, stdout=stdout, stderr=subprocess.PIPE, pass_fds=files)
        except OSError as error:
            raise MirError(f"cannot run '{self.program}': {error.strerror}") from None


@contextmanager
def _running(starts: Sequence[Callable[[], subprocess.Popen[bytes]]]) -> Iterator[list[subprocess.Popen[bytes]]]:
    """A signal that would end this process waits until the children have started, and ends them first."""
    children: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def end(number: int, _: object = None) -> None:
        received.append(number)
        if len(children) == len(starts):
            for child in children:
                child.kill()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in _ENDINGS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, end)
    try:
        with ExitStack() as stack:
            for start in starts:
                children.append(stack.enter_context(start()))
                stack.callback(children[-1].kill)
            if received:
                end(received[0])
            yield children
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def standard_input(arguments: Arguments) -> bytes | None:
    """What each run of llc must be fed.

    A pipe can be read only once, so it becomes standard input too. So does a file with a BOM, which llc refuses.
    """
    if arguments.input == "-":
        return sys.stdin.buffer.read().removeprefix(BOM_UTF8)
    is_file = os.path.isfile(arguments.input) and not arguments.input.startswith(("/dev/", "/proc/"))
    try:
        with open(arguments.input, "rb") as file:
            if is_file and not file.peek().startswith(BOM_UTF8):
                return None
            data = file.read().removeprefix(BOM_UTF8)
    except OSError:
        return None  # llc says what is wrong
    if is_file and not arguments.is_mir:
        data = source_naming(arguments) + data
    arguments.language, arguments.input = "mir" if arguments.is_mir else arguments.language, "-"
    return data


def source_naming(arguments: Arguments) -> bytes:
    """Put before textual IR, it gives the module the name that it would get from its file. It adds no line."""
    name = "".join(f"\\{byte:02X}" for byte in os.fsencode(arguments.source[-1]))
    return f'source_filename = "{name}" '.encode()


def expand_response_files(words: Sequence[str], within: tuple[str, ...] = ()) -> list[str]:
    """As for llc, `@name` is an ordinary word if there is no such file."""
    expanded = []
    for word in words:
        if not (word.startswith("@") and os.path.exists(word[1:])):
            expanded.append(word)
            continue
        if word in within:
            raise MirError(f"the response file {word[1:]} includes itself")
        try:
            with open(word[1:], encoding="utf-8-sig", errors="surrogateescape") as file:
                inner = shlex.split(file.read())
        except (OSError, ValueError) as error:
            raise MirError(f"cannot read the response file {word[1:]}: {error}") from None
        expanded += expand_response_files(inner, (*within, word))
    return expanded
