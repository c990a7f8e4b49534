"""`mirtool opt`."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from mirtool.pipeline.files import FileRun
from mirtool.pipeline.registry import load_passes, parse_passes
from mirtool.pipeline.runner import Pipeline, Step
from mirtool.targets.selection import TargetFlags

from . import options
from .flow import Destination, rewrite_files, stripped
from .messages import report
from .streams import STANDARD_STREAM
from .terminal import show_diff, show_table


@click.command(epilog="Example: mirtool opt kernel.mir --passes=fold,lower-cf -o out.mir")
@options.files_argument
@options.passes_option
@options.load_option
@options.output_option
@options.in_place_option
@options.function_option
@options.jobs_option
@click.option("--diff", is_flag=True, help="Print what changed instead of the result.")
@click.option("--diff-each", is_flag=True, help="Print what each pass changed.")
@click.option("--report", "page", type=options.INPUT_PATH, metavar="OUT.html", help="Show each pass on a web page.")
@click.option("--stats", is_flag=True, help="Count the rewrites of each pass.")
@click.option("--time-passes", is_flag=True, help="Time each pass.")
@click.option("--verify-each", is_flag=True, help="Verify the input, and the result of each pass.")
@click.option("--equiv", is_flag=True, help="Check that each pass kept the meaning.")
@options.strict_option
@click.option("--strip-comments", is_flag=True, help="Leave comments out of the result, as FileCheck needs.")
@options.target_options
def command(
    files: tuple[str, ...],
    passes: str,
    load: tuple[str, ...],
    output: str | None,
    in_place: bool,
    patterns: tuple[str, ...],
    jobs: int | None,
    diff: bool,
    diff_each: bool,
    page: str | None,
    stats: bool,
    time_passes: bool,
    verify_each: bool,
    equiv: bool,
    strict: bool,
    strip_comments: bool,
    target: TargetFlags,
) -> None:
    """Run passes on MIR files. What no pass touches is written back byte for byte."""
    files = files or (STANDARD_STREAM,)
    options.check_destination(files, output, in_place)
    if page is not None:
        options.check_page(page, [*files, *load, output])
    keep_each = diff_each or page is not None
    pipeline = Pipeline(
        parse_passes(passes, load_passes(load)),
        keep_each=keep_each,
        verify_each=verify_each,
        equiv=equiv,
        strict=strict,
    )
    needed_target = target if pipeline.passes or verify_each else None
    writes = in_place or output is not None or not (diff or diff_each)
    destination = Destination(output, in_place, strip_comments) if writes else None
    rewritten = rewrite_files(files, pipeline, destination, needed_target, patterns, jobs, page)
    for source, run in rewritten:
        if diff or diff_each:
            _show_diffs(source.name, run, diff_each, strip_comments)
    steps = [step for _, run in rewritten for outcome in run.outcomes.values() for step in outcome.steps]
    if equiv:
        show_verdicts(steps)
    if stats:
        show_counts(steps)
    if time_passes:
        _show_times(steps)


def _show_diffs(name: str, run: FileRun, each: bool, strip: bool) -> None:
    from mirtool.compare.alignment import unified_diff

    before = run.pieces({})
    for label, pieces in _stages(run) if each else [("", run.pieces())]:
        after = stripped(pieces, strip)
        show_diff(unified_diff(before, after, name, f"{name}\tafter {label}" if label else name))
        before = after


def _stages(run: FileRun) -> Iterator[tuple[str, list[str]]]:
    """The whole file after each pass. A prerequisite that only some functions needed is a stage of its own."""
    stages: defaultdict[tuple[int, bool, str], dict[str, str]] = defaultdict(dict)
    for function, outcome in run.outcomes.items():
        for step in outcome.steps:
            stages[step.position, not step.is_prerequisite, step.name][function] = step.text or ""
    texts: dict[str, str] = {}
    for key in sorted(stages, key=lambda key: key[:2]):
        texts.update(stages[key])
        yield key[2], run.pieces(texts)


def show_verdicts(steps: list[Step]) -> None:
    verdicts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        verdicts[step.name][step.verdict or "unchanged"] += 1
    for name, counts in verdicts.items():
        report("note", f"{name}: {', '.join(f'{count} {verdict}' for verdict, count in sorted(counts.items()))}")


def show_counts(steps: list[Step]) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        counts[step.name].update(step.counts)
    rows = [(name, rule, count) for name, rules in counts.items() for rule, count in sorted(rules.items()) if count]
    show_table(sys.stderr, ["pass", "rule", ">count"], rows)


def _show_times(steps: list[Step]) -> None:
    seconds: defaultdict[str, float] = defaultdict(float)
    for step in steps:
        seconds[step.name] += step.seconds
    show_table(sys.stderr, ["pass", ">seconds"], [(name, f"{total:.3f}") for name, total in seconds.items()])
