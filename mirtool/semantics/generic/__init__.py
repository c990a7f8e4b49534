"""Generic MIR, on any target. Importing a module registers its opcodes."""

from . import atomics, control, floating, memory, values, vectors
from .table import SEMANTICS

__all__ = ["SEMANTICS", "atomics", "control", "floating", "memory", "values", "vectors"]
