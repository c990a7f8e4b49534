"""Where the AMDGPU modules register their opcodes."""

from mirtool.semantics.registry import Semantics

SEMANTICS = Semantics()
