"""Tries every input of a term that reads only a few bits. A solver is slow at multiplying even 16 of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import Binary, Comparison, Value, join

from .lanes import ACROSS_LANES
from .terms import COMPARISONS, Term, reachable

_MOST_BITS = 16
_MOST_TERMS = 300


def evaluate(root: Term, variables: Mapping[Term, Value]) -> Concrete:
    """Each lane of the variables is one case. A variable that is not given is zero."""
    values: dict[Term, Value] = {}
    for term in reachable([root]):
        if term.op == "unknown":
            values[term] = variables[term] if term in variables else Concrete.of(0, term.bits)
        else:
            values[term] = apply(term, [values[operand] for operand in term.operands])
    return cast(Concrete, values[root])


def apply(term: Term, operands: Sequence[Value]) -> Concrete:
    """A term's own operation."""
    result: Value
    if term.op == "constant":
        result = Concrete.of(term.detail, term.bits)
    elif term.op == "select":
        result = operands[0].choose(operands[1], operands[2])
    elif term.op == "extract":
        result = operands[0].extract(term.detail, term.bits)
    elif term.op == "concat":
        result = join(operands)
    elif term.op in COMPARISONS:
        result = operands[0].compare(cast(Comparison, term.op), operands[1])
    else:
        result = operands[0].binary(cast(Binary, term.op), operands[1])
    return cast(Concrete, result)


def all_cases(goal: Term) -> dict[Term, Value] | None:
    """Variables whose lanes go through every value of the low bits that the goal reads. None if those are too many."""
    parts = reachable([goal])
    if len(parts) > _MOST_TERMS or any(t.op in ACROSS_LANES or (t.op == "unknown" and t.operands) for t in parts):
        return None
    widths = {goal: goal.bits} if goal.op == "unknown" else {}
    for term in parts:
        for variable in (operand for operand in term.operands if operand.op == "unknown"):
            read = term.detail + term.bits if term.op == "extract" else variable.bits
            widths[variable] = max(read, widths.get(variable, 0))
    total = sum(widths.values())
    if total > _MOST_BITS:
        return None
    counter, position = Concrete(total, range(1 << total)), 0
    variables: dict[Term, Value] = {}
    for variable, bits in widths.items():
        variables[variable] = counter.extract(position, bits).zext(variable.bits)
        position += bits
    return variables


def satisfy(goal: Term, wanted: Sequence[Term], cases: Mapping[Term, Value]) -> list[int] | None:
    """Values of the `wanted` terms in the first case where the goal holds, or None if there is none."""
    holds = evaluate(goal, cases).lanes
    if 1 not in holds:
        return None
    case = holds.index(1)
    return [evaluate(term, cases).lane(case) for term in wanted]
