"""Generic MIR, on any target. Importing a module registers its opcodes."""

from . import floating, memory, opcodes
from .operands import SEMANTICS

__all__ = ["SEMANTICS", "floating", "memory", "opcodes"]
