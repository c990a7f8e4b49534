"""Compares two files: the embedded modules, then the functions of the same name. The result reads like a diff."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from mirtool.analysis.occupancy import occupancy
from mirtool.compare.alignment import Pair, file_heading, gaps
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.llvm_ir.spelling import code_lines
from mirtool.pipeline.files import default_jobs, select_tasks
from mirtool.pipeline.runner import Task
from mirtool.pipeline.workers import map_in_workers
from mirtool.syntax import Module, read_function
from mirtool.targets.selection import TargetFlags

from .matching import Line, differ_only_in_names, equal_lines, match
from .outline import outline

_NO_FLAGS = TargetFlags()

_CONTEXT = 3


class UnreadableSideError(MirError):
    """An error in the old file (side 0) or in the new one (side 1)."""

    def __init__(self, side: int, error: MirError) -> None:
        super().__init__(error.message, error.line, error.column)
        self.side = side


class _Failure(NamedTuple):
    side: int
    error: MirError


class _Change(NamedTuple):
    hunks: str = ""
    figures: str = ""


def structural_diff(
    old: Module,
    new: Module,
    old_name: str,
    new_name: str,
    *,
    exact: bool = False,
    code_only: bool = False,
    patterns: Sequence[str] = (),
    target: TargetFlags = _NO_FLAGS,
    jobs: int | None = 1,
    note: Callable[[str], None] | None = None,
) -> str:
    """The differences as unified-style text; "" if there are none.

    With `exact`, registers and blocks must keep their names. With `jobs` None, large input uses every core.
    `code_only` leaves out the IR and the headers, and `patterns` all but the functions that match.
    `note` is told of each changed function whose occupancy or register counts have changed.
    """
    before, after = (
        {task.document.name: task for task in select_tasks(module, target, patterns)} for module in (old, new)
    )
    pairs = [(before.get(name), after.get(name)) for name in {**before, **after}]
    jobs = jobs or default_jobs([*before.values(), *after.values()])
    hunks = [] if code_only else [_embedded_diff(old, new, {*before, *after} if patterns else None)]
    for result in map_in_workers(partial(_function_diff, exact, code_only, note is not None), pairs, jobs):
        if isinstance(result, _Failure):
            raise UnreadableSideError(*result)
        hunks.append(result.hunks)
        if note and result.figures:
            note(result.figures)
    return file_heading(old_name, new_name) + "".join(hunks) if any(hunks) else ""


def _function_diff(
    exact: bool, code_only: bool, with_figures: bool, tasks: tuple[Task | None, Task | None]
) -> _Change | _Failure:
    # llc drops the RUN line, so one file may be alone in naming the target.
    named = [task.machine for task in tasks if task and task.machine.triple]
    sides: list[list[Line]] = []
    functions: list[Function] = []
    title = ""
    for side, task in enumerate(tasks):
        if task is None:
            sides.append([])
            continue
        machine = named[0] if len(named) == 1 else task.machine
        try:
            functions.append(read_function(task.document, machine, task.ir))
            sides.append(outline(functions[-1], exact, code_only))
        except MirError as error:
            return _Failure(side, error)
        if side == 0 and (other := tasks[1]) and (other.document.text, other.machine) == (task.document.text, machine):
            return _Change()
        title = sides[-1][0].text.removeprefix("name: ")
    old, new = sides
    if exact or not (old and new):
        hunks = _format_hunks(title, old, new, equal_lines(old, new))
    else:
        hunks = "" if differ_only_in_names(old, new) else _format_hunks(title, old, *match(old, new))
    return _Change(hunks, _changed_figures(*functions) if with_figures and hunks and old and new else "")


def _changed_figures(old: Function, new: Function) -> str:
    before, after = _figures(old), _figures(new)
    changes = [f"{name} {was} -> {after[name]}" for name, was in before.items() if after.get(name, was) != was]
    if not changes:
        return ""
    if before["waves"] == after["waves"]:
        changes.insert(0, f"waves stay at {after['waves']}")
    is_estimate = old.registers.names() or new.registers.names()
    return f"{new.name}: {', '.join(changes)}{' (estimated)' if is_estimate else ''}"


def _figures(function: Function) -> dict[str, int]:
    try:
        found = occupancy(function)
    except MirError:  # code that is too broken to measure can still be compared
        return {}
    if found is None:
        return {}
    spilled = dict.fromkeys(found.registers, 0) | {file: needed - most for file, needed, most in found.spills}
    return {
        "waves": found.waves,
        **found.registers,
        "LDS bytes": found.lds,
        **{f"{file} to spill": count for file, count in spilled.items()},
    }


def _embedded_diff(old: Module, new: Module, names: Collection[str] | None) -> str:
    """With `names`, only the IR of those functions counts."""
    if old.embedded.text == new.embedded.text:
        return ""
    before, after = (_embedded_lines(side) if names is None else _definition_lines(side, names) for side in (old, new))
    return _format_hunks("the IR module", before, after, equal_lines(before, after))


def _embedded_lines(module: Module) -> list[Line]:
    """The module is compared as text, without comments and spacing."""
    text = module.embedded.text
    number = module.text.partition(text)[0].count("\n") + 1 if text else 0
    return [Line(f"  {line}", number=at) for at, line in enumerate(code_lines(text), number) if line]


def _definition_lines(module: Module, names: Collection[str]) -> list[Line]:
    lines = []
    for name in sorted(names):
        if source := module.embedded.source("@", name):
            numbered = enumerate(code_lines(source), module.embedded.line_of("@", name))
            lines += [Line(f"  {line}", number=at) for at, line in numbered if line]
    return lines


def _format_hunks(title: str, old: list[Line], new: list[Line], pairs: list[Pair]) -> str:
    """`pairs` are the equal lines. A hunk's heading gives the line of each file near its first change."""
    groups: list[list[tuple[range, range]]] = []
    for gap in gaps(pairs, len(old), len(new)):
        if not groups or gap[0].start - groups[-1][-1][0].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    old_numbers, new_numbers = _numbers(old), _numbers(new)
    text = []
    for group in groups:
        removed, added = group[0]
        text.append(f"@@ -{old_numbers[removed.start]} +{new_numbers[added.start]} @@ {title}")
        shown = max(0, removed.start - _CONTEXT)
        for removed, added in group:
            text += [f" {line.text}" for line in old[shown : removed.start]]
            text += [f"-{old[position].text}" for position in removed]
            text += [f"+{new[position].text}" for position in added]
            shown = removed.stop
        text += [f" {line.text}" for line in old[shown : shown + _CONTEXT]]
    return "".join(f"{line}\n" for line in text)


def _numbers(lines: list[Line]) -> list[int]:
    """For each position, and for the end, the last line number that is known there."""
    numbers = [0]
    for line in lines:
        numbers.append(line.number or numbers[-1])
    return [*numbers[1:], numbers[-1]]
