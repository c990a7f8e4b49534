"""Asks z3 whether a term can be true. Only this file knows the solver."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from time import monotonic

import z3  # type: ignore[import-untyped]

from .lanes import ACROSS_LANES
from .terms import COMPARISONS, LimitError, Term, Terms, reachable

_STEPS_PER_SECOND = 3_000_000  # z3's count of work, which ends a search at the same point on every machine
_MOST_STEPS = 2**31
_QUICK_STEPS = 150_000
_LOGIC = ("and", "or", "xor")


class Solver:
    def __init__(self, terms: Terms, seconds: float) -> None:
        self._terms = terms
        self._steps = 0
        self._most_steps = int(min(seconds * _STEPS_PER_SECOND, _MOST_STEPS))
        self._context = z3.Context()

    def satisfy(
        self, goal: Term, wanted: Sequence[Term] = (), for_all: Collection[Term] = (), opaque: Collection[str] = ()
    ) -> list[int] | None:
        """Values of the `wanted` terms with which the goal holds, or None if there are none.

        It must hold whatever the variables `for_all` are. The `opaque` operations may be any functions.
        """
        if goal is self._terms.false:
            return None
        verdict, solver = self._check(_Script(opaque).text(goal, wanted, for_all), _MOST_STEPS)
        if verdict == z3.unknown:
            raise LimitError("the solver reached its limit")
        if verdict == z3.unsat:
            return None
        model = solver.model()
        answers = (z3.BitVec(f"answer{index}", term.bits, self._context) for index, term in enumerate(wanted))
        return [model.eval(answer, model_completion=True).as_long() for answer in answers]

    def refutes_quickly(self, goal: Term, opened: Collection[Term]) -> bool:
        """Whether a short search shows that the goal never holds, with all but the `opened` terms as variables."""
        return bool(self._check(_Script((), opened).text(goal, (), ()), _QUICK_STEPS)[0] == z3.unsat)

    def _check(self, script: str, steps: int) -> tuple[z3.CheckSatResult, z3.Solver]:
        self._terms.check_limits()
        if self._steps >= self._most_steps:
            raise LimitError("the solver reached its limit")
        make = z3.SimpleSolver if steps <= _QUICK_STEPS else z3.Solver  # the full one is slow to set up
        solver = make(ctx=self._context)
        milliseconds = min((self._terms.deadline - monotonic()) * 1000, _MOST_STEPS)
        solver.set(ctrl_c=False)  # z3 would take an interrupt for "unknown" and go on
        solver.set(rlimit=min(steps, self._most_steps - self._steps), timeout=max(int(milliseconds), 1))
        solver.from_string(script)
        verdict = solver.check()
        self._steps = dict(iter(solver.statistics())).get("rlimit count", self._steps)  # a total for the context
        return verdict, solver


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

    def __init__(self, opaque: Collection[str], opened: Collection[Term] | None = None) -> None:
        self._opened = opened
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

    def _is_open(self, term: Term) -> bool:
        return self._opened is None or term in self._opened

    def _bound(self, roots: Sequence[Term], body: str) -> str:
        bindings = [f"(let ((t{term.number} {self._expression(term)}))\n" for term in reachable(roots, self._is_open)]
        return "".join(bindings) + body + ")" * len(bindings)

    def _unknown(self, name: str, term: Term, operands: Sequence[Term]) -> str:
        self._declarations[name] = f"(declare-fun {name} ({' '.join(map(_sort, operands))}) {_sort(term)})"
        return f"({name} {' '.join(map(_vector, operands))})" if operands else name

    def _expression(self, term: Term) -> str:
        op, operands = term.op, term.operands
        if op == "constant":
            return f"(_ bv{term.detail} {term.bits})"
        if not self._is_open(term):
            variable = self._unknown(f"cut{term.number}", term, ())
            return f"(= {variable} #b1)" if _is_boolean(term) else variable
        if op == "unknown":
            return self._unknown(f"u{term.detail}", term, operands)
        if op in ACROSS_LANES:
            return self._unknown(f"{op}{operands[0].number}", term, operands[1:])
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
