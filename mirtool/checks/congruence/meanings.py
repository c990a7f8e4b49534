"""Gives the results of an operation the terms of what it computes, so that other opcodes may compute the same.

The opcode's semantics run on `words`. They see only the operation's inputs, and only its results are taken from them.
All else, such as an undefined flag, is an unknown function of the operation's own term.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from mirtool import ir
from mirtool.ir import Block, Operand, Reg
from mirtool.semantics.registry import meaning_of
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .actions import Kind, Operation, Translator
from .cells import UNDEFINED, ZERO, Cells, NoProofError
from .words import Word, Words


class Context(NamedTuple):
    """What an operation reads besides cells."""

    mode: int | None = None
    memory: Hashable = None


class Outcome(NamedTuple):
    results: list[tuple[int | None, ...]]  # the terms of each result's cells; None where the semantics give none
    loads: list[int]
    effect: int | None  # the term of its stores, or of a branch's condition
    condition: Word | None


class Meanings:
    """Translates between the terms of cells and words."""

    def __init__(self, term_of: Callable[[Hashable], int], is_expanded: bool) -> None:
        self.choice = -1 if is_expanded else 0  # among the opcodes that a pseudo stands for
        self.words, self.of = Words(), term_of
        self._terms: dict[Word, int] = {}
        self._words: dict[tuple[int, int], Word] = {}  # by a term and its width
        self._wholes: dict[tuple[tuple[int, ...], tuple[int, ...]], Word] = {}  # what was cut into these cells
        self._outcomes: dict[Hashable, Outcome | None] = {}
        self._states: dict[Translator, _State] = {}

    def outcome(
        self, side: Translator, action: Operation, term: int, values: dict[int, int], context: Context
    ) -> Outcome | None:
        """None if the operation stays an unknown function. `term` is what it has as one."""
        if action.kind is Kind.EFFECT or (action.reads_mode and action.kind is Kind.STORE):
            return None
        shape = tuple([(name, len(cells)) for name, cells in action.results])
        key = term, shape, tuple([reg.dead for reg in action.inst.defs if reg.implicit])
        if key not in self._outcomes:
            if side not in self._states:
                self._states[side] = _State(side, self)
            try:
                self._outcomes[key] = self._states[side].run(action, self.of(key), values, context)
            except (UnsupportedError, NoProofError):
                self._outcomes[key] = None
        return self._outcomes[key]

    def word(self, term: int, bits: int) -> Word:
        if (found := self._words.get((term, bits))) is None:
            found = self.words.constant(0, bits) if term == ZERO else self.words.unknown(term, bits)
            self._words[term, bits], self._terms[found] = found, term
        return found

    def term(self, word: Word) -> int:
        if (found := self._terms.get(word)) is None:
            found = self._terms[word] = ZERO if word.number == 0 else self.of(word)
            self._words[found, word.bits] = word
        return found

    def chosen(self, condition: Word, if_set: int, if_clear: int, bits: int) -> int:
        return self.term(condition.choose_cell(self.word(if_set, bits), self.word(if_clear, bits)))

    def join(self, terms: tuple[int, ...], widths: tuple[int, ...]) -> Word:
        if len(terms) == 1:
            return self.word(terms[0], widths[0])
        if (found := self._wholes.get((terms, widths))) is None:
            found = self.join(terms[:-1], widths[:-1]).concat(self.word(terms[-1], widths[-1]))
            self._wholes[terms, widths] = found
        return found

    def cut(self, word: Word, widths: tuple[int, ...]) -> tuple[int, ...]:
        terms: tuple[int, ...] = ()
        low = 0
        for bits in widths:
            terms += (self.term(word.extract(low, bits)),)
            low += bits
            self._wholes.setdefault((terms, widths[: len(terms)]), word.extract(0, low))
        return terms


class _State(State):
    def __init__(self, side: Translator, meanings: Meanings) -> None:
        super().__init__(side.function)
        self._side, self._meanings, self._words = side, meanings, meanings.words

    def run(self, action: Operation, term: int, values: dict[int, int], context: Context) -> Outcome:
        self._action, self._term, self._memory, self._unknowns = action, term, context.memory, 0
        self._cells = {cell: values[cell] for cell in action.forms[0][1] if values[cell] != UNDEFINED} | {ZERO: ZERO}
        self._written: dict[int, int] = {}
        self._condition: Any = None
        self._loads: list[int] = []
        self._effects: list[Hashable] = []
        info = self.machine.opcode(action.stands_for[self._meanings.choice]) if action.stands_for else action.inst.info
        self.perform(action.inst, meaning_of(info, self.machine.arch) if info else None)
        is_load = action.kind in (Kind.LOAD, Kind.CONSTANT_LOAD)
        if (is_load and not self._loads) or (action.kind in (Kind.STORE, Kind.TEST)) != bool(self._effects):
            raise UnsupportedError("its semantics and the tables disagree")
        results = [tuple(map(self._written.get, cells)) for _, cells in action.results]
        if action.reads_mode:  # the semantics know only the default one
            mode = context.mode, *(values[cell] for cell in action.ambient)
            results = [
                tuple(None if each is None else self._meanings.of((mode, each)) for each in terms) for terms in results
            ]
        return Outcome(
            results, self._loads, self._meanings.of(tuple(self._effects)) if self._effects else None, self._condition
        )

    def constant(self, value: int, bits: int) -> Word:
        return self._words.constant(value, bits)

    def arbitrary(self, bits: int) -> Word:
        return self._meanings.word(self._unknown(), bits)

    def _unknown(self) -> int:
        self._unknowns += 1
        return self._meanings.of(("unknown", self._term, self._unknowns))

    def _place(self, name: str, bits: int) -> tuple[Cells, tuple[int, ...]]:
        place = self._side.layout.place(Reg(name))
        if sum(place.widths) != bits:
            raise UnsupportedError(f"{name} has another width")
        cells = place.cells[:2] if name == self._side.flags else place.cells
        return cells, tuple(map(self._side.width, cells)) if name == self._side.flags else place.widths

    def _read(self, cells: Cells, widths: tuple[int, ...]) -> Word:
        known = self._cells
        for cell in cells:
            if cell not in known:
                known[cell] = self._unknown()
        return self._meanings.join(tuple([known[cell] for cell in cells]), widths)

    def _write(self, cells: Cells, terms: tuple[int, ...]) -> None:
        if ZERO not in cells:
            self._written.update(zip(cells, terms, strict=True))
            self._cells.update(self._written)

    def get(self, name: str, bits: int) -> Word:
        return self._read(*self._place(name, bits))

    def put(self, name: str, value: Any) -> None:
        cells, widths = self._place(name, value.bits)
        terms = self._meanings.cut(value, widths)
        if name == self._side.flags:
            cells = self._side.layout.place(Reg(name)).cells
            terms += terms[1:] * (len(cells) - 2)
        self._write(cells, terms)

    def address_of(self, symbol: Operand, bits: int) -> Word:
        if isinstance(symbol, ir.Global):
            start = self._words.unknown(("address", symbol.name), bits)
            return start.binary("add", self.constant(symbol.offset, bits))
        return self._words.unknown(("address", self._side.word(symbol)), bits)

    def slot_of(self, symbol: Operand, bits: int) -> Word:
        return self._words.unknown(("entry", symbol), bits)

    def _slot(self, bits: int) -> tuple[Cells, tuple[int, ...]]:
        slot = self._action.slot
        if slot is None or sum(slot.widths) != bits:
            raise UnsupportedError("it makes an access that the tables do not tell")
        return slot.cells, slot.widths

    def load(self, address: Value, size: int, space: int = 0, active: Value | None = None) -> Word:
        if active is not None or self._effects:
            raise UnsupportedError("it is no plain load")
        if self._action.kind is Kind.PURE:
            return self._read(*self._slot(size * 8))
        self._loads.append(self._meanings.of(("load", address, size, self._memory, self._action.inst.memory)))
        return self._meanings.word(self._loads[-1], size * 8)

    def store(self, address: Value, value: Any, space: int = 0, active: Value | None = None) -> None:
        if active is not None:
            raise UnsupportedError("it is no plain store")
        if self._action.kind is Kind.PURE:
            cells, widths = self._slot(value.bits)
            self._write(cells, self._meanings.cut(value, widths))
        else:
            self._effects.append((address, value, self._memory, self._action.inst.memory))

    def branch(self, target: Block, condition: Value | None = None) -> None:
        if condition is None:
            raise UnsupportedError("it always branches")
        self._condition = ~condition if self._action.is_negated else condition
        self._effects.append(self._condition)
