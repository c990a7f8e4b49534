"""The meaning of AMDGPU instructions. Importing a module registers its opcodes."""

from . import atomics, control, generic_alu, generic_lanes, indirect, lanes, lds, matrix, memory, scalar, vector
from .table import SEMANTICS

__all__ = [
    "SEMANTICS",
    "atomics",
    "control",
    "generic_alu",
    "generic_lanes",
    "indirect",
    "lanes",
    "lds",
    "matrix",
    "memory",
    "scalar",
    "vector",
]
