"""What RISC-V's opcodes compute."""

from . import generic
from .library import SEMANTICS

__all__ = ["SEMANTICS", "generic"]
