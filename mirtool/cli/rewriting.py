"""What `opt` and `fmt` share: run a pipeline on every file, and only then write anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import click

from mirtool.pipeline.files import FileRun, require_matches, run_files, select_tasks, target_warnings
from mirtool.pipeline.runner import Pipeline, require_subject
from mirtool.pipeline.selection import TargetFlags
from mirtool.syntax import Module

from .messages import BAD_INPUT, FOUND_SOMETHING, LEFT_UNCHECKED, SourceError, report, report_error
from .streams import Source, read_source, write_result
from .terminal import with_progress

Rewritten = list[tuple[Source, FileRun]]


def rewrite_files(
    paths: Sequence[str],
    pipeline: Pipeline,
    target: TargetFlags | None,
    patterns: Sequence[str],
    jobs: int | None,
    observer: Callable[[Rewritten], None] | None = None,
) -> Rewritten:
    """Reports the first error of each file and exits if there is any. `observer` also sees runs that fail a check."""
    sources, modules = _read_all(paths)
    require_matches(modules, patterns)
    runs = [FileRun(module, select_tasks(module, target, patterns)) for module in modules]
    require_subject(pipeline, (task for run in runs for task in run.tasks))
    for warning in target_warnings(task for run in runs for task in run.tasks):
        report("warning", warning)
    run_files(pipeline, runs, jobs, with_progress)
    rewritten = list(zip(sources, runs, strict=True))
    _stop_on([SourceError(source.name, source.text, run.error) for source, run in rewritten if run.error])
    if observer is not None:
        observer(rewritten)
    findings = [SourceError(source.name, source.text, found) for source, run in rewritten for found in run.findings]
    _stop_on(findings, FOUND_SOMETHING)
    for source, run in rewritten:
        for note in run.notes:
            report("note", note.message, f"{source.name}:{note.line}" if note.line else source.name)
    _stop_on_unchecked(rewritten)
    return rewritten


def _stop_on_unchecked(rewritten: Rewritten) -> None:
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


def _read_all(paths: Sequence[str]) -> tuple[list[Source], list[Module]]:
    sources, modules, errors = [], [], []
    for path in paths:
        try:
            sources.append(read_source(path))
            modules.append(sources[-1].module())
        except SourceError as error:
            errors.append(error)
    _stop_on(errors)
    return sources, modules


def _stop_on(errors: list[SourceError], exit_code: int = BAD_INPUT) -> None:
    for error in errors:
        report_error(error)
    if errors:
        raise click.exceptions.Exit(exit_code)


def write_rewritten(source: Source, pieces: list[str], output: str | None, in_place: bool) -> None:
    if not in_place:
        write_result(output, pieces)
    elif "".join(pieces) != source.text:
        write_result(source.path, pieces)
