"""The meaning of AMDGPU instructions. Importing a module registers its opcodes."""

from . import (
    control,
    generic_alu,
    generic_buffers,
    generic_control,
    generic_lanes,
    indirect,
    lanes,
    matrix,
    memory,
    scalar,
    scalar_floats,
    shaders,
    vector,
)
from .table import SEMANTICS

__all__ = [
    "SEMANTICS",
    "control",
    "generic_alu",
    "generic_buffers",
    "generic_control",
    "generic_lanes",
    "indirect",
    "lanes",
    "matrix",
    "memory",
    "scalar",
    "scalar_floats",
    "shaders",
    "vector",
]
