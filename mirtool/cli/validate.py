"""`mirtool validate`."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections import Counter, defaultdict

import click

from mirtool.checks.equivalence import DEFAULT_PROOF_SECONDS, KINDS, shell_command
from mirtool.driver.llc import Llc, LlcError
from mirtool.driver.snapshots import Change, History
from mirtool.driver.stops import Stops
from mirtool.driver.validate import Checked, check_changes
from mirtool.errors import MirError
from mirtool.pipeline.files import target_warnings
from mirtool.pipeline.workers import available_cores

from . import options
from .equiv import run_words
from .messages import FOUND_SOMETHING, LEFT_UNCHECKED, printable, report
from .streams import write_result, write_standard_output
from .terminal import busy, with_progress

_LONGEST_NAME = 80  # of a function, in a file's name


@click.command(
    epilog="Example: mirtool validate -O2 -mcpu=gfx90a kernel.ll",
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)
@click.option(
    "--llc",
    "program",
    envvar="MIRTOOL_LLC",
    metavar="PROGRAM",
    help="The llc to run. Default: $MIRTOOL_LLC, llc-22 or llc.",
)
@options.function_option
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON.")
@click.option("--report", "page", type=options.INPUT_PATH, metavar="OUT.html", help="Show each pass on a web page.")
@click.option("--keep", type=click.Path(file_okay=False), metavar="DIR", help="Keep the two files of every step here.")
@options.strict_option
@click.option("--seed", type=int, default=0, help="Decides the inputs that are tried.")
@click.option(
    "--proof-seconds",
    type=click.FloatRange(min=0, max=1e6),
    default=DEFAULT_PROOF_SECONDS,
    show_default=True,
    help="The solver's time for each step; 0 only tests.",
)
@click.option("--jobs", type=click.IntRange(min=1), metavar="N", help="Or -j N. Worker processes. Default: every core.")
@click.argument("arguments", nargs=-1, type=options.INPUT_PATH, metavar="LLC_ARGUMENT...")
def command(
    program: str | None,
    patterns: tuple[str, ...],
    as_json: bool,
    page: str | None,
    keep: str | None,
    strict: bool,
    seed: int,
    proof_seconds: float,
    jobs: int | None,
    arguments: tuple[str, ...],
) -> None:
    """Find the first of llc's machine passes that breaks a function.

    Each change that a pass makes is checked as by equiv. Every argument that is not listed here goes to llc.
    """
    words, short = _without_jobs(arguments)
    llc, jobs = Llc.find(program), jobs or short or available_cores()
    try:
        llc.require_version()
        stops = Stops(llc, words)
        if page is not None:
            options.check_page(page, [stops.input])
        with busy(f"Running {llc.program}"):
            history = History(stops, patterns, jobs)
    except LlcError as error:
        click.echo(printable(error.messages.decode(errors="replace").expandtabs()), err=True, nl=False)
        raise MirError(f"{llc.program} failed with status {error.status}") from None
    for warning in target_warnings(history.tasks):
        report("warning", warning)
    total = len(history.gaps) + len(history.changes)
    checked = with_progress(check_changes(history, seed, proof_seconds, jobs), total)
    steps = sorted(filter(None, checked), key=lambda step: step.run.position)
    entries = _entries(steps, history, stops, keep)
    if page is not None:
        _write_page(page, stops.input, steps)
    if as_json:
        click.echo(json.dumps({"steps": entries}))
    else:
        _show(steps, entries)
    kinds = {step.verdict.kind for step in steps}
    if "differs" in kinds or (strict and "unchecked" in kinds):
        raise click.exceptions.Exit(FOUND_SOMETHING if "differs" in kinds else LEFT_UNCHECKED)


def _without_jobs(arguments: tuple[str, ...]) -> tuple[list[str], int | None]:
    """If click knew `-j`, it would find it inside llc's options, as in `-filetype=obj`."""
    words, jobs, left = [], None, iter(arguments)
    for word in left:
        if not re.fullmatch(r"-j\d*", word):
            words.append(word)
            continue
        value = word[2:] or next(left, "")
        if not value.isdecimal() or not (jobs := int(value)):
            raise click.UsageError("-j needs a number of processes, from 1 up")
    return words, jobs


def _entries(steps: list[Checked], history: History, stops: Stops, keep: str | None) -> list[dict[str, object]]:
    entries = []
    folder = keep
    for number, step in enumerate(steps, start=1):
        run, verdict = step.run, step.verdict
        entry: dict[str, object] = {"pass": run.name, "instance": run.instance, "function": run.function}
        entry.update(verdict=verdict.kind, reason=verdict.detail, seconds=round(step.seconds, 3))
        if step.change and (keep or verdict.kind == "differs"):
            folder = folder or tempfile.mkdtemp(prefix="mirtool-validate-")
            paths = _keep(step, step.change, history, folder, number)
            entry.update(before=paths[0], after=paths[1])
            if verdict.kind == "differs":
                entry.update(_evidence(step, stops, paths))
        entries.append(entry)
    return entries


def _keep(step: Checked, change: Change, history: History, folder: str, number: int) -> list[str]:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise MirError(f"cannot make the folder '{folder}': {error.strerror}") from None
    if step.exact:
        texts = [side.module.text for side in step.exact]
    else:
        texts = [f"{history.ir}---\n{side.task().document.text}...\n" for side in (change.before, change.after)]
    stem = re.sub(r"[^\w-]", "_", f"{number:03}-{change.run.function[:_LONGEST_NAME]}-{change.run.name}", flags=re.A)
    paths = [os.path.join(folder, f"{stem}.{side}.mir") for side in ("before", "after")]
    for path, text in zip(paths, texts, strict=True):
        write_result(path, text)
    return paths


def _evidence(step: Checked, stops: Stops, paths: list[str]) -> dict[str, object]:
    words = [*stops.target_words(), *run_words(step.verdict)]
    runs = [["mirtool", "run", path, *words] for path in paths if step.verdict.run_arguments]
    evidence: dict[str, object] = {"inputs": step.verdict.inputs, "commands": list(map(shell_command, runs))}
    if step.exact:
        evidence["llc"] = [
            shell_command([*side.arguments, "-o", path]) for side, path in zip(step.exact, paths, strict=True)
        ]
        evidence["reproduce"] = shell_command(stops.alone(step.run.name, paths[0]))
    return evidence


def _show(steps: list[Checked], entries: list[dict[str, object]]) -> None:
    """A line for each pass, then each step that is in doubt, then the evidence against the first guilty pass."""
    passes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        passes[step.run.label][step.verdict.kind] += 1
    width = max(map(len, passes), default=0)
    lines = [
        f"{label:{width}}  {', '.join(f'{counts[kind]:,} {kind}' for kind in KINDS if counts[kind])}"
        for label, counts in passes.items()
    ]
    doubts = [
        f"{step.run.label} on {step.run.function}: {step.verdict.kind}: {step.verdict.detail}"
        for step in steps
        if step.verdict.kind in ("differs", "unchecked")
    ]
    lines += ["", *doubts] if doubts else []
    for step, entry in zip(steps, entries, strict=True):
        if step.verdict.kind == "differs":
            lines += ["", *_accusation(step, entry)]
            break
    write_standard_output(printable("".join(f"{line}\n" for line in lines)))
    totals = Counter(step.verdict.kind for step in steps)
    summary = ", ".join(f"{totals[kind]:,} {kind}" for kind in KINDS)
    click.echo(summary if steps else "no pass changed any function", err=True)


def _accusation(step: Checked, entry: dict[str, object]) -> list[str]:
    lines = [f"The first pass that breaks a function is {step.run.label}, in {step.run.function}."]
    titles = {
        "before": "before",
        "after": "after",
        "commands": "show it",
        "llc": "written by",
        "reproduce": "pass alone",
    }
    for key, title in titles.items():
        value = entry.get(key, [])
        lines += [f"  {title + ':':12}{each}" for each in (value if isinstance(value, list) else [value])]
    return lines


def _write_page(path: str, name: str, steps: list[Checked]) -> None:
    from mirtool.compare.report.page import history_report
    from mirtool.pipeline.runner import Outcome, Step

    firsts = {step.run.function: step.change.before for step in reversed(steps) if step.change}
    outcomes: defaultdict[str, Outcome] = defaultdict(Outcome)
    for run, verdict, _, change, _ in steps:
        outcome, label = outcomes[run.function], run.label
        if change:
            text = change.after.task().document.text
            outcome.steps.append(Step(label, run.position, False, text=text, verdict=verdict.kind))
        if verdict.kind in ("differs", "unchecked"):
            remarks = outcome.findings if verdict.kind == "differs" else outcome.unchecked
            remarks.append(MirError(f"{label}: {verdict.kind}: {verdict.detail}"))
    documents = {each: snapshot.task().document for each, snapshot in firsts.items()}
    write_result(path, history_report(name, [(each, documents.get(each), outcomes[each]) for each in outcomes]))
