"""Asks z3 whether a term can be true. Only this file knows the solver."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from hashlib import shake_128
from time import process_time

import z3  # type: ignore[import-untyped]

from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import ones

from .terms import ACROSS_LANES, COMPARISONS, LimitError, Term, Terms, Wave, apply, reachable

_STEPS_PER_SECOND = 3_000_000  # z3's count of work, which ends a search at the same point on every machine
_MOST_STEPS = 2**31
_QUICK_STEPS = 150_000
_FIRST_STEPS, _LONGER_STEPS = 60_000, 2_000_000
_BUSY_MACHINE = 4  # z3 goes by the clock, and the deadline by CPU time
_LOGIC = ("and", "or", "xor")
_CASES = 48
_DEPTHS = (1, 5)  # how far to look into what two terms have in common
_MOST_TERMS = 250
_MOST_FAILURES = 30
_PARTNERS_TRIED = 2


class Solver:
    def __init__(self, terms: Terms, seconds: float) -> None:
        self._terms = terms
        self._steps = 0
        self._most_steps = int(min(seconds * _STEPS_PER_SECOND, _MOST_STEPS))
        self._context = z3.Context()

    def satisfy(
        self,
        goal: Term,
        wanted: Sequence[Term] = (),
        for_all: Collection[Term] = (),
        opaque: Collection[str] = (),
        is_quick: bool = False,
    ) -> list[int] | None:
        """Values of the `wanted` terms with which the goal holds, or None if there are none.

        It must hold whatever the variables `for_all` are. The `opaque` operations may be any functions.
        """
        if goal is self._terms.false:
            return None
        verdict, solver = self._check(
            _Script(opaque).text(goal, wanted, for_all), _QUICK_STEPS if is_quick else _MOST_STEPS
        )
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

    def refutes(self, goal: Term) -> bool:
        """The same with every term open, and a longer search after the short one."""
        script = _Script(()).text(goal, (), ())
        verdict = self._check(script, _FIRST_STEPS)[0]
        return bool((self._check(script, _LONGER_STEPS)[0] if verdict == z3.unknown else verdict) == z3.unsat)

    def _check(self, script: str, steps: int) -> tuple[z3.CheckSatResult, z3.Solver]:
        self._terms.check_limits()
        if self._steps >= self._most_steps:
            raise LimitError("the solver reached its limit")
        make = z3.SimpleSolver if steps <= _QUICK_STEPS else z3.Solver  # the full one is slow to set up
        solver = make(ctx=self._context)
        milliseconds = min((self._terms.deadline - process_time()) * 1000 * _BUSY_MACHINE, _MOST_STEPS)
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


# Merges equal terms from the inputs up, so that a small rewrite does not make all that follows it look different.
#
# Random cases suggest which terms are equal, and the solver confirms each pair from its neighbourhood alone. Such an
# equality holds in every lane, so it also holds under a ballot or a lane read.


class Sweep:
    def __init__(self, terms: Terms, wave: Wave, solver: Solver) -> None:
        self._terms = terms
        self._wave = wave
        self._solver = solver
        self._samples: dict[Term, Concrete] = {}
        self._alike: dict[tuple[int, ...], list[Term]] = {}
        self._merged: dict[Term, Term] = {}
        self._failures = 0

    def simplify(self, root: Term, settled: Collection[Term]) -> Term:
        """An equal term. Nothing is gained by merging the `settled` terms, which both functions have."""
        simpler: dict[Term, Term] = {}
        for term in reachable([root]):
            remade = self._remake(term, tuple(simpler[operand] for operand in term.operands))
            if remade not in self._merged:
                self._merged[remade] = self._representative(remade, term in settled)
            simpler[term] = self._merged[remade]
        return simpler[root]

    def merge(self, root: Term) -> Term:
        """As `simplify`, for a caller that brings each term as it is made."""
        merged, self._failures = self._merged, 0
        for term in reachable([root], lambda term: term not in merged):
            if term not in merged:
                remade = self._remake(term, tuple(merged[operand] for operand in term.operands))
                if remade not in merged:
                    merged[remade] = self._representative(remade, remade.op in ("unknown", "extract"))
                merged[term] = merged[remade]
        return merged[root]

    def seems_zero(self, term: Term) -> bool:
        """Whether it is in every random case."""
        return not any(self._sample(term).lanes)

    def _remake(self, term: Term, operands: tuple[Term, ...]) -> Term:
        if term.op == "ballot":
            return self._wave.ballot(*operands)
        return self._wave.read_lane(*operands) if term.op == "read_lane" else self._terms.remake(term, operands)

    def _representative(self, term: Term, is_settled: bool) -> Term:
        numbers = tuple(map(self._sample(term).lane, range(_CASES)))
        alike = self._alike.setdefault((term.bits, *numbers), [])
        if term.operands and not is_settled and self._failures < _MOST_FAILURES:
            partners = alike[-_PARTNERS_TRIED:][::-1]
            if len(set(numbers)) == 1:
                partners = [self._terms.constant(numbers[0], term.bits), *partners[:1]]
            for partner in partners:
                if not partner.depends & ~term.depends and self.are_equal(term, partner):
                    return partner
            self._failures += bool(partners)
        alike.append(term)
        return term

    def _sample(self, root: Term) -> Concrete:
        samples = self._samples
        for term in reachable([root], lambda term: term not in samples):
            if term not in samples:
                operands = [samples[operand] for operand in term.operands]
                is_unknown = term.op == "unknown" or term.op in ACROSS_LANES
                samples[term] = _random_function(term, operands) if is_unknown else apply(term, operands)
        return samples[root]

    def are_equal(self, left: Term, right: Term) -> bool:
        common = set(reachable([left])) & set(reachable([right]))
        differ = self._terms.differ(left, right)
        for depth in _DEPTHS:
            opened = {term for term in reachable([differ], lambda term: term not in common) if term not in common}
            for _ in range(depth):
                opened |= {operand for term in opened for operand in term.operands}
            if len(opened) <= _MOST_TERMS and self._solver.refutes_quickly(differ, opened):
                return True
        return False


def _random_function(term: Term, operands: list[Concrete]) -> Concrete:
    """Some numbers are small or nearly all ones, so that comparisons go both ways."""
    lanes, size, mask = [], term.bits // 8 + 3, ones(term.bits)
    for case in range(_CASES):
        key = hash((term.detail, case, *[operand.lane(case) for operand in operands]))
        number, kind = divmod(int.from_bytes(shake_128(b"%d" % key).digest(size), "little"), 4)
        small = number % 72 - 8
        # A register of several cells is small only if most of them are zero.
        choices = (0, 0, 0, small) if case % 8 == 1 else (number, 0, -1, small)
        lanes.append(choices[kind * (case % 2)] & mask)
    return Concrete(term.bits, lanes)
