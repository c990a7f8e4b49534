"""Operations that return one of their operands, or a constant."""

from __future__ import annotations

from .registry import rule
from .site import Site


@rule("G_ADD", "G_OR", "G_XOR", commutative=True)
def neutral_zero(at: Site, value: str, zero: str) -> str | None:
    """x + 0 = x | 0 = x ^ 0 = x"""
    return value if at.constant(zero) == 0 else None
