"""The domain of terms. A value is one term for its bits and another for which of them are poison."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from mirtool.semantics.value import Binary, Comparison, Value

from .terms import Term, Terms


def symbolic(value: Value) -> Symbolic:
    return cast(Symbolic, value)


class Symbolic(Value):
    __slots__ = ("bits", "poison", "term", "terms")

    def __init__(self, terms: Terms, term: Term, poison: Term | None = None) -> None:
        self.terms = terms
        self.bits = term.bits
        self.term = term
        self.poison = None if poison is None or poison.equals(0) else poison

    @property
    def poison_mask(self) -> Term:
        return self.poison or self.terms.constant(0, self.bits)

    def map(self, change: Callable[[Term], Term]) -> Symbolic:
        """Moves the bits and their poison alike."""
        return Symbolic(self.terms, change(self.term), self.poison and change(self.poison))

    def set_or_poison(self) -> Term:
        return self.terms.either(self.term, self.poison) if self.poison else self.term

    def _result(self, term: Term, *others: Value) -> Symbolic:
        result = Symbolic(self.terms, term)
        for source in (self, *others):
            if symbolic(source).poison:
                result = result.poison_if(source.is_poison())
        return result

    def constant(self, value: int, bits: int | None = None) -> Symbolic:
        return Symbolic(self.terms, self.terms.constant(value, self.bits if bits is None else bits))

    def binary(self, operation: Binary, other: Value) -> Symbolic:
        return self._result(self.terms.apply(operation, self.term, symbolic(other).term), other)

    def compare(self, comparison: Comparison, other: Value) -> Symbolic:
        return self._result(self.terms.apply(comparison, self.term, symbolic(other).term), other)

    def choose(self, if_set: Value, if_clear: Value) -> Symbolic:
        chosen = guarded(self.term, symbolic(if_set), symbolic(if_clear))
        return chosen.poison_if(self.is_poison()) if self.poison else chosen

    def extract(self, low: int, bits: int) -> Symbolic:
        return self.map(lambda term: self.terms.extract(term, low, bits))

    def concat(self, high: Value) -> Symbolic:
        above, terms = symbolic(high), self.terms
        poison = terms.concat((self.poison_mask, above.poison_mask)) if self.poison or above.poison else None
        return Symbolic(terms, terms.concat((self.term, above.term)), poison)

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Symbolic:
        inputs = [symbolic(value).term for value in (self, *others)]
        if all(term.op == "constant" for term in inputs):
            return self._result(self.terms.constant(function(*(term.detail for term in inputs)), bits), *others)
        return self.unknown(function, bits, others)

    def unknown(self, name: Hashable, bits: int, others: Sequence[Value]) -> Symbolic:
        inputs = [symbolic(value).term for value in (self, *others)]
        return self._result(self.terms.unknown(name, bits, inputs), *others)

    def poison_if(self, condition: Value) -> Symbolic:
        terms = self.terms
        poison = terms.select(symbolic(condition).set_or_poison(), terms.constant(-1, self.bits), self.poison_mask)
        return Symbolic(terms, self.term, poison)

    def is_poison(self) -> Symbolic:
        return Symbolic(self.terms, self.terms.is_set(self.poison) if self.poison else self.terms.false)

    def freeze(self, replacement: Value) -> Symbolic:
        if self.poison is None:
            return self
        terms = self.terms
        kept = terms.both(self.term, terms.invert(self.poison))
        return Symbolic(terms, terms.either(kept, terms.both(symbolic(replacement).term, self.poison)))

    # The expansions of these would carry poison bit by bit. It spreads, as it does in a run.

    def _spreading(self, operation: Callable[[Value], Value]) -> Symbolic:
        return self._result(symbolic(operation(Symbolic(self.terms, self.term))).term)

    def zext(self, bits: int) -> Symbolic:
        return self if bits == self.bits else self._result(self.terms.resize(self.term, bits))

    def sext(self, bits: int) -> Symbolic:
        return self if bits == self.bits else self._spreading(lambda value: Value.sext(value, bits))

    def ctz(self) -> Symbolic:
        return self._spreading(Value.ctz)

    def reverse(self, unit: int = 1) -> Value:
        if unit > 1:
            return super().reverse(unit)
        bits = [self.terms.extract(self.term, position, 1) for position in reversed(range(self.bits))]
        return self._result(self.terms.concat(bits))


def guarded(guard: Term, if_set: Symbolic, if_clear: Symbolic) -> Symbolic:
    terms = if_set.terms
    poison = terms.select(guard, if_set.poison_mask, if_clear.poison_mask) if if_set.poison or if_clear.poison else None
    return Symbolic(terms, terms.select(guard, if_set.term, if_clear.term), poison)
