"""`mirtool verify`: report what is malformed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import click

from mirtool.checks.verifier import ToleratedError, verify
from mirtool.checks.verifier.common import is_from_older_llvm
from mirtool.checks.verifier.names import newer_names
from mirtool.errors import MirError
from mirtool.ir import Function, Property
from mirtool.pipeline.files import default_jobs
from mirtool.pipeline.runner import Task
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import read_function
from mirtool.targets.selection import TargetFlags

from .flow import choose_tasks, read_files
from .messages import BAD_INPUT, FOUND_SOMETHING, LEFT_UNCHECKED, SourceError, report, report_error
from .options import files_argument, function_option, jobs_option, target_options
from .streams import STANDARD_STREAM

_NO_TABLES = "so the back end's own opcodes, classes and physical registers are not checked"


class _Verdict(NamedTuple):
    problems: list[MirError]
    gaps: Sequence[str] = ()  # what was not checked, and why


@click.command("verify", epilog="Example: mirtool verify kernel.mir --strict")
@files_argument
@function_option
@click.option("--strict/--no-strict", help="Also fail on what llc lets pass, and on code that cannot be checked.")
@jobs_option
@target_options
def command(
    files: tuple[str, ...], patterns: tuple[str, ...], strict: bool, jobs: int | None, target: TargetFlags
) -> None:
    """Check that MIR is well formed, and report every problem."""
    paths = files or (STANDARD_STREAM,)
    readable = read_files(paths)
    if not readable:
        raise click.exceptions.Exit(BAD_INPUT)
    by_file = choose_tasks(readable, target, patterns)
    sources = [source for (source, _), own in zip(readable, by_file, strict=True) for _ in own]
    tasks = [task for own in by_file for task in own]
    verdicts = map_in_workers(_verify_task, tasks, jobs or default_jobs(tasks))
    noted: set[tuple[str, str]] = set()
    found = False
    for source, (problems, gaps) in zip(sources, verdicts, strict=True):
        for gap in gaps:
            if (source.name, gap) not in noted:
                noted.add((source.name, gap))
                report("error" if strict else "note", gap, source.name)
        for problem in problems:
            if isinstance(problem, ToleratedError) and not strict:
                report("warning", problem.message, f"{source.name}:{problem.line}:{problem.column}")
            else:
                found = True
                report_error(SourceError(source.name, source.text, problem))
    if len(readable) < len(paths):
        raise click.exceptions.Exit(BAD_INPUT)
    if found:
        raise click.exceptions.Exit(FOUND_SOMETHING)
    if strict and noted:
        raise click.exceptions.Exit(LEFT_UNCHECKED)


def _verify_task(task: Task) -> _Verdict:
    try:
        function = read_function(*task)
    except MirError as error:
        return _Verdict([error])
    problems = verify(function, task.ir.module, strict=True)
    try:
        return _Verdict(problems, _gaps(function, {problem.line for problem in problems}))
    except MirError:  # the header cannot be decoded, which is among the problems
        return _Verdict(problems)


def _gaps(function: Function, faulty_lines: set[int]) -> list[str]:
    machine = function.machine
    if not machine.triple:
        return [f"no target is named (give --mtriple), {_NO_TABLES}"]
    if not machine.has_tables:
        return [f"there are no tables for '{machine.triple}', {_NO_TABLES}"]
    if is_from_older_llvm(function):
        return [f"an older LLVM than that of the tables wrote this, {_NO_TABLES}"]
    if function.has(Property.FAILED_SELECTION):
        return [f"'{function.name}' has `failedISel: true`, so its code is not checked"]
    opaque = {inst.opcode for inst in function.instructions() if inst.info.is_opaque and inst.line not in faulty_lines}
    gaps = [f"the tables do not describe {opcode} as it stands here, so it is not checked" for opcode in sorted(opaque)]
    return gaps + [f"not checked, since a newer LLVM may know it: {name.message}" for name in newer_names(function)]
