"""`mirtool llc`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import click

from mirtool.driver.compile import Compilation, Rewritten, Veto
from mirtool.driver.legs import Legs
from mirtool.driver.llc import Arguments, Llc, LlcError, expand_response_files, standard_input
from mirtool.driver.outputs import files_to_write
from mirtool.pipeline.files import FileRun, run_files, select_tasks
from mirtool.pipeline.registry import load_passes, parse_passes
from mirtool.pipeline.runner import Pipeline
from mirtool.pipeline.workers import available_cores
from mirtool.targets.selection import TargetFlags
from mirtool.transform.base import Pass

from . import options
from .flow import report_outcomes
from .messages import report
from .opt import show_counts, show_verdicts
from .streams import Source, write_result
from .terminal import with_progress

_QUESTIONS = ("version", "h", "help", "help-hidden", "help-list", "help-list-hidden")  # llc answers these without input


class _BesideLlc(click.Command):
    """Picks out its own options. click would read llc's `-mcpu` as a run of one-letter options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        is_flag = {name: option.is_flag for option in own for name in (*option.opts, *option.secondary_opts)}
        ours, theirs, left = [], [], expand_response_files(args)
        while left and left[0] != "--":
            name, equals, _ = left[0].partition("=")
            count = 1 if equals or is_flag.get(name, True) else 2
            words, left = left[:count], left[count:]
            is_llvm_plugin = name == "--load" and words[-1].endswith((".so", ".dylib", ".dll"))
            if name in is_flag and not is_llvm_plugin:
                if len(words) < count:
                    raise click.UsageError(f"{name} needs a value", ctx)
                ours += words
            else:
                theirs += words
        return super().parse_args(ctx, [*ours, "--", *theirs, *left])


@click.command(cls=_BesideLlc, epilog="Example: mirtool llc -O2 -mcpu=gfx90a -filetype=obj kernel.ll -o kernel.o")
@click.option("--llc", "program", metavar="PROGRAM", help="The llc to run. Default: $MIRTOOL_LLC, llc-22 or llc.")
@click.option(
    "--passes",
    "-passes",
    metavar="A,B<OPTION>",
    help="The passes to add. Default: peephole,schedule on AMDGPU above -O0.",
)
@options.load_option
@click.option("--equiv", is_flag=True, help="Check that each added pass kept the meaning.")
@options.strict_option
@click.option("--stats", is_flag=True, help="Show where each pass ran, and count its rewrites.")
@click.argument("words", nargs=-1, type=options.INPUT_PATH, metavar="LLC_ARGUMENT...")
def command(
    program: str | None,
    passes: str | None,
    load: tuple[str, ...],
    equiv: bool,
    strict: bool,
    stats: bool,
    words: tuple[str, ...],
) -> None:
    """Compile as llc does, with mirtool's passes added.

    Every argument that is not listed here goes to llc.
    """
    loaded = load_passes(load)
    chosen = None if passes is None else parse_passes(passes, loaded)
    llc = Llc.find(program)
    try:
        arguments = llc.split(words)
        if _is_question(arguments):
            answer = llc.run(words)
            _pass_on(answer.messages)
            write_result(None, answer.data.decode(errors="surrogateescape"))
            return
        llc.require_version()
    except LlcError as error:
        _pass_on(error.messages)
        raise click.exceptions.Exit(error.status) from None
    rewrite = partial(_rewrite, Pipeline(equiv=equiv, strict=strict), _target(arguments), chosen is not None)
    as_given = replace(arguments)  # an input that is a pipe becomes standard input
    compilation = Compilation(Legs(llc, arguments, standard_input(arguments)), rewrite)
    try:
        compilation.run(chosen)
    except LlcError as error:
        _pass_on(compilation.messages + compilation.legs.without_listing(error.messages))
        raise click.exceptions.Exit(error.status) from None
    _pass_on(compilation.messages)
    for path, data in files_to_write(as_given, compilation.runs):
        write_result(path, data.decode(errors="surrogateescape"))
    _show_visits(compilation, stats, were_asked_for=bool(chosen))
    steps = [step for visit in compilation.visits if visit.result for step in visit.result.steps]
    if equiv:
        show_verdicts(steps)
    if stats:
        show_counts(steps)


def _rewrite(
    checks: Pipeline,
    target: TargetFlags,
    were_asked_for: bool,
    text: str,
    passes: Sequence[Pass],
    place: str,
    left_out: Collection[str],
    veto: Veto | None,
) -> Rewritten:
    """Runs passes at a stop, and reports as `opt` does."""
    source = Source(f"<MIR {place}>", text)
    module = source.module()
    with source.locating_errors():
        tasks = [task for task in select_tasks(module, target) if task.document.name not in left_out]
        if not were_asked_for:
            tasks = [task for task in tasks if all(each.covers(task.machine) for each in passes)]
        run = FileRun(module, tasks)
        jobs = available_cores() if checks.equiv else None  # a check takes long even on a small function
        run_files(checks._replace(passes=tuple(passes)), [run], jobs, with_progress)
        if run.error and were_asked_for:
            raise run.error
    # The default passes never fail a build that llc would finish.
    refused = {name: outcome.error.message for name, outcome in run.outcomes.items() if outcome.error}
    for task in tasks:
        name, outcome = task.document.name, run.outcomes[task.document.name]
        if veto and outcome.text != task.document.text and not outcome.findings and (why := veto(name, outcome.text)):
            refused[name] = why
    run.outcomes = {name: outcome for name, outcome in run.outcomes.items() if name not in refused}
    tasks = [task for task in tasks if task.document.name not in refused]
    report_outcomes([(source, run)])
    steps = [step for outcome in run.outcomes.values() for step in outcome.steps]
    changed = sum(run.outcomes[task.document.name].text != task.document.text for task in tasks)
    return Rewritten("".join(run.pieces()) if changed else None, changed, len(tasks), steps, refused)


def _is_question(arguments: Arguments) -> bool:
    lists_cpus = "help" in (arguments.value("mcpu"), arguments.value("mattr"))
    return lists_cpus or any(arguments.value(name) is not None for name in _QUESTIONS)


def _target(arguments: Arguments) -> TargetFlags:
    """llc writes the triple into the MIR, and also what `native` stands for."""
    cpu = arguments.value("mcpu") or ""
    return TargetFlags("", "" if cpu == "native" else cpu, ",".join(arguments.values("mattr")))


def _show_visits(compilation: Compilation, stats: bool, were_asked_for: bool) -> None:
    if failure := compilation.trip_failure:
        said = compilation.legs.without_listing(failure.messages).decode(errors="replace").strip().partition("\n")[0]
        report("warning", f"llc cannot resume from the MIR that it wrote: {said or f'status {failure.status}'}")
    for passes, place, result, alone in compilation.visits:
        names = ",".join(each.name for each in passes)
        is_missed = result is None and were_asked_for
        if stats or is_missed:
            for function, reason in {**alone, **(result.refused if result else {})}.items():
                report("note", f"'{function}' was compiled by llc alone {place}: {reason}")
        if result is None and (stats or is_missed):
            report("warning", f"{names} did not run; llc alone compiled this file {place}")
        elif result is not None and stats:
            report("note", f"{names} ran {place} and changed {result.changed} of {result.functions} functions")


def _pass_on(messages: bytes) -> None:
    sys.stderr.flush()
    sys.stderr.buffer.write(messages)
    sys.stderr.buffer.flush()
