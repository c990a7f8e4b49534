"""Masks, and the algebra of and, or and xor."""

from __future__ import annotations

from mirtool.transform.combiner import Combiner
from mirtool.transform.opcodes import EXTENSIONS, SHIFTS
from mirtool.transform.rewrite import rule
from mirtool.transform.values import sources

_LOGIC = ("G_AND", "G_OR", "G_XOR")
_DUAL = {"G_AND": "G_OR", "G_OR": "G_AND"}
_HANDS = (*EXTENSIONS, "G_BSWAP", "G_BITREVERSE", *SHIFTS)


def _inverted(at: Combiner, register: str) -> str | None:
    """x, if the register is ~x."""
    found = at.match(register, "G_XOR")
    return found[0] if found and at.constant(found[1]) == at.all_ones else None


@rule("G_AND", "G_OR", commutative=True)
def redundant_mask(at: Combiner, value: str, mask: str) -> str | None:
    """x & y = x if y has every bit that x may have, and x | y = x if x has every bit that y may have."""
    smaller, larger = (value, mask) if at.opcode == "G_AND" else (mask, value)
    return None if at.bits(smaller).possible & ~at.bits(larger).ones else value


@rule("G_AND", "G_OR")
def known_logic(at: Combiner, *_: str) -> int | None:
    """A result whose bits are all known is a constant."""
    return at.bits(at.results[0]).value


@rule("G_AND", first=["G_OR", "G_XOR"])
def masked_away(at: Combiner, inner: str, mask: str) -> str | None:
    """(x | y) & C = (x ^ y) & C = x & C if y has no bit of C."""
    bits = at.constant(mask)
    if bits is not None:
        for kept, gone in at.each_order(inner, "G_OR", "G_XOR"):
            if not at.bits(gone).possible & bits:
                return at.emit("G_AND", kept, mask)
    return None


@rule("G_OR", first=["G_AND"])
def overwritten_mask(at: Combiner, inner: str, constant: str) -> str | None:
    """(x & C1) | C2 = x | C2 if C2 sets every bit that C1 clears."""
    found = at.match(inner, "G_AND")
    if not found or (kept := at.constant(found[1])) is None or (added := at.constant(constant)) is None:
        return None
    return at.emit("G_OR", found[0], constant) if kept | added == at.all_ones else None


@rule(*_LOGIC, commutative=True, first=_LOGIC)
def repeated_operand(at: Combiner, inner: str, value: str) -> str | None:
    """(x & y) & y = x & y, (x | y) & y = y and their duals, and (x ^ y) ^ y = x"""
    for other, repeated in at.each_order(inner, at.opcode):
        if at.is_same(repeated, value):
            return other if at.opcode == "G_XOR" else inner
    if at.opcode in _DUAL and any(at.is_same(part, value) for part in at.match(inner, _DUAL[at.opcode]) or ()):
        return value
    return None


@rule(*_LOGIC, "G_ADD", commutative=True, second=["G_XOR"])
def with_complement(at: Combiner, value: str, complement: str) -> int | None:
    """x & ~x = 0, and x | ~x = x ^ ~x = x + ~x = -1"""
    inverted = _inverted(at, complement)
    if inverted is None or not at.is_same(inverted, value):
        return None
    return 0 if at.opcode == "G_AND" else -1


@rule("G_XOR", commutative=True, first=["G_AND"])
def xor_of_and(at: Combiner, inner: str, value: str) -> str | None:
    """(x & y) ^ y = ~x & y"""
    if at.has_one_use(inner):
        for other, repeated in at.each_order(inner, "G_AND"):
            if at.is_same(repeated, value):
                return at.emit("G_AND", at.emit("G_XOR", other, -1), value)
    return None


@rule("G_AND", "G_OR", first=["G_XOR"])
def de_morgan(at: Combiner, left: str, right: str) -> str | None:
    """~x & ~y = ~(x | y), and its dual."""
    first, second = _inverted(at, left), _inverted(at, right)
    if not (first and second and at.has_one_use(left) and at.has_one_use(right)) or at.width == 1:
        return None  # an inverted condition folds into its comparison instead
    return at.emit("G_XOR", at.emit(_DUAL[at.opcode], first, second), -1)


@rule(*_LOGIC, first=_HANDS)
def equal_hands(at: Combiner, left: str, right: str) -> str | None:
    """f(x) op f(y) = f(x op y), for an extension, a reversal, or a shift by one amount."""
    first = at.definition(left, *_HANDS)
    second = first and at.definition(right, first.opcode)
    if not (first and second and at.has_one_use(left) and at.has_one_use(right)):
        return None
    (x, *amount), (y, *other_amount) = sources(first), sources(second)
    if not at.is_interchangeable(x, y) or not all(map(at.is_same, amount, other_amount)):
        return None
    return at.emit(first.opcode, at.emit(at.opcode, x, y), *amount, type=at.type)


@rule(*_LOGIC, first=["G_AND"])
def common_mask(at: Combiner, left: str, right: str) -> str | None:
    """(x & z) op (y & z) = (x op y) & z"""
    if at.has_one_use(left) and at.has_one_use(right):
        for first, mask in at.each_order(left, "G_AND"):
            for second, other_mask in at.each_order(right, "G_AND"):
                if at.is_same(mask, other_mask):
                    return at.emit("G_AND", at.emit(at.opcode, first, second), mask)
    return None
