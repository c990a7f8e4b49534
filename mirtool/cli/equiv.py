"""`mirtool equiv`."""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from functools import partial
from typing import NamedTuple

import click

from mirtool.checks.equivalence import DEFAULT_PROOF_SECONDS, KINDS, Verdict, compare, shell_command
from mirtool.errors import MirError
from mirtool.execution.kernel import Launch, LaunchUsageError, launching
from mirtool.pipeline.runner import Task
from mirtool.pipeline.workers import available_cores, map_in_workers
from mirtool.syntax import read_function
from mirtool.targets.selection import TargetFlags

from . import options
from .flow import choose_tasks
from .launch import launch_options, write_buffers
from .messages import FOUND_SOMETHING, LEFT_UNCHECKED, SourceError, printable
from .streams import STANDARD_STREAM, Source, read_source

_WORTH_WORKERS = 8  # functions


class _Pair(NamedTuple):
    name: str
    before: Task | None
    after: Task | None
    flags: tuple[TargetFlags, ...]  # with which `run` finds each side's target


class _Unreadable(NamedTuple):
    side: int
    error: MirError


@click.command(epilog="Example: mirtool equiv kernel.mir optimized.mir")
@click.argument("before", type=options.INPUT_PATH)
@click.argument("after", type=options.INPUT_PATH)
@options.function_option
@launch_options
@options.strict_option
@click.option("--seed", type=int, default=0, help="Decides the inputs that are tried.")
@click.option(
    "--proof-seconds",
    type=click.FloatRange(min=0, max=1e6),
    default=DEFAULT_PROOF_SECONDS,
    show_default=True,
    help="The solver's time for each function; 0 only tests.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON.")
@options.jobs_option
@options.target_options
def command(
    before: str,
    after: str,
    patterns: tuple[str, ...],
    launch: Launch | None,
    strict: bool,
    seed: int,
    proof_seconds: float,
    as_json: bool,
    jobs: int | None,
    target: TargetFlags,
) -> None:
    """Check that each function of AFTER does what it did in BEFORE.

    Each is proved, tested, differs (exit code 1) or is unchecked (exit code 3).
    """
    if before == after == STANDARD_STREAM:
        raise click.UsageError("only one of the two files can be standard input")
    sources = read_source(before), read_source(after)
    pairs = _pairs(sources, patterns, target)
    if launch and len(pairs) > 1:
        raise click.UsageError(f"a launch is for one kernel, and there are {len(pairs):,} functions: give --function")
    jobs = jobs or (available_cores() if len(pairs) >= _WORTH_WORKERS else 1)
    counts: Counter[str] = Counter()
    entries = []
    for pair, verdict in zip(
        pairs, map_in_workers(partial(_check, seed, proof_seconds, launch), pairs, jobs), strict=True
    ):
        if isinstance(verdict, _Unreadable):
            raise SourceError(sources[verdict.side].name, sources[verdict.side].text, verdict.error)
        counts[verdict.kind] += 1
        commands = _run_commands(sources, pair, verdict)
        entries.append(_entry(pair.name, verdict, commands))
        if not as_json:
            summary = printable(f"{pair.name}: {verdict.kind}: {verdict.detail}".replace("\n", " "))
            click.echo("\n  ".join([summary, *commands]))
    if as_json:
        click.echo(json.dumps({"functions": entries}))
    elif len(pairs) != 1:
        click.echo(", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS), err=True)
    if counts["differs"] or (strict and counts["unchecked"]):
        raise click.exceptions.Exit(FOUND_SOMETHING if counts["differs"] else LEFT_UNCHECKED)


def _pairs(sources: tuple[Source, Source], patterns: tuple[str, ...], target: TargetFlags) -> list[_Pair]:
    sides = choose_tasks([(source, source.module()) for source in sources], target, patterns)
    old, new = ({task.document.name: task for task in side} for side in sides)
    if not (old or new):
        raise MirError("neither file has a machine function, so there is nothing to compare")
    return [_pair(name, old.get(name), new.get(name), target) for name in {**old, **new}]


def _pair(name: str, old: Task | None, new: Task | None, target: TargetFlags) -> _Pair:
    if old is None or new is None:
        return _Pair(name, old, new, ())
    tasks = _with_target(old, new), _with_target(new, old)
    flags = (target if task in (old, new) else TargetFlags(*task.machine.arguments) for task in tasks)
    return _Pair(name, tasks[0], tasks[1], tuple(flags))


def _with_target(task: Task, other: Task) -> Task:
    """llc drops the RUN line, so one file may be alone in naming the target or the CPU."""
    own, theirs = task.machine, other.machine
    says_less = not own.triple or (own.arch == theirs.arch and not own.cpu and bool(theirs.cpu))
    return task._replace(machine=theirs) if says_less else task


def _check(seed: int, proof_seconds: float, launch: Launch | None, pair: _Pair) -> Verdict | _Unreadable:
    if pair.after is None:
        return Verdict("differs", "the second file lacks this function")
    if pair.before is None:
        return Verdict("unchecked", "the first file lacks this function")
    functions = []
    for side, task in enumerate((pair.before, pair.after)):
        try:
            functions.append(read_function(*task))
            if launch:
                launching(functions[-1])
        except MirError as error:
            return _Unreadable(side, error)
    try:
        return compare(functions[0], functions[1], seed, proof_seconds, launch)
    except LaunchUsageError:
        raise
    except MirError as error:
        return Verdict("unchecked", f"line {error.line}: {error.message}")


def _run_commands(sources: tuple[Source, Source], pair: _Pair, verdict: Verdict) -> list[str]:
    if not verdict.run_arguments:
        return []
    commands, words = [], run_words(verdict)
    for source, flags in zip(sources, pair.flags, strict=True):
        named = [f"--{flag}={value}" for flag, value in zip(("mtriple", "mcpu", "mattr"), flags, strict=True) if value]
        path = f"./{source.path}" if source.path.startswith("-") and source.path != STANDARD_STREAM else source.path
        commands.append(shell_command(["mirtool", "run", path, *named, *words]))
    return commands


def run_words(verdict: Verdict) -> list[str]:
    """What follows `mirtool run FILE` to show a difference."""
    return [*verdict.run_arguments, *(_launch_words(verdict.launch) if verdict.launch else ())]


def _launch_words(launch: Launch) -> list[str]:
    """Saves the buffers, which may have been made up, where the commands find them."""
    import numpy as np

    arrays = {number: each for number, each in enumerate(launch.arguments) if isinstance(each, np.ndarray)}
    folder = tempfile.mkdtemp(prefix="mirtool-launch-")
    write_buffers(folder, arrays, ())
    paths = {number: os.path.join(folder, f"arg{number}.npy") for number in arrays}
    words = [
        f"--{name}={','.join(map(str, sizes))}" for name, sizes in (("grid", launch.grid), ("block", launch.block))
    ]
    words += [] if launch.lds is None else [f"--lds={launch.lds}"]
    return words + [f"--arg={paths.get(number, each)}" for number, each in enumerate(launch.arguments)]


def _entry(name: str, verdict: Verdict, commands: list[str]) -> dict[str, object]:
    entry: dict[str, object] = {"name": name, "verdict": verdict.kind}
    entry["reason" if verdict.kind == "unchecked" else "detail"] = verdict.detail
    if verdict.kind == "differs":
        entry.update(inputs=verdict.inputs, commands=commands)
    return entry
