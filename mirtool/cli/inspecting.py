"""What `analyze` and `cfg` share: look at each selected function of a file, in workers if it is large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from mirtool.errors import MirError
from mirtool.ir import Function, Instruction
from mirtool.pipeline.files import default_jobs, require_matches, select_tasks, target_warnings
from mirtool.pipeline.runner import Task
from mirtool.pipeline.selection import TargetFlags
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import format_instruction, read_function

from .messages import report
from .streams import read_source
from .terminal import with_progress

Result = TypeVar("Result")


def inspect_functions(
    look: Callable[[Function], Result],
    path: str,
    target: TargetFlags,
    patterns: Sequence[str],
    jobs: int | None,
    without_tables: str = "",
) -> list[Result]:
    """`without_tables` tells the user what is lost on a back end that has none."""
    source = read_source(path)
    module = source.module()
    require_matches([module], patterns)
    results = []
    with source.locating_errors():
        tasks = select_tasks(module, target, patterns)
        for warning in target_warnings(tasks):
            report("warning", warning)
        bare = next((task.machine for task in tasks if not task.machine.has_tables), None)
        if bare and without_tables:
            why = f"there are no tables for '{bare.triple}'" if bare.triple else "no target is named (give --mtriple)"
            report("note", f"{why}, so {without_tables}", source.name)
        outcomes = map_in_workers(partial(_inspect, look), tasks, jobs or default_jobs(tasks))
        for outcome in with_progress(outcomes, len(tasks)):
            if isinstance(outcome, MirError):
                raise outcome
            results.append(outcome)
    return results


def _inspect(look: Callable[[Function], Result], task: Task) -> Result | MirError:
    try:
        return look(read_function(*task))
    except MirError as error:
        return error


def instruction_text(inst: Instruction) -> str:
    """As the file spells it, so that a search finds it, unless the line holds a comment or a brace too."""
    if inst.text is None or inst.comment or inst.in_bundle:
        return format_instruction(inst)
    return inst.text.strip()
