"""What RISC-V 64's instructions mean: I, M, A, F, D, Zba, Zbb, Zbs, Zicond, and LLVM's pseudos for them."""

from . import control, floating, integers, legalized, memory
from .operands import SEMANTICS

__all__ = ["SEMANTICS", "control", "floating", "integers", "legalized", "memory"]
