"""`mirtool reduce`: shrink a file while a test keeps succeeding."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

import click

from mirtool.errors import MirError
from mirtool.reduce.draft import Draft
from mirtool.reduce.search import Search
from mirtool.reduce.tester import StoppedError, Tester
from mirtool.targets.selection import TargetFlags

from . import options
from .flow import choose_tasks
from .messages import SourceError, report
from .streams import INTERRUPTIONS, STANDARD_STREAM, Source, is_stream, read_source, write_result
from .terminal import console

_FIRST_LIMIT = 600.0  # seconds
_LEAST_LIMIT = 10.0
_SLOWDOWN = 10
_SHOWN_OUTPUT = 2000  # characters
_SHELL_WORDS = frozenset({"|", "||", "&&", ";", "!", ">", "<", "2>&1"})


@click.command("reduce", epilog="Example: mirtool reduce crash.mir --test ./still-crashes.sh -o small.mir")
@click.argument("file", type=options.INPUT_PATH)
@click.option(
    "--test",
    required=True,
    metavar="COMMAND",
    help="Gets a candidate's path as its last argument, and exits with 0 if the candidate still shows the fault.",
)
@options.output_option
@click.option("-j", "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Tests at a time. Default: 1.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True, max=1e6),
    metavar="SECONDS",
    help="A test that takes longer has failed. Default: ten times what the input takes, and at least 10.",
)
@options.target_options
def command(file: str, test: str, output: str | None, jobs: int, timeout: float | None, target: TargetFlags) -> None:
    """Shrink a file for as long as a test command succeeds on it."""
    words = _command_words(test)
    source = read_source(file)
    if output and STANDARD_STREAM not in (file, output) and os.path.exists(output) and os.path.samefile(file, output):
        raise click.UsageError("-o names the input, which reduce never changes")
    choose_tasks([(source, source.module())], target, ())
    original = Draft(source.text, target)
    is_file = output not in (None, STANDARD_STREAM, "/dev/stdout") and not is_stream(output or "")
    with _stopping_on_signals() as on_signal, tempfile.TemporaryDirectory(prefix="mirtool-reduce-") as scratch:
        name = Path(file).name if file.endswith(".mir") else "candidate.mir"  # llc goes by the suffix
        tester = Tester(words, Path(scratch), name, timeout or _FIRST_LIMIT)
        on_signal(tester.stop)
        try:
            seconds = _test_input(tester, source, test, Path(scratch, "log"))
            tester.seconds = timeout or max(_LEAST_LIMIT, _SLOWDOWN * seconds)
            best = _search(original, tester, jobs, output if is_file else os.path.join(scratch, "best.mir"))
        finally:
            tester.cancel()
        if not is_file:
            write_result(output, best.text)
        if tester.timeouts:
            report("note", f"{tester.timeouts} of the tests ran into the limit of {tester.seconds:g} s; see --timeout")
        report("note", f"reduced {_size(original)} to {_size(best)} in {tester.runs:,} tests", source.name)


def _command_words(test: str) -> list[str]:
    """As in llvm-reduce, a script may be named by its bare path."""
    try:
        words = [test] if os.path.isfile(test) else shlex.split(test)
    except ValueError as error:
        raise click.BadParameter(str(error).lower(), param_hint="--test") from None
    if not words:
        raise click.BadParameter("the command is empty", param_hint="--test")
    if os.path.isfile(words[0]) and not shutil.which(words[0]):
        words[0] = os.path.abspath(words[0])
    return words


@contextmanager
def _stopping_on_signals() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields a way to say what a signal stops. The signal takes its course once everything is tidy."""
    received: list[int] = []
    stops: list[Callable[[], None]] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        for stop in stops:
            stop()

    def register(stop: Callable[[], None]) -> None:
        stops.append(stop)
        if received:
            stop()

    heeded = [number for number in INTERRUPTIONS if signal.getsignal(number) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, handle) for number in heeded}
    try:
        with suppress(StoppedError):
            yield register
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _test_input(tester: Tester, source: Source, test: str, log: Path) -> float:
    """Returns the seconds that it took."""
    start = monotonic()
    trial = tester.start(source.text, log)
    if tester.passes(trial):
        return monotonic() - start
    status = trial.process.returncode
    how = f"exits with {status}" if status > 0 else f"is ended by signal {-status}"
    if trial.timed_out:
        how = f"takes more than {tester.seconds:g} s"
    message = f"the test {how} on the input itself; it must exit with 0 while the fault shows"
    if not _SHELL_WORDS.isdisjoint(test.split()):
        message += "\nno shell reads the command: put it in a script, or write sh -c '... \"$0\"'"
    if printed := log.read_text(errors="replace")[-_SHOWN_OUTPUT:].strip():
        message += f"\nit printed:\n{printed}"
    raise SourceError(source.name, source.text, MirError(message))


def _search(original: Draft, tester: Tester, jobs: int, path: str | None) -> Draft:
    write_result(path, original.text)
    with _status_line() as status:

        def show(step: str) -> None:
            status(lambda: f"{search.best.text.count(chr(10)):,} lines after {tester.runs:,} tests; trying {step}")

        search = Search(original, tester, jobs, lambda draft: write_result(path, draft.text), show)
        with suppress(StoppedError):
            search.run()
    return search.best


@contextmanager
def _status_line() -> Iterator[Callable[[Callable[[], str]], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console(sys.stderr), transient=True, redirect_stdout=False) as progress:
        line = progress.add_task("", total=None)
        yield lambda describe: progress.update(line, description=describe())


def _size(draft: Draft) -> str:
    lines = draft.text.count("\n")
    return f"{lines:,} line{'s' * (lines != 1)}"
