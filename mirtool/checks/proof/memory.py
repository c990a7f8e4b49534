"""Memory that only one thread writes, as the list of its stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import join, ones

from .paths import Paths, Stretch
from .symbolic import Symbolic, guarded, symbolic
from .terms import FRAME, Term, Terms

BYTE = 8


class Store(NamedTuple):
    stretch: Stretch
    active: Term
    address: Term
    value: Symbolic


class Effect(NamedTuple):
    """After an effect, such as a fence, memory may hold anything."""

    stretch: Stretch
    number: int


class Memory:
    """One address space. `depends` says whether its contents vary from lane to lane."""

    def __init__(self, terms: Terms, paths: Paths, space: int, depends: int, effects: Sequence[Effect]) -> None:
        self._terms = terms
        self._paths = paths
        self._space = space
        self._depends = depends
        self.history: list[Store | Effect] = list(effects)

    def load(self, address: Term, size: int, frame: Term | None) -> Symbolic:
        """`frame` is the base of the own stack, as long as nobody else can have a pointer to it."""
        terms = self._terms
        terms.check_limits()
        places = [terms.apply("add", address, terms.constant(offset, address.bits)) for offset in range(size)]
        loaded = [self._contents(None, place) for place in places]
        for entry in self.history:
            ran = self._paths.guard_of(entry.stretch)
            if ran is terms.false:
                continue
            if isinstance(entry, Effect):
                changed = [self._contents(entry.number, place) for place in places]
                loaded = [guarded(ran, new, old) for new, old in zip(changed, loaded, strict=True)]
            elif not (_apart(address, entry.address, frame) or _apart(entry.address, address, frame)):
                guard = terms.both(ran, entry.active)
                loaded = [self._after(entry, guard, place, old) for place, old in zip(places, loaded, strict=True)]
        return symbolic(join(loaded))

    def _contents(self, effect: int | None, place: Term) -> Symbolic:
        name = "memory", self._space, effect
        return Symbolic(self._terms, self._terms.unknown(name, BYTE, [place], self._depends))

    def _after(self, store: Store, guard: Term, place: Term, old: Symbolic) -> Symbolic:
        """The byte at `place` once the store is done."""
        terms, size = self._terms, store.value.bits // BYTE
        if place.bits != store.address.bits:
            raise UnsupportedError("it has addresses of two widths in one address space")
        (base, offset), (store_base, store_offset) = place.base_and_offset(), store.address.base_and_offset()
        if base is store_base:
            index = offset - store_offset & ones(place.bits)
            return guarded(guard, _byte(store.value, index), old) if index < size else old
        distance = terms.apply("sub", place, store.address)
        for index in range(size):
            hit = terms.apply("eq", distance, terms.constant(index, place.bits))
            old = guarded(terms.both(guard, hit), _byte(store.value, index), old)
        return old


def _byte(value: Symbolic, index: int) -> Symbolic:
    """A byte is poison as a whole."""
    byte = value.extract(BYTE * index, BYTE)
    return Symbolic(byte.terms, byte.term).poison_if(byte.is_poison())


def _apart(own: Term, other: Term, frame: Term | None) -> bool:
    return frame is not None and own.base_and_offset()[0] is frame and not other.depends & FRAME
