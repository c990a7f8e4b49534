"""Finds values that are equal although their formulas differ, as where one instruction does the work of several.

Each value is computed on a few random cases, and only two that agree in all go to the solver. It first sees them from
the values that they share, and then from further back, where a known bit or class may come from. What it is not shown
is a free variable, so an equality holds for every input, on every path and in every lane.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache, cached_property
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from mirtool.checks.proof.terms import LimitError, Term, apply, reachable
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import ones

from .formulas import FORMULAS, inputs_of, placeholder, substitute

if TYPE_CHECKING:
    from mirtool.checks.proof.solver import Solver

_CASES = 24
_DEPTH = 6  # of the instructions that one may replace
_FURTHER_BACK = (0, 1, 1, 3)  # the steps by which each try looks further behind the shared values
_MOST_OPENED = 60
_PEERS_TRIED = 4
_EQUAL: dict[tuple[Term, Term], bool] = {}  # the same rewrite recurs in many functions


class Definition(NamedTuple):
    formula: Term
    inputs: tuple[int, ...]


class Equalities:
    def __init__(self, definitions: Mapping[int, Definition], constants: Mapping[int, Term], seconds: float) -> None:
        self._definitions, self._constants, self._seconds = definitions, constants, seconds
        self._samples: dict[int, Concrete] = {}
        self._merged: dict[int, int] = {}  # each with one of its inputs, which is equal to it
        self._cones: dict[int, frozenset[int]] = {}
        self._peers: Collection[int] = ()  # the latest that were searched
        self._groups: dict[int, dict[tuple[int, ...], list[int]]] = {}  # of those, by width and cases

    def find(self, value: int, peers: Collection[int]) -> int | None:
        """One of the peers that is equal to the value. They must not change between calls."""
        if value not in self._definitions:
            return None
        bits = self._width(value)
        cases = self._cases(value, bits)
        if len(set(cases)) == 1 and any(term.op == "mul" for term in _in_order(self._definitions[value].formula)):
            return None  # such as a product's unread carry: the cases suggest nothing, and the solver is slow at it
        alike = self._grouped(peers, bits).get(cases, [])
        alike = sorted(alike, key=lambda peer: -len(self._cone(peer) & self._cone(value)))
        return next((peer for peer in alike[:_PEERS_TRIED] if self._prove(peer, value, bits)), None)

    def _grouped(self, peers: Collection[int], bits: int) -> dict[tuple[int, ...], list[int]]:
        if peers is not self._peers:
            self._peers, self._groups = peers, {}
        if bits not in self._groups:
            groups = self._groups[bits] = {}
            for peer in dict.fromkeys(peers):
                if self._width(peer) == bits:
                    groups.setdefault(self._cases(peer, bits), []).append(peer)
        return self._groups[bits]

    def holds(self, first: int, second: int) -> bool:
        widths = {self._width(first), self._width(second)} - {0}
        if first == second or len(widths) != 1:
            return first == second
        (bits,) = widths
        return self._cases(first, bits) == self._cases(second, bits) and self._prove(first, second, bits)

    def _width(self, value: int) -> int:
        """0 for a value of which nothing is known."""
        if value in self._definitions:
            return self._definitions[value].formula.bits
        return self._constants[value].bits if value in self._constants else 0

    def _inputs(self, value: int) -> tuple[int, ...]:
        inputs = self._definitions[value].inputs if value in self._definitions else ()
        return tuple(self._merged.get(each, each) for each in inputs)

    # Random cases

    def _cases(self, value: int, bits: int) -> tuple[int, ...]:
        samples, pending = self._samples, [value]
        while pending:
            top = pending.pop()
            if top in samples or top not in self._definitions:
                continue
            formula, inputs = self._definitions[top]
            if missing := [each for each in inputs if each in self._definitions and each not in samples]:
                pending += (top, *missing)
                continue
            places = zip(inputs_of(formula), inputs, strict=True)
            samples[top] = _evaluate(formula, {place: self._sample(each, place.bits) for place, each in places})
        return _lanes(self._sample(value, bits))

    def _sample(self, value: int, bits: int) -> Concrete:
        if self._width(value) != bits:
            return _random(value, bits)
        return self._samples[value] if value in self._samples else Concrete.of(self._constants[value].detail, bits)

    # The solver

    def _cone(self, value: int) -> frozenset[int]:
        if value not in self._cones:
            found = level = {value}
            for _ in range(_DEPTH):
                level = {each for one in level for each in self._inputs(one)} - found
                found = found | level
            self._cones[value] = frozenset(found)
        return self._cones[value]

    def _prove(self, first: int, second: int, bits: int) -> bool:
        """A step that one side leaves out is proved idle first, so that what follows it looks the same."""
        own = (self._cone(first) ^ self._cone(second)) - {first, second}
        for value in sorted(each for each in own if each in self._definitions):
            width = self._width(value)
            if width > 1 and len(set(cases := self._cases(value, width))) > 1:
                earlier = (each for each in self._inputs(value) if self._width(each) == width)
                for each in earlier:
                    if self._cases(each, width) == cases and self._ask(each, value, width):
                        self._merged[value] = each
                        self._cones.clear()
        return self._ask(first, second, bits)

    def _ask(self, first: int, second: int, bits: int) -> bool:
        shared = self._cone(first) & self._cone(second)
        opened, level = set[int](), {first, second} - shared
        for _ in range(_DEPTH):
            opened |= level
            level = {each for one in level for each in self._inputs(one)} - shared - opened
        for steps in _FURTHER_BACK:
            for _ in range(steps):
                opened |= {first, second, *(each for one in opened for each in self._inputs(one))}
            if len(opened) > _MOST_OPENED:
                break
            terms: dict[tuple[int, int], Term] = {}
            pair = self._term(first, bits, opened, terms), self._term(second, bits, opened, terms)
            if pair not in _EQUAL:
                goal = FORMULAS.differ(*pair)
                try:
                    is_possible = not any(_evaluate(goal, {}).lanes)
                    _EQUAL[pair] = is_possible and self._solver.refutes(goal)
                except LimitError:
                    return False
            if _EQUAL[pair]:
                return True
        return False

    def _term(self, value: int, bits: int, opened: set[int], terms: dict[tuple[int, int], Term]) -> Term:
        if (value, bits) not in terms:
            if self._width(value) == bits and value in self._constants:
                term = self._constants[value]
            elif self._width(value) == bits and value in opened:
                formula = self._definitions[value].formula
                places = zip(inputs_of(formula), self._inputs(value), strict=True)
                term = substitute(formula, {at: self._term(each, at.bits, opened, terms) for at, each in places})
            else:
                term = placeholder(len(terms), bits)
            terms[value, bits] = term
        return terms[value, bits]

    @cached_property
    def _solver(self) -> Solver:
        from mirtool.checks.proof.solver import Solver  # z3 is slow to load, and identical values do not need it

        return Solver(FORMULAS, self._seconds)


def _lanes(sample: Concrete) -> tuple[int, ...]:
    return tuple(sample.lanes) * (_CASES // len(sample.lanes))


@cache
def _in_order(formula: Term) -> list[Term]:
    return reachable([formula])


def _evaluate(formula: Term, samples: dict[Term, Concrete]) -> Concrete:
    for term in _in_order(formula):
        if term in samples:
            continue
        operands = [samples[each] for each in term.operands]
        if term.op != "unknown":
            samples[term] = apply(term, operands)
        elif operands:
            choices = _numbers(term.bits)
            keys = zip(*map(_lanes, operands), strict=True)
            samples[term] = Concrete(term.bits, [choices[hash((term.detail, key)) % len(choices)] for key in keys])
        else:
            samples[term] = _random(~term.detail, term.bits)
    return samples[formula]


@cache
def _numbers(bits: int) -> list[int]:
    """Some are small, or have few bits set or clear at either end, as zeros, infinities and NaNs do."""
    random, full = Random(bits), ones(bits)
    runs = [ones(count) << bits >> count >> gap for count in (1, 5, 8, 9, 11, 12) for gap in (0, 1)]
    special = [each & full for each in (*runs, *range(-2, 3), 0, 0, 0, 31, 32)]
    return [random.choice(special) if at % 3 == 0 else random.getrandbits(bits) for at in range(1021)]


@cache
def _random(seed: int, bits: int) -> Concrete:
    return Concrete(bits, Random(str(seed)).choices(_numbers(bits), k=_CASES))
