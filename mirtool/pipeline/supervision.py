"""`--verify-each` and `--equiv`: checks after every pass, so that the first guilty one can be named."""

from __future__ import annotations

import shlex
from dataclasses import replace

from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.syntax import Document, read_function


class CheckFailedError(Exception):
    """A check found something. The input was usable, so this is no `MirError`."""

    def __init__(self, findings: list[MirError]) -> None:
        super().__init__(findings)
        self.findings = findings


def check_form(function: Function, after: str | None) -> None:
    """`after` names the pass that has just run; None is the input."""
    from mirtool.checks.verifier import verify

    place = "in the input" if after is None else f"after {after}"
    if problems := verify(function):
        raise CheckFailedError([MirError(f"{place}: {found.message}", found.line, found.column) for found in problems])


def check_meaning(function: Function, document: Document, before: str, after: str, name: str) -> tuple[str, str]:
    """Compare two texts of `function`, so that the printer is checked too. Returns the verdict and its detail."""
    from mirtool.checks.equivalence import compare

    old, new = (read_function(replace(document, text=text), function.machine, function.ir) for text in (before, after))
    verdict = compare(old, new)
    if verdict.kind == "differs":
        command = f"mirtool run FILE {shlex.join(verdict.run_arguments)}"
        message = f"{name} changed the meaning of '{function.name}': {verdict.detail}"
        raise CheckFailedError([function.error(f"{message}\nto see it, run this before and after {name}: {command}")])
    return verdict.kind, verdict.detail
