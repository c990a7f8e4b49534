"""The bits of floating-point literals."""

from __future__ import annotations

from mirtool.ir import TypedFloat
from mirtool.llvm_ir.spelling import FLOAT_BITS, float_pattern
from mirtool.semantics.state import UnsupportedError


def float_literal(constant: TypedFloat) -> tuple[int, int]:
    """The pattern and its width."""
    pattern = float_pattern(constant.type, constant.literal)
    if pattern is None:
        raise UnsupportedError(f"the constant {constant} is not modelled")
    return pattern, FLOAT_BITS[constant.type]
