"""`mirtool passes`."""

from __future__ import annotations

import textwrap

import click

from mirtool.pipeline.registry import LLVM_NAMES, option_defaults, pass_class, pass_names
from mirtool.targets.selection import TargetFlags

from . import options


@click.command(epilog="Example: mirtool passes")
@options.target_options
def command(target: TargetFlags) -> None:
    """List every pass, with its targets and options."""
    for name in pass_names():
        kind = pass_class(name)
        click.echo(f"{name:<15} {(kind.__doc__ or '').strip().splitlines()[0]}")
        details = {
            "targets": kind.targets or ["any"],
            "LLVM's name": [alias for alias, ours in LLVM_NAMES.items() if ours == name],
            "options": [f"{option}={str(default).lower()}" for option, default in option_defaults(kind).items()]
            + [f"no-{rule}" for rule in kind.rules],
        }
        for title, words in details.items():
            if words:
                line = f"{title}: {', '.join(words)}"
                click.echo(
                    textwrap.fill(
                        line, 100, initial_indent=" " * 16, subsequent_indent=" " * 18, break_on_hyphens=False
                    )
                )
