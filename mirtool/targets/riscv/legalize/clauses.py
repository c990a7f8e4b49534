"""Shorthands that all of RISC-V's rules share."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Pointer, Vector
from mirtool.transform.policy import Clause, Policy, Query, Step, scalarize, when

P0 = Pointer(0)


def for_scalars(policy: Policy, *opcodes: str) -> Callable[..., None]:
    """Like `Policy.on`. Fixed vectors go element by element first, and scalable ones get no answer."""

    def add(*clauses: Clause) -> None:
        policy.on(*opcodes)(scalarize(), *(when(_has_no_vector, clause) for clause in clauses))

    return add


def _has_no_vector(query: Query) -> bool:
    return not any(isinstance(type, Vector) for type in query.types)


def is_fixed(query: Query) -> bool:
    return not any(isinstance(type, Vector) and type.scalable for type in query.types)


def provided(has_feature: bool, clause: Clause) -> Clause:
    return clause if has_feature else _no_answer


def _no_answer(query: Query) -> Step | None:
    return None


def up_to(bits: int, clause: Clause, index: int = 0) -> Clause:
    return when(lambda query: query.width(index) <= bits, clause)
