"""The command line. Each command lives in its own module, which is imported only when the command is used."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module

import click

from mirtool.errors import MirError, suggestion

from .messages import BAD_INPUT, SourceError, report_error

_COMMANDS = ("opt", "passes", "fmt", "verify", "run", "equiv", "check", "diff", "analyze", "cfg")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if not ctx.resilient_parsing and (hint := suggestion(cmd_name, _COMMANDS)):
                ctx.fail(f"no such command '{cmd_name}'{hint}")
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (SourceError, MirError) as error:
            report_error(error)
            ctx.exit(BAD_INPUT)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
            ctx.exit(0)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Example: mirtool opt kernel.mir --passes=fold,lower-cf --diff",
)
@click.version_option(package_name="mirtool", prog_name="mirtool")
def mirtool() -> None:
    """Optimize LLVM Machine IR text, without LLVM."""


def main() -> None:
    # The IR is a web of long-lived objects, which frequent collections would walk again and again.
    gc.set_threshold(500_000, 50, 50)
    if "_MIRTOOL_COMPLETE" in os.environ:
        from .shells import register_shells

        register_shells()
    try:
        mirtool(prog_name="mirtool")
    finally:
        gc.freeze()  # spares the collection at exit
