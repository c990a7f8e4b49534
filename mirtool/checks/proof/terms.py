"""Bit-vector terms, simplified as they are made. Equal terms are one object, so most proofs need no solver."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from time import monotonic
from typing import cast

from mirtool.semantics.concrete import Concrete
from mirtool.semantics.value import Binary, Comparison, ones

# What a term depends on. It inherits these from its operands.
VARYING = 1  # the lane
FRAME = 2  # the address of the function's own stack

COMPARISONS = ("eq", "ult", "slt")
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq")
_ZERO_IS_NEUTRAL = ("add", "or", "xor", "shl", "lshr", "ashr")
_TERM_LIMIT = 200_000
_TERMS_BETWEEN_CHECKS = 1024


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
        if monotonic() > self.deadline:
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
