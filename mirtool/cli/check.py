"""`mirtool check`."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial

import click
from click.core import ParameterSource

from mirtool.compare.golden.cases import Case, CaseFailedError, Checker, find_files
from mirtool.errors import MirError
from mirtool.pipeline.workers import available_cores, map_in_workers
from mirtool.targets.selection import TargetFlags

from . import opt, options
from .messages import FOUND_SOMETHING, LEFT_UNCHECKED, SourceError, printable, report, report_error
from .streams import STANDARD_STREAM, read_source, write_result, write_standard_output
from .terminal import show_diff, with_progress

# The parameters of `opt` that write no file and leave MIR on standard output. A new one is refused until listed.
_HARMLESS = {
    *("files", "passes", "load", "patterns", "jobs", "mtriple", "mcpu", "mattr"),
    *("stats", "time_passes", "verify_each", "equiv", "strict", "strip_comments"),
}
_FILES_PER_WORKER = 4  # with fewer, starting a worker costs more than it saves


@click.command(epilog="Example: mirtool check tests/ --junit results.xml")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True), metavar="PATH...")
@click.option("--update", is_flag=True, help="Write the golden files, and the CHECK lines that it generates.")
@click.option("--junit", type=click.Path(dir_okay=False), metavar="OUT.xml", help="Write the results as JUnit XML.")
@options.strict_option
@options.jobs_option
@options.target_options
def command(
    paths: tuple[str, ...], update: bool, junit: str | None, strict: bool, jobs: int | None, target: TargetFlags
) -> None:
    """Run MIR tests against their golden files or CHECK lines.

    A test is a .mir file with a line `# RUN: mirtool opt %s ...`.
    """
    if junit is not None and junit.endswith(".mir"):
        raise click.UsageError(f"--junit takes the XML file to write, and would overwrite {junit}")
    files = find_files(paths)
    checker = Checker(_read, partial(_run_opt, target, strict), update)
    jobs = jobs or min(available_cores(), len(files) // _FILES_PER_WORKER)
    cases = [case for found in with_progress(map_in_workers(checker.check, files, jobs), len(files)) for case in found]
    for path in sorted(set(paths).intersection(files).difference(case.path for case in cases)):
        report("warning", "this file has no RUN line", path)
    cases += _empty_paths(paths, cases)
    for case in cases:
        _write_updates(case)
    if junit is not None:
        from mirtool.compare.golden.cases import junit_xml

        write_result(junit, junit_xml(cases))
    _show(cases)
    if any(case.failure for case in cases):
        raise click.exceptions.Exit(FOUND_SOMETHING)


def _read(path: str) -> str:
    try:
        return read_source(os.path.join(".", path)).text  # never standard input
    except SourceError as error:
        raise MirError(f"{path}: {error.error.message}") from None


def _run_opt(target: TargetFlags, strict: bool, path: str, arguments: list[str]) -> str:
    """Runs the command `opt` itself, in this process."""
    context = _opt_context(path, arguments)
    given = {"mtriple": target.triple, "mcpu": target.cpu, "mattr": target.features and (target.features,)}
    context.params.update({name: value for name, value in given.items() if value}, jobs=1)
    context.params["strict"] &= strict
    context.params["load"] = tuple(os.path.join(os.path.dirname(path), file) for file in context.params["load"])
    output, messages = io.BytesIO(), io.StringIO()
    with (
        io.TextIOWrapper(output, "utf-8", write_through=True) as text,
        redirect_stdout(text),
        redirect_stderr(messages),
    ):
        try:
            opt.command.invoke(context)
            return output.getvalue().decode(errors="surrogateescape")
        except (SourceError, MirError) as error:
            report_error(error)
        except click.exceptions.Exit as stop:  # it has said why
            if stop.exit_code == LEFT_UNCHECKED:
                raise CaseFailedError("--equiv left a function unchecked", messages.getvalue()) from None
    raise CaseFailedError("opt failed", messages.getvalue())


def _opt_context(path: str, arguments: list[str]) -> click.Context:
    try:
        context = opt.command.make_context("opt", list(arguments), help_option_names=[])
    except click.UsageError as error:
        raise MirError(error.format_message()) from None
    for parameter in opt.command.params:
        name = parameter.name or ""
        is_given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if is_given and name not in _HARMLESS and (name, context.params.get(name)) != ("output", STANDARD_STREAM):
            flag = "/".join(parameter.opts)
            raise MirError(f"{flag} is not allowed in a RUN line, which may only print the resulting MIR")
    if context.params["files"] != (path,):
        raise MirError("the input of a RUN line must be %s, and nothing else")
    return context


def _empty_paths(paths: Sequence[str], cases: list[Case]) -> list[Case]:
    """A folder without a test is a failure, and so is a run without any. `*.mir` may name files that are not tests."""
    tested = {os.path.abspath(case.path) for case in cases if not case.skipped}
    folders = {path: os.path.join(os.path.abspath(path), "") for path in paths if os.path.isdir(path)}
    empty = [path for path, folder in folders.items() if not any(test.startswith(folder) for test in tested)]
    reason = "no test found; a test is a .mir file with a line `# RUN: mirtool opt %s ...`"
    return [Case(path, failure=reason) for path in (empty if tested else dict.fromkeys(paths))]


def _write_updates(case: Case) -> None:
    for path, text in case.updates.items():
        try:
            write_result(path, text)
        except SourceError as error:
            case.failure = f"{path}: {error.error.message}"
        else:
            report("note", "updated", path)


def _show(cases: list[Case]) -> None:
    failed = [case for case in cases if case.failure]
    for case in failed:
        command = f"RUN: {case.command}\n" if case.command else ""
        text = f"FAIL {case.place}: {case.failure}\n{command}{case.detail}\n"
        show_diff(printable(text.replace("\r\n", "\n").expandtabs()))
    skipped = sum(case.skipped for case in cases)
    summary = f"{len(cases) - len(failed) - skipped} passed, {len(failed)} failed"
    write_standard_output(f"{summary}, {skipped} skipped\n" if skipped else f"{summary}\n")
