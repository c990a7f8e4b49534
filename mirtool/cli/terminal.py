"""Colours, tables and progress bars. rich is slow to import, so only a terminal or a table brings it in."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, TextIO, TypeVar

from .messages import printable
from .streams import write_standard_output

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")

_PATIENCE = 0.7  # seconds of work before a progress bar appears
PIPE_WIDTH = 200
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def is_colourful(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def console(stream: TextIO) -> Console:
    """Users' text is never taken for markup."""
    from rich.console import Console

    on_terminal = stream.isatty()
    return Console(
        file=stream,
        force_terminal=on_terminal,
        width=None if on_terminal else PIPE_WIDTH,
        color_system="auto" if is_colourful(stream) else None,
        no_color=not is_colourful(stream),  # rich 13 takes an empty NO_COLOR for one that is set
        markup=False,
        emoji=False,
        highlight=False,
    )


def show_diff(diff: str) -> None:
    if not sys.stdout.isatty():
        write_standard_output(diff)
        return
    from rich.text import Text

    text = Text()
    for line in diff.splitlines():
        style = "bold" if line.startswith(("--- ", "+++ ")) else _DIFF_STYLES.get(line[:1], "")
        text.append(printable(line.expandtabs()) + "\n", style)
    console(sys.stdout).print(text, end="", soft_wrap=True)


def show_table(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is aligned to the right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    renderer = console(stream)
    renderer.file = rendered = io.StringIO()
    renderer.print(table)
    write = write_standard_output if stream is sys.stdout else stream.write  # reports a full disk, as rich does not
    write("".join(f"{line.rstrip()}\n" for line in rendered.getvalue().splitlines()))


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Show a spinner for work of unknown length, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.text import Text

    with console(sys.stderr).status(Text(doing)) as status:
        status.console.show_cursor()  # a signal would leave it hidden
        yield


def with_progress(items: Iterable[Item], total: int) -> Iterator[Item]:
    """Pass the items on; once they have taken a while, show a bar if standard error is a terminal."""
    remaining, start, done = iter(items), monotonic(), 0
    on_terminal = sys.stderr.isatty()
    for done, item in enumerate(remaining, 1):  # noqa: B007
        yield item
        if on_terminal and monotonic() - start > _PATIENCE:
            break
    if done < total:
        from rich.progress import Progress

        with Progress(console=console(sys.stderr), transient=True, redirect_stdout=False) as progress:
            progress.console.show_cursor()  # a signal would leave it hidden
            bar = progress.add_task("Working", total=total, completed=done)
            for item in remaining:
                yield item
                progress.advance(bar)
