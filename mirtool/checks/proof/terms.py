"""What a proof computes with: bit-vector terms, the values that the semantics make of them, and a wave's lanes.

Terms are simplified as they are made, by identities that hold for all inputs. Equal terms are one object, so most
proofs need no solver.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from time import process_time
from typing import cast

from mirtool.semantics.concrete import Concrete
from mirtool.semantics.floats import commuting_functions
from mirtool.semantics.value import Binary, Comparison, Value, join, ones

# What a term depends on. It inherits these from its operands.
VARYING = 1  # the lane
FRAME = 2  # the address of the function's own stack
COMPARISONS = ("eq", "ult", "slt")
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq")
_ZERO_IS_NEUTRAL = ("add", "or", "xor", "shl", "lshr", "ashr")
_TERM_LIMIT = 200_000
_TERMS_BETWEEN_CHECKS = 1024
ACROSS_LANES = ("ballot", "read_lane")
_BITWISE = ("and", "or", "xor")
_MOST_BITS = 16
_MOST_ENUMERATED_TERMS = 300


class LimitError(Exception):
    """The proof would take too long."""


class Term:
    """`detail` is a constant's value or an extract's lowest bit. An unknown's is the number of its name."""

    __slots__ = ("bits", "depends", "detail", "number", "op", "operands")

    def __init__(self, op: str, bits: int, operands: tuple[Term, ...], detail: int, depends: int, number: int) -> None:
        self.op = op
        self.bits = bits
        self.operands = operands
        self.detail = detail
        self.depends = depends
        self.number = number  # higher than its operands'

    def equals(self, value: int) -> bool:
        return self.op == "constant" and self.detail == value & ones(self.bits)

    def base_and_offset(self) -> tuple[Term | None, int]:
        if self.op == "add" and self.operands[1].op == "constant":
            return self.operands[0], self.operands[1].detail
        return (None, self.detail) if self.op == "constant" else (self, 0)


def reachable(roots: Iterable[Term], enter: Callable[[Term], bool] = lambda term: True) -> list[Term]:
    """The terms under the roots, operands first. The operands of a term that `enter` refuses are left out."""
    pending = list(roots)
    seen = set(pending)
    while pending:
        term = pending.pop()
        if enter(term):
            for operand in term.operands:
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
    return sorted(seen, key=lambda term: term.number)


class Terms:
    """Makes the terms of one proof."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._made: dict[tuple[str, int, tuple[Term, ...], int], Term] = {}
        self._names: dict[Hashable, int] = {}
        self.true = self.constant(1, 1)
        self.false = self.constant(0, 1)

    def make(self, op: str, bits: int, operands: tuple[Term, ...], detail: int = 0, depends: int | None = None) -> Term:
        key = op, bits, operands, detail
        term = self._made.get(key)
        if term is None:
            if depends is None:
                depends = 0
                for operand in operands:
                    depends |= operand.depends
            term = self._made[key] = Term(op, bits, operands, detail, depends, len(self._made))
            if term.number % _TERMS_BETWEEN_CHECKS == 0:
                self.check_limits()
        return term

    def count(self) -> int:
        return len(self._made)

    def check_limits(self) -> None:
        if len(self._made) > _TERM_LIMIT:
            raise LimitError("the function is too large to prove")
        if process_time() > self.deadline:
            raise LimitError("the proof reached its time limit")

    def constant(self, value: int, bits: int) -> Term:
        return self.make("constant", bits, (), value & ones(bits))

    def unknown(self, name: Hashable, bits: int, operands: Sequence[Term] = (), depends: int = 0) -> Term:
        """A variable, or with operands an uninterpreted function."""
        signature = name, bits, depends, tuple(operand.bits for operand in operands)
        for operand in operands:
            depends |= operand.depends
        return self.make("unknown", bits, tuple(operands), self._names.setdefault(signature, len(self._names)), depends)

    def remake(self, term: Term, operands: tuple[Term, ...]) -> Term:
        """The same operation on other operands."""
        if operands == term.operands:
            return term
        if term.op == "select":
            return self.select(*operands)
        if term.op == "extract":
            return self.extract(operands[0], term.detail, term.bits)
        if term.op == "concat":
            return self.concat(operands)
        if term.op == "unknown":
            return self.make(term.op, term.bits, operands, term.detail, term.depends)
        return self.apply(term.op, *operands)

    # Operations on two terms of one width

    def apply(self, op: str, left: Term, right: Term) -> Term:
        if left.op == right.op == "constant":
            return self._evaluate(op, left, right)
        if op in _COMMUTATIVE and right.op != "constant" and (left.op == "constant" or left.number > right.number):
            left, right = right, left
        simpler = self._with_constant(op, left, right) if right.op == "constant" else self._related(op, left, right)
        return simpler or self.make(op, 1 if op in COMPARISONS else left.bits, (left, right))

    def _evaluate(self, op: str, left: Term, right: Term) -> Term:
        first, second = Concrete.of(left.detail, left.bits), Concrete.of(right.detail, right.bits)
        if op in COMPARISONS:
            return self.constant(first.compare(cast(Comparison, op), second).lane(0), 1)
        return self.constant(first.binary(cast(Binary, op), second).lane(0), left.bits)

    def _with_constant(self, op: str, left: Term, right: Term) -> Term | None:
        is_zero, is_full = right.detail == 0, right.equals(-1)
        if op == "sub":
            return self.apply("add", left, self.constant(-right.detail, right.bits))
        if (is_zero and op in _ZERO_IS_NEUTRAL) or (is_full and op == "and") or (op == "mul" and right.detail == 1):
            return left
        if (is_zero and op in ("and", "mul")) or (is_full and op == "or"):
            return right
        if op == "eq" and left.bits == 1:
            return self.invert(left) if is_zero else left
        if op == left.op and op in ("add", "xor") and left.operands[1].op == "constant":
            return self.apply(op, left.operands[0], self._evaluate(op, left.operands[1], right))
        if left.op == "select" and left.operands[1].op == left.operands[2].op == "constant":
            return self.select(left.operands[0], *(self._evaluate(op, arm, right) for arm in left.operands[1:]))
        return None

    def _related(self, op: str, left: Term, right: Term) -> Term | None:
        if left is right:
            if op in COMPARISONS:
                return self.true if op == "eq" else self.false
            return left if op in ("and", "or") else self.constant(0, left.bits) if op in ("sub", "xor") else None
        if op in ("and", "or") and _is_inverse(right, left):
            return self.constant(0 if op == "and" else -1, left.bits)
        if right.op == "and" and left in right.operands and op in ("and", "or", "xor"):
            other = right.operands[right.operands[0] is left]
            return right if op == "and" else left if op == "or" else self.both(left, self.invert(other))
        if op == "or" and left.op == right.op == "and":  # where two ways meet: p & c | p & ~c = p
            for common, condition in (left.operands, left.operands[::-1]):
                other = right.operands[right.operands[0] is common]
                if common in right.operands and (_is_inverse(other, condition) or _is_inverse(condition, other)):
                    return common
        return None

    def invert(self, term: Term) -> Term:
        return self.apply("xor", term, self.constant(-1, term.bits))

    def both(self, left: Term, right: Term) -> Term:
        return self.apply("and", left, right)

    def either(self, left: Term, right: Term) -> Term:
        return self.apply("or", left, right)

    def differ(self, left: Term, right: Term) -> Term:
        return self.invert(self.apply("eq", left, right))

    def is_set(self, term: Term) -> Term:
        """Whether any bit is."""
        return self.differ(term, self.constant(0, term.bits))

    def select(self, condition: Term, if_set: Term, if_clear: Term) -> Term:
        if condition.op == "constant":
            return if_set if condition.detail else if_clear
        if condition.op == "xor" and condition.operands[1] is self.true:
            return self.select(condition.operands[0], if_clear, if_set)
        if if_set.op == "select" and if_set.operands[0] is condition:
            if_set = if_set.operands[1]
        if if_clear.op == "select" and if_clear.operands[0] is condition:
            if_clear = if_clear.operands[2]
        if if_set is if_clear:
            return if_set
        if if_set.bits == 1 and "constant" in (if_set.op, if_clear.op):
            return self.either(self.both(condition, if_set), self.both(self.invert(condition), if_clear))
        return self.make("select", if_set.bits, (condition, if_set, if_clear))

    # Parts

    def extract(self, term: Term, low: int, bits: int) -> Term:
        assert low >= 0 and bits > 0 and low + bits <= term.bits, f"bits {low} to {low + bits} of {term.bits}"
        if bits == term.bits:
            return term
        if term.op == "constant":
            return self.constant(term.detail >> low, bits)
        if term.op == "extract":
            return self.extract(term.operands[0], term.detail + low, bits)
        if term.op == "select" and term.operands[1].op == term.operands[2].op == "constant":
            return self.select(term.operands[0], *(self.extract(arm, low, bits) for arm in term.operands[1:]))
        if term.op != "concat":
            return self.make("extract", bits, (term,), low)
        parts = []
        for part in term.operands:
            start, end = max(low, 0), min(low + bits, part.bits)
            if start < end:
                parts.append(self.extract(part, start, end - start))
            low -= part.bits
        return self.concat(parts)

    def concat(self, parts: Iterable[Term]) -> Term:
        """Lowest first."""
        flat: list[Term] = []
        for part in parts:
            for piece in part.operands if part.op == "concat" else (part,):
                if flat and (fused := self._fuse(flat[-1], piece)):
                    flat[-1] = fused
                else:
                    flat.append(piece)
        return flat[0] if len(flat) == 1 else self.make("concat", sum(piece.bits for piece in flat), tuple(flat))

    def _fuse(self, low: Term, high: Term) -> Term | None:
        if low.op == high.op == "constant":
            return self.constant(low.detail | high.detail << low.bits, low.bits + high.bits)
        if low.op == high.op == "extract" and low.operands == high.operands and low.detail + low.bits == high.detail:
            return self.extract(low.operands[0], low.detail, low.bits + high.bits)
        return None

    def resize(self, term: Term, bits: int) -> Term:
        if bits <= term.bits:
            return self.extract(term, 0, bits)
        return self.concat((term, self.constant(0, bits - term.bits)))


def _is_inverse(term: Term, of: Term) -> bool:
    return term.op == "xor" and term.operands[0] is of and term.operands[1].equals(-1)


# The domain of terms. A value is one term for its bits and another for which of them are poison.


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
        if function in commuting_functions() and inputs[0].number > inputs[1].number:
            return symbolic(others[0]).unknown(function, bits, [self, *others[1:]])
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


def worse(expected: Symbolic, found: Symbolic) -> Term:
    """Whether a bit that was not poison has changed or become poison."""
    terms = expected.terms
    if expected.poison is None:
        return terms.either(terms.differ(expected.term, found.term), found.is_poison().term)
    changed = terms.either(terms.apply("xor", expected.term, found.term), found.poison_mask)
    return terms.is_set(terms.both(changed, terms.invert(expected.poison)))


# A wave, as one arbitrary lane sees it. A term that varies stands for its value in that lane.

"""Operations whose first operand counts in every lane. The solver knows them only through `Wave.own_share`."""


class Wave:
    def __init__(self, terms: Terms, size: int) -> None:
        self._terms = terms
        self.size = size
        self.lane = terms.unknown("lane", (size - 1).bit_length(), depends=VARYING) if size else terms.false
        self._own_bits: dict[Term, Term] = {}
        self._under: dict[Term, tuple[set[Term], dict[Term, Term]]] = {}

    def ballot(self, condition: Term) -> Term:
        terms = self._terms
        if not condition.depends & VARYING:
            return terms.select(condition, terms.constant(-1, self.size), terms.constant(0, self.size))
        return terms.make("ballot", self.size, (condition,), depends=condition.depends & ~VARYING)

    def read_lane(self, value: Term, lane: Term) -> Term:
        if not value.depends & VARYING:
            return value
        operands = value, self._terms.resize(lane, self.lane.bits)
        return self._terms.make("read_lane", value.bits, operands, depends=value.depends & ~VARYING | lane.depends)

    def own_share(self, across: Term) -> Term:
        """What this lane knows about a ballot or a lane read."""
        terms, source = self._terms, across.operands[0]
        if across.op == "ballot":
            return terms.apply("eq", self._shifted_bit(across), source)
        return terms.either(terms.differ(across.operands[1], self.lane), terms.apply("eq", across, source))

    def _shifted_bit(self, mask: Term) -> Term:
        terms = self._terms
        if mask.equals(0) or mask.equals(-1):
            return terms.extract(mask, 0, 1)
        wide = terms.resize(mask, max(mask.bits, self.size))
        return terms.extract(terms.apply("lshr", wide, terms.resize(self.lane, wide.bits)), 0, 1)

    def own_bit(self, mask: Term) -> Term:
        """This lane's bit. Logic on masks becomes logic on the conditions that they were made from."""
        terms, known = self._terms, self._own_bits
        if mask.bits < self.size:
            return self._shifted_bit(mask)

        def is_logic(term: Term) -> bool:
            return term not in known and term.bits == mask.bits and (term.op in _BITWISE or term.op == "select")

        for term in reachable([mask], is_logic):
            if term in known or term.bits != mask.bits:
                continue
            if term.op == "select":
                known[term] = terms.select(term.operands[0], known[term.operands[1]], known[term.operands[2]])
            elif term.op in _BITWISE:
                known[term] = terms.apply(term.op, known[term.operands[0]], known[term.operands[1]])
            else:
                known[term] = term.operands[0] if term.op == "ballot" else self._shifted_bit(term)
        return known[mask]

    def assuming(self, guard: Term, root: Term) -> Term:
        """A term that equals `root` wherever the guard holds, without the choices between active and idle lanes."""
        if not root.depends & guard.depends & VARYING:
            return root
        if guard not in self._under:
            self._under[guard] = set(reachable([guard], lambda term: term.op == "and")), {}
        facts, simpler = self._under[guard]

        def is_decided(term: Term) -> bool:
            return term.op == "select" and term.operands[0] in facts

        def is_open(term: Term) -> bool:
            if term in simpler or term in facts or not term.depends & VARYING:
                return False
            return not is_decided(term) and term.op not in ACROSS_LANES

        for term in reachable([root], is_open):
            if is_open(term):
                simpler[term] = self._terms.remake(term, tuple(simpler[operand] for operand in term.operands))
            elif term not in simpler:
                simpler[term] = self._terms.true if term in facts else term.operands[1] if is_decided(term) else term
        return simpler[root]


# Tries every input of a term that reads only a few bits. A solver is slow at multiplying even 16 of them.


def evaluate(root: Term, variables: Mapping[Term, Value]) -> Concrete:
    """Each lane of the variables is one case. A variable that is not given is zero."""
    values: dict[Term, Value] = {}
    for term in reachable([root]):
        if term.op == "unknown":
            values[term] = variables[term] if term in variables else Concrete.of(0, term.bits)
        else:
            values[term] = apply(term, [values[operand] for operand in term.operands])
    return cast(Concrete, values[root])


def apply(term: Term, operands: Sequence[Value]) -> Concrete:
    """A term's own operation."""
    result: Value
    if term.op == "constant":
        result = Concrete.of(term.detail, term.bits)
    elif term.op == "select":
        result = operands[0].choose(operands[1], operands[2])
    elif term.op == "extract":
        result = operands[0].extract(term.detail, term.bits)
    elif term.op == "concat":
        result = join(operands)
    elif term.op in COMPARISONS:
        result = operands[0].compare(cast(Comparison, term.op), operands[1])
    else:
        result = operands[0].binary(cast(Binary, term.op), operands[1])
    return cast(Concrete, result)


def all_cases(goal: Term) -> dict[Term, Value] | None:
    """Variables whose lanes go through every value of the low bits that the goal reads. None if those are too many."""
    parts = reachable([goal])
    if len(parts) > _MOST_ENUMERATED_TERMS or any(
        t.op in ACROSS_LANES or (t.op == "unknown" and t.operands) for t in parts
    ):
        return None
    widths = {goal: goal.bits} if goal.op == "unknown" else {}
    for term in parts:
        for variable in (operand for operand in term.operands if operand.op == "unknown"):
            read = term.detail + term.bits if term.op == "extract" else variable.bits
            widths[variable] = max(read, widths.get(variable, 0))
    total = sum(widths.values())
    if total > _MOST_BITS:
        return None
    counter, position = Concrete(total, range(1 << total)), 0
    variables: dict[Term, Value] = {}
    for variable, bits in widths.items():
        variables[variable] = counter.extract(position, bits).zext(variable.bits)
        position += bits
    return variables


def satisfy(goal: Term, wanted: Sequence[Term], cases: Mapping[Term, Value]) -> list[int] | None:
    """Values of the `wanted` terms in the first case where the goal holds, or None if there is none."""
    holds = evaluate(goal, cases).lanes
    if 1 not in holds:
        return None
    case = holds.index(1)
    return [evaluate(term, cases).lane(case) for term in wanted]
