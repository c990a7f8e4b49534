"""Operations that return one of their operands, or a constant."""

from __future__ import annotations

from .registry import rule
from .site import Site


@rule("G_ADD", "G_SUB", "G_OR", "G_XOR", "G_UADDSAT", "G_SADDSAT", "G_USUBSAT", "G_SSUBSAT", folds=True)
def neutral_zero(at: Site, left: str, right: str) -> str | None:
    """x + 0 = x - 0 = x | 0 = x ^ 0 = x"""
    if at.constant(right) == 0:
        return left
    return right if "SUB" not in at.opcode and at.constant(left) == 0 else None


@rule("G_MUL", "G_AND", commutative=True, folds=True)
def neutral_one(at: Site, value: str, one: str) -> str | None:
    """x * 1 = x & -1 = x"""
    return value if at.constant(one) == (1 if at.opcode == "G_MUL" else at.all_ones) else None


@rule("G_MUL", "G_AND", "G_UMULH", "G_SMULH", "G_OR", commutative=True, folds=True)
def absorbing_constant(at: Site, _: str, constant: str) -> str | None:
    """x * 0 = x & 0 = 0, and x | -1 = -1"""
    return constant if at.constant(constant) == (at.all_ones if at.opcode == "G_OR" else 0) else None


@rule("G_AND", "G_OR", "G_SUB", "G_XOR", "G_USUBSAT", "G_SSUBSAT")
def same_operands(at: Site, left: str, right: str) -> str | int | None:
    """x & x = x | x = x, and x - x = x ^ x = 0"""
    if not at.is_same(left, right):
        return None
    return left if at.opcode in ("G_AND", "G_OR") else 0


@rule("G_BSWAP", "G_BITREVERSE")
def reversed_twice(at: Site, source: str) -> str | None:
    """bswap(bswap(x)) = x"""
    inner = at.match(source, at.opcode)
    return inner[0] if inner else None
