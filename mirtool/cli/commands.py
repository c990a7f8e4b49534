"""The group of commands. Each lives in its own module, which is imported only when the command is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from mirtool.errors import MirError, suggestion

from .messages import BAD_INPUT, SourceError, report, report_error

_COMMANDS = (
    "opt",
    "llc",
    "passes",
    "fmt",
    "verify",
    "run",
    "equiv",
    "validate",
    "reduce",
    "check",
    "diff",
    "analyze",
    "cfg",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if not ctx.resilient_parsing and (hint := suggestion(cmd_name, _COMMANDS)):
                ctx.fail(f"no such command '{cmd_name}'{hint}")
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        with _reporting_errors():  # shell completion prints from here
            return super().main(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _reporting_errors():  # --help and --version print from here
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> object:
        with _reporting_errors():
            return super().invoke(ctx)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except (SourceError, MirError) as error:
        report_error(error)
        raise SystemExit(BAD_INPUT) from None
    except MemoryError:
        report("error", "out of memory")
        raise SystemExit(BAD_INPUT) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: mirtool opt kernel.mir --passes=fold,lower-cf --diff",
)
@click.version_option(package_name="mirtool", prog_name="mirtool")
def mirtool() -> None:
    """Optimize, check and run LLVM's Machine IR (MIR) as text. Only llc and validate need LLVM."""
