"""Undefined and equal operands, reassociation, the algebra of sums and products, and carries.

A constant moves to the right, where the other rules look for it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from mirtool.semantics.value import signed
from mirtool.transform.combiner import Combiner
from mirtool.transform.folding import make_integers, patterns
from mirtool.transform.opcodes import COMMUTATIVE, CONSTANTS, LITERALS, UNDEFINED
from mirtool.transform.rewrite import Replacement, rule

_ASSOCIATIVE: dict[str, Callable[[int, int], int]] = {
    "G_ADD": operator.add,
    "G_MUL": operator.mul,
    "G_AND": operator.and_,
    "G_OR": operator.or_,
    "G_XOR": operator.xor,
}
_PLAIN = {f"G_{sign}{name}O": f"G_{name}" for sign in "US" for name in ("ADD", "SUB", "MUL")}


@rule("G_FREEZE")
def frozen_already(at: Combiner, source: str) -> str | None:
    """freeze(freeze(x)) = freeze(x), and an address or a constant needs no freezing."""
    return source if at.definition(source, "G_FREEZE", "G_FRAME_INDEX", "G_CONSTANT", "G_FCONSTANT") else None


@rule("G_ADD", "G_SUB", "G_XOR", commutative=True, second=UNDEFINED)
def undefined_result(at: Combiner, value: str, other: str) -> str | None:
    """x + undef = x - undef = undef - x = x ^ undef = undef, but undef ^ undef and undef - undef are 0."""
    if not at.is_undefined(other):
        return None
    return at.make_constant(0, at.type) if at.opcode != "G_ADD" and at.is_undefined(value) else other


@rule("G_AND", "G_MUL", "G_UMULH", "G_SMULH", "G_UMIN", "G_OR", "G_UMAX", commutative=True, second=UNDEFINED)
def undefined_absorbs(at: Combiner, _: str, other: str) -> int | None:
    """x & undef = x * undef = 0, and x | undef = -1"""
    if not at.is_undefined(other):
        return None
    return -1 if at.opcode in ("G_OR", "G_UMAX") else 0


@rule(*COMMUTATIVE, first=LITERALS)
def constant_on_right(at: Combiner, left: str, right: str) -> Replacement:
    """C op x = x op C"""
    if patterns(at, left) is None or patterns(at, right) is not None:
        return None
    return at.emit_many(at.opcode, [at.type_of(name) for name in at.results], right, left, flags=at.flags)


@rule("G_AND", "G_OR", "G_SUB", "G_XOR", "G_USUBSAT", "G_SSUBSAT")
def same_operands(at: Combiner, left: str, right: str) -> str | int | None:
    """x & x = x | x = x, and x - x = x ^ x = 0"""
    if not at.is_same(left, right):
        return None
    return left if at.opcode in ("G_AND", "G_OR") else 0


@rule("G_BSWAP", "G_BITREVERSE")
def reversed_twice(at: Combiner, source: str) -> str | None:
    """bswap(bswap(x)) = x"""
    inner = at.match(source, at.opcode)
    return inner[0] if inner else None


# Reassociation, and the algebra of sums and products. A new computation never inherits a wrap flag.


def _negated(at: Combiner, register: str) -> str | None:
    """x, if the register is 0 - x."""
    found = at.match(register, "G_SUB")
    return found[1] if found and at.constant(found[0]) == 0 else None


def _computed(at: Combiner, operation: Callable[[int, int], int], left: str, right: str) -> str | None:
    first, second = at.constants(left), at.constants(right)
    return make_integers(at, list(map(operation, first, second)), at.type) if first and second else None


@rule("G_SUB", second=CONSTANTS)
def subtract_constant(at: Combiner, value: str, constant: str) -> str | None:
    """x - C = x + -C"""
    amount = at.constant(constant)
    if amount is None:
        return None
    keeps_sign = "nsw" in at.flags and amount != 1 << at.width - 1
    return at.emit("G_ADD", value, -amount, flags=["nsw"] * keeps_sign)


@rule(*_ASSOCIATIVE, first=_ASSOCIATIVE, second=CONSTANTS)
def reassociate_constants(at: Combiner, inner: str, outer: str) -> str | None:
    """(x op C1) op C2 = x op (C1 op C2)"""
    found = at.match(inner, at.opcode)
    if not found or not (at.has_one_use(inner) or at.has_one_use(outer) or at.opcode == "G_AND"):
        return None
    merged = _computed(at, _ASSOCIATIVE[at.opcode], found[1], outer)
    return merged and at.emit(at.opcode, found[0], merged)


@rule("G_ADD", "G_SUB", either=["G_ADD", "G_SUB"])
def cancel_terms(at: Combiner, left: str, right: str) -> str | None:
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


@rule("G_ADD", commutative=True, second=["G_SUB"])
def add_negation(at: Combiner, value: str, negation: str) -> str | None:
    """x + (0 - y) = x - y"""
    negated = _negated(at, negation)
    return negated and at.emit("G_SUB", value, negated)


@rule("G_SUB", second=["G_SUB"])
def subtract_negation(at: Combiner, value: str, negation: str) -> str | None:
    """x - (0 - y) = x + y"""
    negated = _negated(at, negation)
    return negated and at.emit("G_ADD", value, negated)


@rule("G_ADD", commutative=True, second=["G_SUB"])
def chain_differences(at: Combiner, left: str, right: str) -> str | None:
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


@rule("G_SUB", first=["G_ADD"], second=["G_ADD"])
def common_term(at: Combiner, left: str, right: str) -> str | None:
    """(x + y) - (x + z) = y - z"""
    for shared, first in at.each_order(left, "G_ADD"):
        for other, second in at.each_order(right, "G_ADD"):
            if at.is_same(shared, other):
                return at.emit("G_SUB", first, second)
    return None


@rule("G_ADD", first=["G_SUB", "G_XOR"])
def add_to_difference(at: Combiner, difference: str, constant: str) -> str | None:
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


@rule("G_SUB", first=CONSTANTS)
def subtract_from_constant(at: Combiner, constant: str, inner: str) -> str | None:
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


@rule("G_ADD", commutative=True, first=["G_ADD"])
def constant_outward(at: Combiner, inner: str, other: str) -> str | None:
    """(x + C) + y = (x + y) + C, where C may meet another constant. Nothing moves into a loop."""
    inst = at.definition(inner, "G_ADD")
    if inst is None or inst.block is not at.inst.block or not at.has_one_use(inner) or at.is_same(inner, other):
        return None
    value, constant = inst.reg(1).name, inst.reg(2).name
    if at.constants(constant) is None or at.constants(other) is not None or at.constants(value) is not None:
        return None
    return at.emit("G_ADD", at.emit("G_ADD", value, other), constant)


@rule("G_MUL", first=["G_SUB"])
def multiply_negations(at: Combiner, left: str, right: str) -> str | None:
    """(0 - x) * (0 - y) = x * y, and (0 - x) * C = x * -C"""
    first = _negated(at, left)
    if first is None:
        return None
    if (factor := at.constant(right)) is not None and at.has_one_use(left):
        return at.emit("G_MUL", first, -factor)
    second = _negated(at, right)
    return second and at.emit("G_MUL", first, second)


# Operations with a carry or an overflow bit that is unused or known.


def _range(at: Combiner, register: str, is_signed: bool) -> tuple[int, int]:
    """The least and the greatest value."""
    known = at.bits(register)
    if not is_signed:
        return known.ones, known.possible
    sign, limit = 1 << at.width - 1, 1 << at.width - at.sign_bits(register)
    least = signed(known.ones | known.possible & sign, at.width)
    greatest = signed(known.possible & ~sign | known.ones & sign, at.width)
    return max(least, -limit), min(greatest, limit - 1)


@rule(*_PLAIN)
def known_overflow(at: Combiner, left: str, right: str) -> Replacement:
    """If the operands' ranges decide the overflow bit, the operation is a plain one."""
    is_signed, plain = at.opcode.startswith("G_S"), _PLAIN[at.opcode]
    firsts, seconds = _range(at, left, is_signed), _range(at, right, is_signed)
    corners = [{"G_ADD": a + b, "G_SUB": a - b, "G_MUL": a * b}[plain] for a in firsts for b in seconds]
    least = -(1 << at.width - 1) if is_signed else 0
    greatest = least + at.all_ones
    if least <= min(corners) and max(corners) <= greatest:
        return at.emit(plain, left, right), 0
    # A wider "true" is 1 or -1, as the target likes.
    if (min(corners) > greatest or max(corners) < least) and at.width_of(at.results[1]) == 1:
        return at.emit(plain, left, right), 1
    return None


@rule(*_PLAIN)
def unused_overflow(at: Combiner, left: str, right: str) -> Replacement:
    """With no reader of the overflow bit, the operation is a plain one."""
    if at.registers.uses(at.results[1]):
        return None
    return at.emit(_PLAIN[at.opcode], left, right), at.emit("G_IMPLICIT_DEF", type=at.type_of(at.results[1]))


@rule("G_UMULO", "G_SMULO")
def doubling_overflow(at: Combiner, value: str, two: str) -> Replacement:
    """mulo(x, 2) = addo(x, x)"""
    if at.constant(two) != 2 or at.width <= 2:
        return None
    return at.emit_many(at.opcode.replace("MUL", "ADD"), [at.type_of(name) for name in at.results], value, value)


@rule("G_UADDE", "G_SADDE", "G_USUBE", "G_SSUBE")
def no_carry_in(at: Combiner, left: str, right: str, carry: str) -> Replacement:
    """adde(x, y, 0) = addo(x, y)"""
    if at.constant(carry) != 0:
        return None
    return at.emit_many(at.opcode[:-1] + "O", [at.type_of(name) for name in at.results], left, right)
