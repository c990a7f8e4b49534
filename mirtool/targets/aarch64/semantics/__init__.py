"""AArch64's selected instructions, and the pseudos that stand for them until emission."""

from . import control, floats, integers, memory, vectors
from .operands import SEMANTICS

__all__ = ["SEMANTICS", "control", "floats", "integers", "memory", "vectors"]
