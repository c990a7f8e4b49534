"""The way of a file through a command: read it, parse it, run the passes, print it, write it.

Every file finishes a stage before any starts the next, so nothing is written unless all went well. Commands that only
look at functions take the first two stages from here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple, TypeVar

import click

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction
from mirtool.pipeline.files import FileRun, default_jobs, require_matches, run_files, select_tasks, target_warnings
from mirtool.pipeline.runner import Pipeline, Task, require_subject
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import Module, format_instruction, read_function
from mirtool.targets.selection import TargetFlags

from .messages import BAD_INPUT, FOUND_SOMETHING, LEFT_UNCHECKED, SourceError, report, report_error
from .streams import Source, read_source, write_result
from .terminal import with_progress

Rewritten = list[tuple[Source, FileRun]]

Answer = TypeVar("Answer")


class Destination(NamedTuple):
    output: str | None = None  # None is standard output
    in_place: bool = False
    strip_comments: bool = False


def rewrite_files(
    paths: Sequence[str],
    pipeline: Pipeline,
    destination: Destination | None,
    target: TargetFlags | None,
    patterns: Sequence[str],
    jobs: int | None,
    page: str | None = None,
) -> Rewritten:
    """Reports the first error of each file and exits if there is any. The `page` also shows runs that fail a check."""
    files = read_files(paths, pipeline.translates)
    if len(files) < len(paths):
        raise click.exceptions.Exit(BAD_INPUT)
    if pipeline.translates and destination is not None and destination.in_place:
        _keep_ir_files(source for source, _ in files)
    tasks = choose_tasks(files, target, patterns)
    require_subject(pipeline, chain(*tasks))
    rewritten = [(source, FileRun(module, own)) for (source, module), own in zip(files, tasks, strict=True)]
    run_files(pipeline, [run for _, run in rewritten], jobs, with_progress)
    _stop_on([SourceError(source.name, source.text, run.error) for source, run in rewritten if run.error])
    if page is not None:
        from mirtool.compare.report.page import html_report

        write_result(page, html_report([(source.name, run) for source, run in rewritten]))
    report_outcomes(rewritten)
    if destination is not None:
        for source, run in rewritten:
            _write(source, run, destination)
    return rewritten


def _keep_ir_files(sources: Iterable[Source]) -> None:
    from mirtool.syntax.ir_input import is_llvm_ir

    error = MirError("--in-place would replace this LLVM IR with MIR; name the result with -o")
    _stop_on([SourceError(source.name, source.text, error) for source in sources if is_llvm_ir(source.text)])


def read_files(paths: Sequence[str], to_translate: bool = False) -> list[tuple[Source, Module]]:
    """Reports the files that cannot be read, and goes on with the rest."""
    readable = []
    for path in paths:
        try:
            source = read_source(path)
            readable.append((source, source.module(to_translate)))
        except SourceError as error:
            report_error(error)
    return readable


def choose_tasks(
    files: Sequence[tuple[Source, Module]], target: TargetFlags | None, patterns: Sequence[str]
) -> list[list[Task]]:
    """The selected functions of each file. Warns of the CPUs and features that the tables do not know."""
    require_matches([module for _, module in files], patterns)
    tasks = []
    for source, module in files:
        with source.locating_errors():
            tasks.append(select_tasks(module, target, patterns))
    for warning in target_warnings(chain(*tasks)):
        report("warning", warning)
    return tasks


def report_outcomes(rewritten: Rewritten) -> None:
    findings = [SourceError(source.name, source.text, found) for source, run in rewritten for found in run.findings]
    _stop_on(findings, FOUND_SOMETHING)
    for source, run in rewritten:
        for note in run.notes:
            report("note", note.message, f"{source.name}:{note.line}" if note.line else source.name)
    doubts = [
        SourceError(source.name, source.text, doubt)
        for source, run in rewritten
        for outcome in run.outcomes.values()
        for doubt in outcome.unchecked
    ]
    for doubt in doubts:
        report_error(doubt)
    if doubts:
        report("note", "no MIR was written; --no-strict accepts functions that are left unchecked")
        raise click.exceptions.Exit(LEFT_UNCHECKED)


def _stop_on(errors: list[SourceError], exit_code: int = BAD_INPUT) -> None:
    for error in errors:
        report_error(error)
    if errors:
        raise click.exceptions.Exit(exit_code)


def _write(source: Source, run: FileRun, destination: Destination) -> None:
    pieces = stripped(run.pieces(), destination.strip_comments)
    if not destination.in_place:
        write_result(destination.output, pieces)
    elif "".join(pieces) != source.text:
        write_result(source.path, pieces)


def stripped(pieces: list[str], strip: bool) -> list[str]:
    if not strip:
        return pieces
    from mirtool.syntax.comments import strip_comments

    return strip_comments("".join(pieces))


def inspect_functions(
    look: Callable[[Function], Answer],
    path: str,
    target: TargetFlags,
    patterns: Sequence[str],
    jobs: int | None,
    without_tables: str = "",
    revise: Callable[[Answer, Callable[[str], Function | None]], Answer] | None = None,
) -> list[Answer]:
    """`without_tables` tells the user what is lost on a back end that has none.

    `revise` gets each answer, and a way to read any function of the file by name.
    """
    source = read_source(path)
    module = source.module()
    [tasks] = choose_tasks([(source, module)], target, patterns)
    bare = next((task.machine for task in tasks if not task.machine.has_tables), None)
    if bare and without_tables:
        why = f"there are no tables for '{bare.triple}'" if bare.triple else "no target is named (give --mtriple)"
        report("note", f"{why}, so {without_tables}", source.name)
    with source.locating_errors():
        answers = map_in_workers(partial(_inspect, look), tasks, jobs or default_jobs(tasks))
        found = list(with_progress(answers, len(tasks)))
        if revise is None:
            return found
        read = function_reader(module, target)
        return [revise(answer, read) for answer in found]


def function_reader(module: Module, target: TargetFlags) -> Callable[[str], Function | None]:
    """Reads each function once, and only when it is asked for."""
    tasks = cache(lambda: {task.document.name: task for task in select_tasks(module, target)})
    return cache(lambda name: read_function(*tasks()[name]) if name in tasks() else None)


def _inspect(look: Callable[[Function], Answer], task: Task) -> Answer:
    return look(read_function(*task))


def instruction_text(inst: Instruction) -> str:
    """As the file spells it, so that a search finds it, unless the line holds a comment or a brace too."""
    if inst.text is None or inst.comment or inst.in_bundle:
        return format_instruction(inst)
    return inst.text.strip()
