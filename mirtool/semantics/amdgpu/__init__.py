"""The meaning of AMDGPU instructions. Importing a module registers its opcodes."""

from . import control, lanes, memory, scalar, scalar_floats, vector
from .table import SEMANTICS

__all__ = ["SEMANTICS", "control", "lanes", "memory", "scalar", "scalar_floats", "vector"]
