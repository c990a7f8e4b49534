"""`mirtool passes`."""

from __future__ import annotations

import textwrap

import click

from mirtool.driver.places import places_of
from mirtool.errors import MirError
from mirtool.pipeline.registry import (
    LLVM_NAMES,
    load_passes,
    option_defaults,
    pass_class,
    pass_names,
    rule_names,
    user_pass_names,
)
from mirtool.targets.selection import TargetFlags

from . import options
from .messages import report


@click.command(epilog="Example: mirtool passes")
@options.load_option
@options.target_options
def command(load: tuple[str, ...], target: TargetFlags) -> None:
    """List every pass, with its targets and options."""
    loaded = load_passes(load)
    for name in [*pass_names(), *user_pass_names(loaded)]:
        try:
            kind = pass_class(name, loaded)
        except MirError as error:  # one broken package must not hide the other passes
            report("warning", error.message)
            continue
        summary = (kind.__doc__ or "").strip().partition("\n")[0]
        if summary.startswith(f"{kind.__name__}("):  # what `dataclass` writes for a missing docstring
            summary = ""
        click.echo(f"{name:<15} {summary}".rstrip())
        details = {
            "targets": kind.targets or ["any"],
            "LLVM's name": [alias for alias, ours in LLVM_NAMES.items() if ours == name],
            "place in llc": [] if kind.llc_refusal else [" or ".join(places_of(kind))],
            "options": [f"{option}={_spelt(default)}" for option, default in option_defaults(kind).items()]
            + [f"no-{rule}" for rule in rule_names(kind)],
        }
        for title, words in details.items():
            if words:
                line = f"{title}: {', '.join(words)}"
                click.echo(
                    textwrap.fill(
                        line, 100, initial_indent=" " * 16, subsequent_indent=" " * 18, break_on_hyphens=False
                    )
                )


def _spelt(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
