"""Merges equal terms from the inputs up, so that a small rewrite does not make all that follows it look different.

Random cases suggest which terms are equal, and the solver confirms each pair from its neighbourhood alone. Such an
equality holds in every lane, so it also holds under a ballot or a lane read.
"""

from __future__ import annotations

from collections.abc import Collection
from random import Random

from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import ones

from .enumeration import apply
from .lanes import ACROSS_LANES, Wave
from .solver import Solver
from .terms import Term, Terms, reachable

_CASES = 48
_DEPTHS = (1, 5)  # how far to look into what two terms have in common
_MOST_TERMS = 250
_MOST_FAILURES = 30
_PARTNERS_TRIED = 2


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
                if not partner.depends & ~term.depends and self._are_equal(term, partner):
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

    def _are_equal(self, left: Term, right: Term) -> bool:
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
    lanes = []
    for case in range(_CASES):
        random = Random(hash((term.detail, case, *(operand.lane(case) for operand in operands))))
        near_zero = (0, -1, random.randrange(-8, 64)) if case % 2 else ()
        lanes.append(random.choice((random.getrandbits(term.bits), *near_zero)) & ones(term.bits))
    return Concrete(term.bits, lanes)
