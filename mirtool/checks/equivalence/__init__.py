"""Checks that a function refines another: in its results, its memory and its effects."""

from __future__ import annotations

from dataclasses import replace

from mirtool.ir import Function

from .allocated import allocation_verdict
from .changes import changed_constant, is_same_code
from .inputs import Trial
from .judge import Judge
from .search import Search, difference
from .shell import shell_command
from .verdict import KINDS, Verdict

__all__ = ["DEFAULT_PROOF_SECONDS", "KINDS", "Verdict", "compare", "shell_command"]

DEFAULT_PROOF_SECONDS = 2.0


def compare(before: Function, after: Function, seed: int = 0, proof_seconds: float = DEFAULT_PROOF_SECONDS) -> Verdict:
    """Tests come first, because they are cheap. The solver, if it is installed, gets what they did not refute."""
    if is_same_code(before, after):
        return Verdict("proved", "the code is the same")
    if obstacle := _obstacle(before, after):
        return Verdict("unchecked", obstacle)
    allocation = allocation_verdict(before, after)
    if allocation and allocation.kind == "proved":
        return allocation
    judge = Judge(before, after)
    verdict = Search(judge, seed).run()
    if allocation and verdict.kind == "differs":
        return replace(verdict, detail=f"{verdict.detail}; {allocation.detail}", wrong_allocation=True)
    if allocation:
        return allocation
    if verdict.kind == "differs" or not proof_seconds:
        return verdict
    return _ask_solver(judge, proof_seconds) or verdict


def _obstacle(before: Function, after: Function) -> str | None:
    if not (before.blocks and after.blocks):
        return "one side has no body"
    if (before.machine.arch, before.machine.wave_size) != (after.machine.arch, after.machine.wave_size):
        return "the two sides are for different targets"
    constant = changed_constant(before, after)
    return constant and f"{constant} has another value, and the constant pool is not modelled"


def _ask_solver(judge: Judge, seconds: float) -> Verdict | None:
    from mirtool.checks import proof

    if not proof.available():
        return None
    result = proof.prove(judge.before, judge.after, seconds)
    if result.proved:
        return Verdict("proved", "by the solver, for every input")
    if result.counterexample is not None:
        trial = Trial(result.counterexample)
        finding = judge.examine(trial)
        if finding.differences:
            return difference(judge, trial, finding)
    return None
