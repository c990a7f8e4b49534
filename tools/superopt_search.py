"""Searches for at most two integer vector instructions that give what a sequence gives.

Candidates are the operations of mirtool's AMDGPU semantics, run on arrays: every choice of operands at once. The first
lanes of a wave of test values weed out nearly all of them, and the solver decides on those that match in every lane.
"""

import random
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from time import process_time
from typing import NamedTuple

import numpy as np
from superopt_harvest import Sequence, spell_number

from mirtool.checks.proof.solver import Solver
from mirtool.checks.proof.terms import LimitError, Symbolic, Terms
from mirtool.machine import Machine
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import Value, ones
from mirtool.targets.amdgpu.legality import OperandType, is_inline
from mirtool.targets.amdgpu.semantics.vector.operation import OPERATIONS, Setting

WORD, LANES = 32, 64
FULL_RATE = re.compile(
    r"(NOT|AND|OR|XOR|XNOR|LSHLREV|LSHRREV|OR3|XOR3|AND_OR|LSHL_OR|BFI|BFM|BFREV|ALIGNBIT|PERM|CNDMASK|FFBL|BCNT_U32)_B32"
    r"|(ADD|SUB|ADD3|XAD|LSHL_ADD|ADD_LSHL|SAD|ADDC|SUBB)_U32|ASHRREV_I32"
    r"|(BFE|FFBH|M(IN|AX)3?|MED3|MINMAX|MAXMIN|CMP_(LT|LE))_[IU]32|CMP_(EQ|NE)_U32|(MUL|MAD)_[IU]32_[IU]24"
)
PLAIN = Setting(None, None, clamp=False)
PROOF_SECONDS = 2
MOST_PROOFS = 12
MOST_MATCHES = 200
EDGES = (0, 1, 2, -1, 31, 32, 1 << 31, (1 << 31) - 1, 0x7F800000, 0x7FC00000, 0x3F800000, 0xFFFF)


class Batch(Value):
    """An array of numbers of at most 64 bits."""

    def __init__(self, bits: int, numbers: np.ndarray) -> None:
        self.bits, self.numbers = bits, numbers & np.uint64(ones(bits))

    def constant(self, value: int, bits: int | None = None) -> Value:
        return Batch(bits or self.bits, np.array([value & ones(64)], np.uint64))

    def _signed(self) -> np.ndarray:
        unused = 64 - self.bits
        return (self.numbers << np.uint64(unused)).view(np.int64) >> unused

    def binary(self, operation: str, other: "Batch") -> Value:
        if operation == "ashr":
            return Batch(self.bits, (self._signed() >> other.numbers.view(np.int64)).view(np.uint64))
        names = {"add": "add", "sub": "subtract", "mul": "multiply", "shl": "left_shift", "lshr": "right_shift"}
        return Batch(self.bits, getattr(np, names.get(operation, f"bitwise_{operation}"))(self.numbers, other.numbers))

    def compare(self, comparison: str, other: "Batch") -> Value:
        left, right = (self._signed(), other._signed()) if comparison == "slt" else (self.numbers, other.numbers)
        return Batch(1, (left == right if comparison == "eq" else left < right).astype(np.uint64))

    def choose(self, if_set: "Batch", if_clear: "Batch") -> Value:
        return Batch(if_set.bits, np.where(self.numbers, if_set.numbers, if_clear.numbers))

    def extract(self, low: int, bits: int) -> Value:
        return Batch(bits, self.numbers >> np.uint64(low))

    def concat(self, high: "Batch") -> Value:
        return Batch(self.bits + high.bits, self.numbers | high.numbers << np.uint64(self.bits))

    def call(self, function: Callable[..., int], bits: int, *others: Value) -> Value:
        raise TypeError("only integer operations are candidates")

    def poison_if(self, condition: Value) -> Value:
        return self

    def is_poison(self) -> Value:
        return self.constant(0, 1)

    def freeze(self, replacement: Value) -> Value:
        return self


# An input or a step by its name, a constant, or an operation with its operands
Formula = str | int | tuple


class Term(NamedTuple):
    formula: Formula
    bits: int
    lanes: np.ndarray


class Finding(NamedTuple):
    formula: Formula
    saved: int  # instructions, apart from moves of constants
    moves: int  # of literals that the encoding has no room for


def spell(formula: Formula) -> str:
    if isinstance(formula, tuple):
        return f"v_{formula[0].lower()}({', '.join(map(spell, formula[1:]))})"
    return formula if isinstance(formula, str) else spell_number(formula)


def _apply(name: str, operands: list[Value]) -> Value:
    operation = OPERATIONS[name]
    fitted = (value.resize(type.bits) for value, type in zip(operands, operation.sources, strict=True))
    return operation.compute(PLAIN, *fitted)


def evaluate(formula: Formula, values: dict[str, Value]) -> Value:
    if isinstance(formula, tuple):
        return _apply(formula[0], [evaluate(operand, values) for operand in formula[1:]])
    return values[formula] if isinstance(formula, str) else values["t0"].constant(formula, WORD)


@cache
def _operations(machine: Machine) -> list[str]:
    names = (name for name in OPERATIONS if FULL_RATE.fullmatch(name) and machine.supports(f"V_{name}_e64"))
    return sorted(names, key=lambda name: len(OPERATIONS[name].sources))


def _moves(machine: Machine, formula: Formula) -> int:
    if not isinstance(formula, tuple):
        return 0
    type = OperandType("int", WORD)
    literals = {each for each in formula[1:] if isinstance(each, int) and not is_inline(machine, each, type)}
    room = machine.has("vop3-literal") or (len(formula) < 4 and machine.supports(f"V_{formula[0]}_e32"))
    return max(len(literals) - room, 0) + sum(_moves(machine, operand) for operand in formula[1:])


def _derived(constants: list[int]) -> list[int]:
    found = {0, 1, 31, 32, -1}
    for first in constants:
        lowest = max((first & -first).bit_length() - 1, 0)
        found |= {first, ~first, -first, first + 1, first - 1, first.bit_count(), lowest, first.bit_length()}
        if first < WORD:
            found |= {WORD - first, 31 - first, 1 << first, ones(first), ones(WORD) >> first, -1 << first}
        for second in constants:
            found |= {first + second, first - second, first & second, first | second, first ^ second}
            if second < WORD:
                found |= {first << second, first >> second, (first >> second).bit_count()}
    return sorted({value & ones(WORD) for value in found})


class Search:
    def __init__(self, sequence: Sequence) -> None:
        self.sequence, self.machine = sequence, sequence.function.machine
        self.result = sequence.names[sequence.steps[-1]]
        self.constants = sequence.constants()
        self.random = random.Random(0)
        self.inputs: dict[str, list[int]] = {}
        self._run()

    def _test_values(self, name: str, bits: int) -> Value:
        """Random words come first, since they tell the most candidates apart."""
        if name not in self.inputs:
            near = [constant + step for constant in self.constants for step in (-1, 0, 1)]
            rng = self.random
            lanes = [rng.getrandbits(bits) for _ in range(LANES // 4)]
            lanes += [rng.getrandbits(bits) >> rng.randrange(bits) ^ -rng.getrandbits(1) for _ in range(LANES // 4)]
            lanes += [rng.choice(rng.choice([EDGES, near or EDGES])) for _ in range(LANES // 2)]
            self.inputs[name] = [lane & ones(bits) for lane in lanes]
        return Concrete(bits, self.inputs[name])

    def _run(self) -> None:
        self.values = self.sequence.run(Concrete.of(0, 1), self._test_values)

    def _term(self, formula: Formula) -> Term:
        value = evaluate(formula, self.values)
        return Term(formula, value.bits, np.array(value.numbers(LANES)[:LANES], np.uint64))

    def best(self) -> Finding | None:
        sequence, proofs = self.sequence, 0
        going = len(sequence.steps) - len(sequence.shared)
        for length in range(min(going, 3)):
            for formula in sorted(self._candidates(length), key=lambda formula: _moves(self.machine, formula)):
                if self._matches(formula):
                    if self.prove(formula):
                        return Finding(formula, going - length, _moves(self.machine, formula))
                    if (proofs := proofs + 1) == MOST_PROOFS:
                        return None
        return None

    def _matches(self, formula: Formula) -> bool:
        count = max(map(len, self.inputs.values()), default=1)
        found, wanted = evaluate(formula, self.values), self.values[self.result]
        return found.resize(wanted.bits).numbers(count) == wanted.numbers(count)

    def prove(self, formula: Formula) -> bool:
        """A counterexample joins the test values."""
        terms, inputs = Terms(process_time() + PROOF_SECONDS), {}

        def variable(name: str, bits: int) -> Value:
            inputs[name] = terms.unknown(name, bits)
            return Symbolic(terms, inputs[name])

        try:
            values = self.sequence.run(Symbolic(terms, terms.true), variable)
            wanted = values[self.result]
            differs = evaluate(formula, values).resize(wanted.bits).ne(wanted)
            example = Solver(terms, PROOF_SECONDS).satisfy(differs.term, list(inputs.values()))
        except LimitError:
            return False
        if example is not None:
            for name, number in zip(inputs, example, strict=True):
                self.inputs[name] = [number, *self.inputs[name]]
            self._run()
        return example is None

    def _candidates(self, length: int) -> Iterator[Formula]:
        sequence = self.sequence
        names = [sequence.names[node] for node in (*sequence.inputs, *sequence.shared)]
        if length == 0:
            yield from (name for name in names if self.values[name].bits == self.values[self.result].bits)
        if self.values[self.result].bits not in (1, WORD):
            return
        variables = [self._term(name) for name in names if self.values[name].bits in (1, WORD)]
        target = self._term(self.result)
        if length == 0:
            yield int(target.lanes[0])
            return
        derived = [self._term(value) for value in _derived(self.constants)]
        plain = variables + [self._term(value) for value in sorted({0, *self.constants})]
        if length == 1:
            yield from self._last_steps(target, variables, variables + derived, variables + derived)
            yield from self._permutations(target, [term for term in plain if term.bits == WORD])
        else:
            yield from self._last_steps(
                target, self._first_steps(variables, variables + derived, plain), variables + derived, plain
            )

    def _choices(self, name: str, needed: list[Term], others: list[Term]) -> Iterator[list[list[Term]]]:
        """For each operand, what it may be. One of them is among the `needed`."""
        widths = [1 if type.kind == "m" else WORD for type in OPERATIONS[name].sources]
        for place in range(len(widths)):
            pools = [needed if index == place else others for index in range(len(widths))]
            pools = [[term for term in pool if term.bits == bits] for pool, bits in zip(pools, widths, strict=True)]
            if all(pools) and name != "PERM_B32":
                yield pools

    def _first_steps(self, variables: list[Term], for_two: list[Term], for_three: list[Term]) -> list[Term]:
        """One instruction for each fingerprint."""
        found: dict[tuple[int, bytes], Term] = {}
        for name in _operations(self.machine):
            for pools in self._choices(name, variables, for_two if len(OPERATIONS[name].sources) < 3 else for_three):
                picks = np.indices([len(pool) for pool in pools]).reshape(len(pools), -1)
                tables = [np.array([term.lanes for term in pool]) for pool in pools]
                value = _apply(name, [Batch(WORD, table[pick]) for table, pick in zip(tables, picks, strict=True)])
                for operands, lanes in zip(product(*pools), value.numbers, strict=True):
                    if (key := (value.bits, lanes.tobytes())) not in found:
                        found[key] = Term((name, *(term.formula for term in operands)), value.bits, lanes)
        return list(found.values())

    def _last_steps(
        self, target: Term, needed: list[Term], for_two: list[Term], for_three: list[Term]
    ) -> Iterator[Formula]:
        _, rarest = np.unique(target.lanes, return_index=True)  # a lane for each result, as a mask has but two
        order = [*sorted(rarest)[:8], *range(LANES)]
        tables: dict[tuple[int, int], np.ndarray] = {}
        for name in _operations(self.machine):
            if OPERATIONS[name].result.bits != target.bits:
                continue
            for pools in self._choices(name, needed, for_two if len(OPERATIONS[name].sources) < 3 else for_three):
                keys = [(id(pool[0]), len(pool)) for pool in pools]
                for key, pool in zip(keys, pools, strict=True):
                    if key not in tables:
                        tables[key] = np.array([term.lanes for term in pool]).T
                picks = np.ix_(*(range(len(pool)) for pool in pools))
                for lane in order:
                    operands = [Batch(WORD, tables[key][lane][pick]) for key, pick in zip(keys, picks, strict=True)]
                    fits = _apply(name, operands).numbers == target.lanes[lane]
                    picks = [np.broadcast_to(pick, fits.shape)[fits] for pick in picks]
                    if not len(picks[0]):
                        break
                for row in np.array(picks).T[:MOST_MATCHES]:
                    yield (name, *(pool[pick].formula for pool, pick in zip(pools, row, strict=True)))

    def _permutations(self, target: Term, operands: list[Term]) -> Iterator[Formula]:
        """Each byte of `v_perm` depends on one byte of its selector, so they are found one by one."""
        if target.bits != WORD or "PERM_B32" not in _operations(self.machine):
            return
        for high, low in product(operands, repeat=2):
            choices = [term.lanes >> np.uint64(bit) & np.uint64(255) for term in (low, high) for bit in (0, 8, 16, 24)]
            choices += [(byte >> np.uint64(7)) * np.uint64(255) for byte in choices[1::2]] + [0, 255]
            wanted = (target.lanes >> np.uint64(bit) & np.uint64(255) for bit in (0, 8, 16, 24))
            picks = [next((at for at, choice in enumerate(choices) if np.all(byte == choice)), None) for byte in wanted]
            if None not in picks:
                yield ("PERM_B32", high.formula, low.formula, int.from_bytes(bytes(picks), "little"))
