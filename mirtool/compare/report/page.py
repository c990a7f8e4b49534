"""Puts a run's data into the page as JSON. The script draws one function at a time, so a large run opens quickly.

The versions of a function are lined up, so that one row follows one instruction through the passes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import pairwise
from string import Template
from textwrap import dedent

from mirtool.compare.alignment import matching_runs
from mirtool.pipeline.files import FileRun
from mirtool.pipeline.runner import Outcome, Step
from mirtool.syntax import Document

_AS_BEFORE = 0  # stands for a cell that equals the one to its left
_STRAY_BYTE = re.compile("[\udc80-\udcff]")

Row = list[str | None]  # a line in each version; None where the version lacks it

_SUBJECT = re.compile(r"\s*(?:[a-z-]+ )*(bb\.\d+|- \{ id: \d+|[%$][\w$-]+|\w+)")


def html_report(runs: Sequence[tuple[str, FileRun]]) -> str:
    """The page for some named files. Their pipeline must have run with `keep_each`."""
    data = [
        {"name": name, "functions": [_function(task.document, run.outcomes[task.document.name]) for task in run.tasks]}
        for name, run in runs
    ]
    return _page(data)


def history_report(name: str, functions: Sequence[tuple[str, Document | None, Outcome]]) -> str:
    """The page for passes that another program ran. Each function comes as it was before the first, if known."""
    entries = [
        (_function(document, replace(outcome, findings=[])) if document else {"passes": [], "body": [], "header": []})
        | {
            "name": function,
            "errors": [finding.message for finding in outcome.findings],
            "notes": [doubt.message for doubt in outcome.unchecked],
        }
        for function, document, outcome in functions
    ]
    return _page([{"name": name, "functions": entries}])


def _page(data: object) -> str:
    page = Template(_resource("page.html"))
    return page.substitute(style=_resource("page.css"), script=_resource("page.js"), data=_script_safe_json(data))


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _script_safe_json(data: object) -> str:
    """Without a `<`, no text can end the script element. A byte that is not UTF-8 is spelt as in C."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")
    text = _STRAY_BYTE.sub(lambda byte: rf"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return text.encode(errors="backslashreplace").decode()


def _function(document: Document, outcome: Outcome) -> dict[str, object]:
    steps = [step for step in outcome.steps if step.text is not None]
    versions = [document, *(replace(document, text=step.text) for step in steps if step.text is not None)]
    sections = [version.sections() for version in versions]
    body = align([_lines(section.body) for section in sections])
    header = align([_lines(section.header.text) for section in sections])
    header = [row for row in header if len(set(row)) > 1]
    return {
        "name": document.name,
        "passes": [_pass(step, outcome, [*body, *header], column) for column, step in enumerate(steps, start=1)],
        "body": [_packed(row) for row in body],
        "header": [_packed(row) for row in header],
        "errors": [f"line {finding.line}: {finding.message}" for finding in outcome.findings],
        "notes": [f"line {note.line}: {note.message}" for note in dict.fromkeys(outcome.notes) if note.line],
    }


def _pass(step: Step, outcome: Outcome, rows: list[Row], column: int) -> dict[str, object]:
    # The verifier stops a step before its text is kept, so a failed step that has a text failed `--equiv`.
    differs = bool(outcome.findings) and step is outcome.steps[-1]
    return {
        "name": step.name,
        "prerequisite": step.is_prerequisite,
        "changed": any(row[column - 1] != row[column] for row in rows),
        "rules": sorted((rule, count) for rule, count in step.counts.items() if count),
        "verdict": "differs" if differs else step.verdict,
    }


def _lines(text: str) -> list[str]:
    """Blank lines are left out: they would pair up with each other across blocks."""
    trimmed = "\n".join(line.rstrip() for line in text.split("\n"))
    return [line for line in dedent(trimmed).split("\n") if line]


def _packed(row: Row) -> list[str | int | None]:
    return [row[0], *(_AS_BEFORE if cell == left else cell for left, cell in pairwise(row))]


def align(versions: Sequence[Sequence[str]]) -> list[Row]:
    """Column N of the rows, without its gaps, is version N."""
    rows: list[Row] = [[line] for line in versions[0]]
    for width, new in enumerate(versions[1:], start=1):
        places = [place for place, row in enumerate(rows) if row[-1] is not None]
        extended: list[Row] = []
        next_row = next_line = 0
        pairs = [(places[old_line], new_line) for old_line, new_line in _pairs(versions[width - 1], new)]
        for place, line in [*pairs, (len(rows), len(new))]:
            extended += ([*row, None] for row in rows[next_row:place])
            extended += ([*[None] * width, added] for added in new[next_line:line])
            if place < len(rows):
                extended.append([*rows[place], new[line]])
            next_row, next_line = place + 1, line + 1
        rows = extended
    return rows


def _pairs(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Equal lines pair up first, and between them the lines with the same subject."""
    pairs: list[tuple[int, int]] = []
    old_start = new_start = 0
    for old_end, new_end, size in [*matching_runs(old, new), (len(old), len(new), 0)]:
        if old_start < old_end and new_start < new_end:
            for a, b, length in matching_runs(_subjects(old[old_start:old_end]), _subjects(new[new_start:new_end])):
                pairs += ((old_start + a + offset, new_start + b + offset) for offset in range(length))
        pairs += ((old_end + offset, new_end + offset) for offset in range(size))
        old_start, new_start = old_end + size, new_end + size
    return pairs


def _subjects(lines: Sequence[str]) -> list[str]:
    """What a rewritten line keeps: the register that it defines, or else its opcode, label or key."""
    return [found[1] if (found := _SUBJECT.match(line)) else line for line in lines]
