"""What the shell offers as the value of an option."""

from __future__ import annotations

import click

from mirtool.machine import select_machine
from mirtool.machine.triples import ARCH_OF_TRIPLE


def complete_passes(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Completes the last name of a list."""
    from mirtool.pipeline.registry import pass_names

    earlier, comma, last = typed.rpartition(",")
    return [earlier + comma + name for name in pass_names() if name.startswith(last)]


def complete_cpus(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """The CPUs of `--mtriple`, or of every back end without it."""
    triple = ctx.params.get("mtriple")
    triples = [triple] if triple else {arch: name for name, arch in ARCH_OF_TRIPLE.items()}.values()
    return sorted({cpu for each in triples for cpu in select_machine(each).known_cpus if cpu.startswith(typed)})
