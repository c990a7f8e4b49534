"""Proves that one loop-free function refines another, or finds inputs on which it does not."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.execution.interpreter import Inputs
from mirtool.ir import Function


@dataclass(frozen=True, slots=True)
class Proof:
    proved: bool
    counterexample: Inputs | None = None  # a candidate: only a run on it shows that the functions differ
    reason: str = ""  # why nothing was proved


def prove(before: Function, after: Function, seconds: float) -> Proof:
    """Whether `after` does only what `before` may do, on every input."""
    from .refinement import check_refinement

    return check_refinement(before, after, seconds)
