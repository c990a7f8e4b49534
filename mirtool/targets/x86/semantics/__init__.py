"""x86-64's selected instructions, from Intel's Software Developer's Manual."""

from . import floats, packed, vectors
from .table import SEMANTICS

__all__ = ["SEMANTICS", "floats", "packed", "vectors"]
