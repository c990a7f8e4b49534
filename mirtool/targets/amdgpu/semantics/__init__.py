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
from .mode_register import mode_of, writes_mode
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
    "mode_of",
    "scalar",
    "scalar_floats",
    "shaders",
    "vector",
    "writes_mode",
]
