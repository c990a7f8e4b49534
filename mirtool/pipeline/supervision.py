"""Checks around the passes, as for `--verify-each` and `--equiv`, so that the input or the guilty pass can be named."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.syntax import Document, read_function


class CheckFailedError(Exception):
    """A check found something. The input was usable, so this is no `MirError`."""

    def __init__(self, findings: list[MirError]) -> None:
        super().__init__(findings)
        self.findings = findings


class FormCheck:
    """Checks the input at once. Passes are held to the strict rules too, unless the input already breaks them."""

    def __init__(self, function: Function) -> None:
        from mirtool.checks.verifier import verify

        strict = not verify(function, strict=True)
        self._problems = partial(verify, function, strict=strict)
        if not strict:
            self.check("in the input")

    def check(self, when: str) -> None:
        if problems := self._problems():
            raise CheckFailedError(
                [MirError(f"{when}: {found.message}", found.line, found.column) for found in problems]
            )


def require_well_formed(function: Function) -> None:
    """Raises the first problem that the verifier finds."""
    from mirtool.checks.verifier import verify

    if problems := verify(function):
        raise problems[0]


def check_meaning(function: Function, document: Document, before: str, after: str, name: str) -> tuple[str, str]:
    """Compare two texts of `function`, so that the printer is checked too. Returns the verdict and its detail."""
    from mirtool.checks.equivalence import compare, shell_command

    old, new = (read_function(replace(document, text=text), function.machine, function.ir) for text in (before, after))
    verdict = compare(old, new)
    if verdict.kind == "differs":
        message = f"{name} changed the meaning of '{function.name}': {verdict.detail}"
        if verdict.run_arguments:
            command = f"mirtool run FILE {shell_command(verdict.run_arguments)}"
            message += f"\nto see it, run this before and after {name}: {command}"
        raise CheckFailedError([function.error(message)])
    return verdict.kind, verdict.detail
