"""Vectors and values in pieces. No register holds one, so each must dissolve into scalars."""

from __future__ import annotations

from mirtool.ir import Scalar
from mirtool.machine import Machine
from mirtool.transform.policy import S64, Action, Clause, Policy, Query, Step, lower, scalarize, when

from .clauses import is_fixed

_LOWERED = """
    G_EXTRACT_VECTOR_ELT G_INSERT_VECTOR_ELT G_SHUFFLE_VECTOR G_EXTRACT_SUBVECTOR G_INSERT_SUBVECTOR
    G_BUILD_VECTOR_TRUNC G_BITCAST G_EXTRACT G_INSERT
"""


def add_rules(policy: Policy, machine: Machine) -> None:
    reductions = [name for name in machine.opcode_names() if name.startswith("G_VECREDUCE_")]
    policy.on(*_LOWERED.split(), *reductions)(when(is_fixed, lower))
    policy.on("G_MERGE_VALUES")(_in_words(0))
    policy.on("G_UNMERGE_VALUES")(_in_words(1), scalarize())


def _in_words(whole: int) -> Clause:
    """Parts that are no whole words are shifted into words, or out of them."""

    def clause(query: Query) -> Step | None:
        if not isinstance(query.types[whole], Scalar) or query.bits(1 - whole) == 64:
            return None
        return Step(Action.LOWER) if query.bits(whole) == 64 else Step(Action.WIDEN, 1, S64)

    return clause
