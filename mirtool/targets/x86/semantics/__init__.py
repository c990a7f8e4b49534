"""x86-64's selected instructions, from Intel's Software Developer's Manual."""

from . import arithmetic, atomics, bits, control, floats, moves, packed, vectors
from .table import SEMANTICS

__all__ = ["SEMANTICS", "arithmetic", "atomics", "bits", "control", "floats", "moves", "packed", "vectors"]
