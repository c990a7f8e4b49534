"""Reassociation, and the algebra of sums and products. A new computation never inherits a wrap flag."""

from __future__ import annotations

import operator
from collections.abc import Callable

from .float_constants import make_integers
from .registry import rule
from .site import Site

_ASSOCIATIVE: dict[str, Callable[[int, int], int]] = {
    "G_ADD": operator.add,
    "G_MUL": operator.mul,
    "G_AND": operator.and_,
    "G_OR": operator.or_,
    "G_XOR": operator.xor,
}


def _negated(at: Site, register: str) -> str | None:
    """x, if the register is 0 - x."""
    found = at.match(register, "G_SUB")
    return found[1] if found and at.constant(found[0]) == 0 else None


def _computed(at: Site, operation: Callable[[int, int], int], left: str, right: str) -> str | None:
    first, second = at.constants(left), at.constants(right)
    return make_integers(at, list(map(operation, first, second)), at.type) if first and second else None


@rule("G_SUB")
def subtract_constant(at: Site, value: str, constant: str) -> str | None:
    """x - C = x + -C"""
    amount = at.constant(constant)
    if amount is None:
        return None
    keeps_sign = "nsw" in at.flags and amount != 1 << at.width - 1
    return at.emit("G_ADD", value, -amount, flags=["nsw"] * keeps_sign)


@rule(*_ASSOCIATIVE)
def reassociate_constants(at: Site, inner: str, outer: str) -> str | None:
    """(x op C1) op C2 = x op (C1 op C2)"""
    found = at.match(inner, at.opcode)
    if not found or not (at.has_one_use(inner) or at.has_one_use(outer) or at.opcode == "G_AND"):
        return None
    merged = _computed(at, _ASSOCIATIVE[at.opcode], found[1], outer)
    return merged and at.emit(at.opcode, found[0], merged)


@rule("G_ADD", "G_SUB")
def cancel_terms(at: Site, left: str, right: str) -> str | None:
    """(x - y) + y = (x + y) - y = y - (y - x) = x, and y - (x + y) = (y - x) - y = 0 - x"""
    if at.opcode == "G_ADD":
        for difference, other in ((left, right), (right, left)):
            if (found := at.match(difference, "G_SUB")) and at.is_same(found[1], other):
                return str(found[0])
        return None
    for kept, gone in at.each_order(left, "G_ADD"):
        if at.is_same(gone, right):
            return kept
    if (found := at.match(right, "G_SUB")) and at.is_same(found[0], left):
        return str(found[1])
    for kept, gone in at.each_order(right, "G_ADD"):
        if at.is_same(gone, left):
            return at.emit("G_SUB", 0, kept)
    if (found := at.match(left, "G_SUB")) and at.is_same(found[0], right):
        return at.emit("G_SUB", 0, found[1])
    return None


@rule("G_ADD", commutative=True)
def add_negation(at: Site, value: str, negation: str) -> str | None:
    """x + (0 - y) = x - y"""
    negated = _negated(at, negation)
    return negated and at.emit("G_SUB", value, negated)


@rule("G_SUB")
def subtract_negation(at: Site, value: str, negation: str) -> str | None:
    """x - (0 - y) = x + y"""
    negated = _negated(at, negation)
    return negated and at.emit("G_ADD", value, negated)


@rule("G_ADD", commutative=True)
def chain_differences(at: Site, left: str, right: str) -> str | None:
    """(x - y) + (y - z) = x - z, and y + (x - (y + z)) = x - z"""
    second = at.match(right, "G_SUB")
    if not second:
        return None
    if (first := at.match(left, "G_SUB")) and at.is_same(first[1], second[0]):
        return at.emit("G_SUB", first[0], second[1])
    for gone, kept in at.each_order(second[1], "G_ADD"):
        if at.is_same(gone, left):
            return at.emit("G_SUB", second[0], kept)
    return None


@rule("G_SUB")
def common_term(at: Site, left: str, right: str) -> str | None:
    """(x + y) - (x + z) = y - z"""
    for shared, first in at.each_order(left, "G_ADD"):
        for other, second in at.each_order(right, "G_ADD"):
            if at.is_same(shared, other):
                return at.emit("G_SUB", first, second)
    return None


@rule("G_ADD")
def add_to_difference(at: Site, difference: str, constant: str) -> str | None:
    """(C1 - x) + C2 = (C1 + C2) - x, and ~x + C = (C - 1) - x"""
    found = at.match(difference, "G_SUB", "G_XOR")
    if not found or not at.has_one_use(difference):
        return None
    if at.match(difference, "G_XOR"):
        if at.constant(found[1]) != at.all_ones:
            return None
        found.reverse()
    total = _computed(at, operator.add, found[0], constant)
    return total and at.emit("G_SUB", total, found[1])


@rule("G_SUB")
def subtract_from_constant(at: Site, constant: str, inner: str) -> str | None:
    """C1 - (x + C2) = (C1 - C2) - x, C1 - (C2 - x) = x + (C1 - C2), and 0 - (x - y) = y - x"""
    if not at.has_one_use(inner):
        return None
    if found := at.match(inner, "G_ADD"):
        rest = _computed(at, operator.sub, constant, found[1])
        return rest and at.emit("G_SUB", rest, found[0])
    if found := at.match(inner, "G_SUB"):
        if rest := _computed(at, operator.sub, constant, found[0]):
            return at.emit("G_ADD", found[1], rest)
        if at.constant(constant) == 0:
            return at.emit("G_SUB", found[1], found[0])
    return None


@rule("G_ADD", commutative=True)
def constant_outward(at: Site, inner: str, other: str) -> str | None:
    """(x + C) + y = (x + y) + C, where C may meet another constant. Nothing moves into a loop."""
    inst = at.definition(inner, "G_ADD")
    if inst is None or inst.block is not at.inst.block or not at.has_one_use(inner) or at.is_same(inner, other):
        return None
    value, constant = inst.reg(1).name, inst.reg(2).name
    if at.constants(constant) is None or at.constants(other) is not None or at.constants(value) is not None:
        return None
    return at.emit("G_ADD", at.emit("G_ADD", value, other), constant)


@rule("G_MUL")
def multiply_negations(at: Site, left: str, right: str) -> str | None:
    """(0 - x) * (0 - y) = x * y, and (0 - x) * C = x * -C"""
    first = _negated(at, left)
    if first is None:
        return None
    if (factor := at.constant(right)) is not None and at.has_one_use(left):
        return at.emit("G_MUL", first, -factor)
    second = _negated(at, right)
    return second and at.emit("G_MUL", first, second)
