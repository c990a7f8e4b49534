"""Runs a pipeline over whole files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from mirtool.errors import MirError, suggestion
from mirtool.ir import IrFunction
from mirtool.machine import generic_machine
from mirtool.syntax import Module
from mirtool.syntax.wave32 import widen_implicit_vcc
from mirtool.targets.selection import TargetChooser, TargetFlags
from mirtool.transform.base import Note

from .runner import Outcome, Pipeline, Task, run_task
from .workers import available_cores, map_in_workers

_WORTH_WORKERS = 300_000  # characters; below this, starting workers costs more than they save
_WARM_UP_SIZE = 20_000

Progress = Callable[[Iterable[Outcome], int], Iterable[Outcome]]


@dataclass
class FileRun:
    """One file's share of a run."""

    module: Module
    tasks: list[Task]
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by function
    is_rewritten: bool = False  # by passes or by formatting, even if those changed nothing

    @property
    def error(self) -> MirError | None:
        return next((outcome.error for outcome in self.outcomes.values() if outcome.error), None)

    @property
    def findings(self) -> list[MirError]:
        return [finding for outcome in self.outcomes.values() for finding in outcome.findings]

    @property
    def notes(self) -> list[Note]:
        return list(dict.fromkeys(note for outcome in self.outcomes.values() for note in outcome.notes))

    def pieces(self, texts: Mapping[str, str] | None = None) -> list[str]:
        """The file, cut as the input was, with the functions' final texts or with the given ones.

        Unless it is a mere copy, it is made fit for LLVM to read, as LLVM's own output is not always.
        """
        if texts is None:
            texts = {name: outcome.text for name, outcome in self.outcomes.items()}
        is_edited = any(texts.get(document.name, document.text) != document.text for document in self.module.documents)
        pieces = self.module.pieces
        if is_edited or (texts and self.is_rewritten):
            texts = {name: widen_implicit_vcc(text) for name, text in texts.items()}
            pieces = self.module.without_dag()
        return [piece if isinstance(piece, str) else texts.get(piece.name, piece.text) for piece in pieces]


def select_tasks(module: Module, flags: TargetFlags | None, patterns: Sequence[str] = ()) -> list[Task]:
    """The functions whose names match a pattern, or all. With `flags` None, no target is looked for."""
    documents = [document for document in module.documents if not patterns or _matches(document.name, patterns)]
    if flags is None:
        return [Task(document, generic_machine(), IrFunction()) for document in documents]
    chooser = TargetChooser(module, flags)
    facts = [IrFunction.of(module.embedded, document.name) for document in documents]
    return [Task(document, chooser.machine(ir), ir) for document, ir in zip(documents, facts, strict=True)]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def require_matches(modules: Iterable[Module], patterns: Sequence[str]) -> None:
    names = [document.name for module in modules for document in module.documents] if patterns else []
    matching_names(names, patterns)


def matching_names(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Each pattern must match one."""
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in names):
            raise MirError(f"no function matches '{pattern}'{suggestion(pattern, names)}")
    return [name for name in names if _matches(name, patterns)]


def target_warnings(tasks: Iterable[Task]) -> list[str]:
    warnings = []
    for machine, ir in {task.machine: task.ir for task in tasks}.items():
        if machine.unknown_cpu:
            hint = suggestion(machine.cpu, machine.known_cpus)
            warnings.append(f"unknown CPU '{machine.cpu}' is treated conservatively{hint}")
        for item in machine.unknown_features:
            # clang lists every feature that is off, and each version knows other ones.
            if item[0] == "+" or item not in ir.attributes.get("target-features", "").split(","):
                hint = suggestion(item[1:], machine.known_features)
                warnings.append(f"unknown feature '{item[1:]}' is ignored{hint}")
    return list(dict.fromkeys(warnings))


def default_jobs(tasks: Iterable[Task]) -> int:
    return available_cores() if sum(map(_size, tasks)) >= _WORTH_WORKERS else 1


def _size(task: Task) -> int:
    """A function without a body may be made from its IR."""
    text = task.document.text
    source = task.ir.module.source("@", task.document.name) if text[-20:].rstrip().endswith("|") else None
    return len(text) + len(source or "")


def run_files(
    pipeline: Pipeline, runs: list[FileRun], jobs: int | None = None, progress: Progress | None = None
) -> None:
    """Fill in each run's outcomes. The functions of all the files share one set of workers."""
    owners = [run for run in runs for _ in run.tasks]
    tasks = [task for run in runs for task in run.tasks]
    outcomes: Iterable[Outcome] = _outcomes(pipeline, tasks, jobs or default_jobs(tasks))
    if progress is not None:
        outcomes = progress(outcomes, len(tasks))
    for outcome, run, task in zip(outcomes, owners, tasks, strict=True):
        run.outcomes[task.document.name] = outcome
        run.is_rewritten = bool(pipeline.passes or pipeline.formatting)


def _outcomes(pipeline: Pipeline, tasks: list[Task], jobs: int) -> Iterator[Outcome]:
    """A small first function is run here, so that the workers inherit the grammar and the tables that it loads.

    Threads must not be forked: the solver has some, and so has a progress bar, which may follow the first outcome.
    """
    work = partial(run_task, pipeline)
    warms_up = len(tasks) > jobs > 1 and _size(tasks[0]) < _WARM_UP_SIZE and not pipeline.equiv
    first = [work(tasks[0])] if warms_up else []
    rest = map_in_workers(work, tasks[len(first) :], jobs, _size)
    yield from [*first, *islice(rest, 1)]
    yield from rest
