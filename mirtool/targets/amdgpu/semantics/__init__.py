"""The meaning of AMDGPU instructions. Importing a module registers its opcodes."""

from . import control, generic_alu, generic_lanes, indirect, lanes, memory, scalar, vector
from .table import SEMANTICS

__all__ = ["SEMANTICS", "control", "generic_alu", "generic_lanes", "indirect", "lanes", "memory", "scalar", "vector"]
