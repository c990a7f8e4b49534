"""Asks z3 whether a term can be true. Only this file knows the solver."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from time import monotonic

import z3  # type: ignore[import-untyped]

from .lanes import ACROSS_LANES
from .terms import COMPARISONS, LimitError, Term, Terms, reachable

_STEPS_PER_SECOND = 3_000_000  # z3's count of work, which ends a search at the same point on every machine
_MOST_STEPS = 2**31
_LOGIC = ("and", "or", "xor")


class Solver:
    def __init__(self, terms: Terms, seconds: float) -> None:
        self._terms = terms
        self._steps_left = int(min(seconds * _STEPS_PER_SECOND, _MOST_STEPS))
        self.same_source: dict[Term, Term] = {}  # terms that were shown to be equal in every lane

    def satisfy(
        self, goal: Term, wanted: Sequence[Term] = (), for_all: Collection[Term] = (), opaque: Collection[str] = ()
    ) -> list[int] | None:
        """Values of the `wanted` terms with which the goal holds, or None if there are none.

        It must hold whatever the variables `for_all` are. The `opaque` operations may be any functions.
        """
        if goal is self._terms.false:
            return None
        self._terms.check_limits()
        context = z3.Context()
        solver = z3.Solver(ctx=context)
        milliseconds = min((self._terms.deadline - monotonic()) * 1000, _MOST_STEPS)
        solver.set(rlimit=max(self._steps_left, 1), timeout=max(int(milliseconds), 1))
        solver.from_string(_Script(self.same_source, opaque).text(goal, wanted, for_all))
        verdict = solver.check()
        self._steps_left -= dict(iter(solver.statistics())).get("rlimit count", 0)
        if verdict == z3.unknown:
            raise LimitError("the solver reached its limit")
        if verdict == z3.unsat:
            return None
        model = solver.model()
        answers = (z3.BitVec(f"answer{index}", term.bits, context) for index, term in enumerate(wanted))
        return [model.eval(answer, model_completion=True).as_long() for answer in answers]


def _sort(term: Term) -> str:
    return f"(_ BitVec {term.bits})"


def _is_boolean(term: Term) -> bool:
    return term.op in COMPARISONS or (term.bits == 1 and term.op in _LOGIC)


def _vector(term: Term) -> str:
    return f"(ite t{term.number} #b1 #b0)" if _is_boolean(term) else f"t{term.number}"


def _boolean(term: Term) -> str:
    return f"t{term.number}" if _is_boolean(term) else f"(= t{term.number} #b1)"


class _Script:
    """SMT-LIB text, which z3 reads much faster than its Python interface builds terms."""

    def __init__(self, same_source: Mapping[Term, Term], opaque: Collection[str]) -> None:
        self._same_source = same_source
        self._opaque = opaque
        self._declarations: dict[str, str] = {}

    def text(self, goal: Term, wanted: Sequence[Term], for_all: Collection[Term]) -> str:
        claim = self._bound([goal], _boolean(goal))
        if for_all:
            variables = " ".join(f"(u{term.detail} {_sort(term)})" for term in for_all)
            claim = f"(forall ({variables}) {claim})"
        claims = [claim]
        for index, term in enumerate(wanted):
            claims.append(self._bound([term], f"(= {self._unknown(f'answer{index}', term, ())} {_vector(term)})"))
        return "\n".join([*self._declarations.values(), *(f"(assert {claim})" for claim in claims)])

    def _bound(self, roots: Sequence[Term], body: str) -> str:
        bindings = [f"(let ((t{term.number} {self._expression(term)}))\n" for term in reachable(roots)]
        return "".join(bindings) + body + ")" * len(bindings)

    def _unknown(self, name: str, term: Term, operands: Sequence[Term]) -> str:
        self._declarations[name] = f"(declare-fun {name} ({' '.join(map(_sort, operands))}) {_sort(term)})"
        return f"({name} {' '.join(map(_vector, operands))})" if operands else name

    def _expression(self, term: Term) -> str:
        op, operands = term.op, term.operands
        if op == "constant":
            return f"(_ bv{term.detail} {term.bits})"
        if op == "unknown":
            return self._unknown(f"u{term.detail}", term, operands)
        if op in ACROSS_LANES:
            source = self._same_source.get(operands[0], operands[0])
            return self._unknown(f"{op}{source.number}", term, operands[1:])
        if op in self._opaque:
            return self._unknown(f"{op}{term.bits}", term, operands)
        if op == "select":
            return f"(ite {_boolean(operands[0])} {_vector(operands[1])} {_vector(operands[2])})"
        if op == "extract":
            return f"((_ extract {term.detail + term.bits - 1} {term.detail}) {_vector(operands[0])})"
        if op == "concat":
            return f"(concat {' '.join(map(_vector, reversed(operands)))})"
        if op in _LOGIC and term.bits == 1:
            return f"({op} {' '.join(map(_boolean, operands))})"
        return f"({'=' if op == 'eq' else 'bv' + op} {' '.join(map(_vector, operands))})"
