"""A domain of values in normal form, so that the usual spellings of one computation are one object.

A word is a row of runs: constants, copies of one bit, and slices of nodes. So shifts, masks and extensions make no
node. Sums are linear forms, and the other commutative operations are flat and sorted. The low bits of such a node are
the same operation on the low bits of its inputs, which makes a narrow opcode equal to a part of the wide one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import Binary, Comparison, Value, ones, signed

_LONGEST = 12  # inputs of a node that another one takes over
_FOLDS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "mul": operator.mul}


class Node:
    __slots__ = ("bits", "inputs", "name", "number", "word")

    def __init__(self, name: Hashable, bits: int, inputs: tuple[tuple[Word, int], ...], number: int) -> None:
        self.name, self.bits, self.inputs, self.number = name, bits, inputs, number  # a sum's inputs have factors
        self.word: Word


class Run(NamedTuple):
    source: Node | Word | None  # a node, a bit that is repeated, or nothing for a constant
    low: int  # in the node; or the constant
    bits: int


class Words:
    """Makes each word and each node once."""

    def __init__(self) -> None:
        self._words: dict[tuple[Run, ...], Word] = {}
        self._nodes: dict[Hashable, Node] = {}
        self._masks: dict[Word, tuple[Word, int]] = {}  # what each was masked from
        self._narrowed: dict[tuple[Node, int], Word] = {}

    def constant(self, value: int, bits: int) -> Word:
        return self._word((Run(None, value & ones(bits), bits),), bits)

    def unknown(self, name: Hashable, bits: int) -> Word:
        return self._node(("unknown", name), bits, ())

    def _word(self, runs: tuple[Run, ...], bits: int) -> Word:
        if (found := self._words.get(runs)) is None:
            found = self._words[runs] = Word(self, runs, bits, len(self._words))
        return found

    def _node(self, name: Hashable, bits: int, inputs: tuple[tuple[Word, int], ...], number: int = 0) -> Word:
        key = name, bits, inputs, number
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node(name, bits, inputs, number)
            node.word = self._word((Run(node, 0, bits),), bits)
        return node.word

    def applied(self, name: Hashable, bits: int, *inputs: Word) -> Word:
        return self._node(name, bits, tuple((each, 1) for each in inputs))

    def joined(self, runs: Iterable[Run]) -> Word:
        row: list[Run] = []
        total = 0
        for run in runs:
            source, low, bits = run
            total += bits
            if row and row[-1].source is source:
                _, start, length = row[-1]
                if type(source) is not Node or start + length == low:
                    row[-1] = Run(source, start | low << length if source is None else start, length + bits)
                    continue
            row.append(run)
        return self._word(tuple(row), total)

    def part(self, run: Run, low: int, bits: int) -> tuple[Run, ...]:
        source = run.source
        if source is None:
            return (Run(None, run.low >> low & ones(bits), bits),)
        if isinstance(source, Word):
            return source.runs if bits == 1 else (Run(source, 0, bits),)
        low += run.low
        width = _rounded(low + bits)
        if width < source.bits and (source.name in _FOLDS or source.name == "sum"):
            return self._narrow(source, width).extract(low, bits).runs
        return (Run(source, low, bits),)

    def _narrow(self, node: Node, bits: int) -> Word:
        if (found := self._narrowed.get((node, bits))) is None:
            if node.name == "sum":
                found = self.sum(node.inputs, node.number, bits)
            else:
                found = self.commutative(str(node.name), [each.extract(0, bits) for each, _ in node.inputs])
            self._narrowed[node, bits] = found
        return found

    def sum(self, terms: Iterable[tuple[Word, int]], number: int, bits: int) -> Word:
        """A term that is shifted up keeps only the low bits that still count."""
        factors: dict[Word, int] = {}
        mask, waiting = ones(bits), list(terms)
        for whole, times in waiting:
            if not times & mask:
                continue
            word = whole.extract(0, min(bits, _rounded(bits + 1 - (times & -times).bit_length())))
            node = word.node
            if word.number is not None:
                number += word.number * times
            elif node and node.name == "sum" and len(node.inputs) <= _LONGEST:
                number += node.number * times
                waiting += [(each, factor * times) for each, factor in node.inputs]
            else:
                factors[word] = factors.get(word, 0) + times
        kept = sorted(((word, times & mask) for word, times in factors.items() if times & mask), key=_age)
        if not kept:
            return self.constant(number, bits)
        if len(kept) == 1 and kept[0][1] == 1 and not number & mask:
            return kept[0][0]
        return self._node("sum", bits, tuple(kept), number & mask)

    def commutative(self, name: str, words: list[Word]) -> Word:
        bits, flat = words[0].bits, []
        for word in words:
            node = word.node
            is_nested = node and node.name == name and len(node.inputs) <= _LONGEST
            flat += [each for each, _ in node.inputs] if node and is_nested else [word]
        neutral = {"and": ones(bits), "mul": 1}.get(name, 0)
        number = reduce(_FOLDS[name], (each.number for each in flat if each.number is not None), neutral) & ones(bits)
        rest = [each for each in flat if each.number is None]
        if name != "mul":
            rest = [each for each in set(rest) if name != "xor" or rest.count(each) % 2]
        if not rest:
            return self.constant(number, bits)
        inputs = sorted(((each, 1) for each in rest), key=_age)
        core = rest[0] if len(rest) == 1 else self._node(name, bits, tuple(inputs))
        if number == neutral:
            return core
        if name == "mul":
            return self.sum([(core, number)], 0, bits)
        if name == "xor":
            return self._node(name, bits, (*inputs, (self.constant(number, bits), 1)))
        found = self._masked(core, number, "1" if name == "and" else "0")
        if name == "and":
            self._masks[found] = core, number
        return found

    def rejoined(self, one: Word, other: Word) -> Word | None:
        """The sum of two parts of one word, such as the page of an address and the offset in it."""
        (word, mask), (twin, rest) = self._masks.get(one, (one, -1)), self._masks.get(other, (other, -1))
        is_split = word is twin and not mask & rest
        return self.commutative("and", [word, word.constant(mask | rest)]) if is_split else None

    def _masked(self, word: Word, mask: int, keeping: str) -> Word:
        runs: list[Run] = []
        low = 0
        for digit, group in groupby(f"{mask:0{word.bits}b}"[::-1]):
            bits = len(list(group))
            runs += word.extract(low, bits).runs if digit == keeping else [Run(None, ones(bits) * int(digit), bits)]
            low += bits
        return self.joined(runs)


def _rounded(bits: int) -> int:
    return max(8, 1 << (bits - 1).bit_length())


def _age(term: tuple[Word, int]) -> int:
    return term[0].age


class Word(Value):
    """Never poison, as selected code has none."""

    __slots__ = ("_parts", "age", "bits", "node", "number", "runs", "words")

    def __init__(self, words: Words, runs: tuple[Run, ...], bits: int, age: int) -> None:
        self.words, self.runs, self.bits, self.age = words, runs, bits, age
        source = runs[0].source if len(runs) == 1 else self
        self.number = runs[0].low if source is None else None
        self.node = source if isinstance(source, Node) and source.bits == bits else None  # if it is all of one
        self._parts: dict[tuple[int, int], Word] = {}

    def constant(self, value: int, bits: int | None = None) -> Word:
        return self.words.constant(value, bits or self.bits)

    def binary(self, operation: Binary, other: Any) -> Word:
        words, bits, amount = self.words, self.bits, other.number
        if operation == "add" and (whole := words.rejoined(self, other)) is not None:
            return whole
        if operation in ("add", "sub"):
            return words.sum([(self, 1), (other, 1 if operation == "add" else -1)], 0, bits)
        if operation in _FOLDS:
            return words.commutative(operation, [self, other])
        if amount is None or operation in ("udiv", "urem"):
            return words.applied(operation, bits, self, other)
        if operation == "shl":
            return words.sum([(self, 1 << min(amount, bits))], 0, bits)
        if operation == "ashr":
            amount = min(amount, bits - 1)
            return self.extract(amount, bits - amount).sext(bits)
        return self.extract(amount, bits - amount).zext(bits) if amount < bits else self.constant(0)

    def compare(self, comparison: Comparison, other: Any) -> Word:
        words, bits = self.words, self.bits
        if comparison == "eq":
            difference = self.binary("sub", other)
            if difference.number is not None:
                return self.constant(difference.number == 0, 1)
            if bits == 1:
                return words.commutative("xor", [self, other, self.constant(1)])
            return words.applied("zero", 1, min(difference, other.binary("sub", self), key=lambda each: each.age))
        if self.number is not None and other.number is not None:
            is_signed = comparison == "slt"
            left, right = (signed(each, bits) if is_signed else each for each in (self.number, other.number))
            return self.constant(left < right, 1)
        if other.number == 0:
            return self.extract(bits - 1, 1) if comparison == "slt" else self.constant(0, 1)
        return words.applied(comparison, 1, self, other)

    def choose(self, if_set: Any, if_clear: Any) -> Word:
        """Cell by cell, as where two paths meet."""
        if self.number is not None:
            return self.choose_cell(if_set, if_clear)
        runs: list[Run] = []
        low = 0
        while low < if_set.bits:
            bits = min(_rounded(low + 1), if_set.bits) - low
            runs += self.choose_cell(if_set.extract(low, bits), if_clear.extract(low, bits)).runs
            low += bits
        return self.words.joined(runs)

    def choose_cell(self, if_set: Word, if_clear: Word) -> Word:
        if self.number is not None or if_set is if_clear:
            return if_set if self.number else if_clear
        node = self.node
        if node and node.name == "xor" and node.inputs[-1][0].number == 1:
            return self.binary("xor", self.constant(1)).choose_cell(if_clear, if_set)
        return self.words.applied("select", if_set.bits, self, if_set, if_clear)

    def extract(self, low: int, bits: int) -> Word:
        if bits == self.bits:
            return self
        if (found := self._parts.get((low, bits))) is None:
            runs: list[Run] = []
            start = 0
            for run in self.runs:
                first, last = max(low, start), min(low + bits, start + run.bits)
                if first < last:
                    runs += self.words.part(run, first - start, last - first)
                start += run.bits
            found = self._parts[low, bits] = self.words.joined(runs)
        return found

    def concat(self, high: Any) -> Word:
        return self.words.joined(self.runs + high.runs)

    def zext(self, bits: int) -> Word:
        return self if bits == self.bits else self.concat(self.constant(0, bits - self.bits))

    def sext(self, bits: int) -> Word:
        sign, count = self.extract(self.bits - 1, 1), bits - self.bits
        if not count:
            return self
        if sign.number is not None:
            return self.concat(self.constant(-sign.number, count))
        return self.words.joined((*self.runs, Run(sign, 0, count)))

    def popcount(self) -> Word:
        if self.number is not None:
            return self.constant(self.number.bit_count())
        return self.words.applied("popcount", self.bits, self)

    def ctz(self) -> Word:
        return self.words.applied("ctz", self.bits, self)

    def clz(self) -> Word:
        return self.words.applied("clz", self.bits, self)

    def call(self, function: Callable[..., int], bits: int, *others: Any) -> Word:
        return self.words.applied(function, bits, self, *others)

    def poison_if(self, condition: Any) -> Word:
        if condition.number != 0:
            raise UnsupportedError("it may be poison")
        return self

    def is_poison(self) -> Word:
        return self.constant(0, 1)

    def freeze(self, replacement: Value) -> Word:
        return self
