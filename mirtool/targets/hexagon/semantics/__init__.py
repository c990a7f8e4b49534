"""Hexagon's scalar instructions. An instruction's operands come in the order in which its assembly names them."""

from . import arithmetic, bit_fields, control, memory
from .table import SEMANTICS

__all__ = ["SEMANTICS", "arithmetic", "bit_fields", "control", "memory"]
