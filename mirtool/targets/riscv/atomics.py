"""The masked intrinsics, and the orderings of atomics by the numbers that fences, intrinsics and pseudos give them."""

from __future__ import annotations

import re

from mirtool.ir import MemoryOperand

MASKED_INTRINSIC = re.compile(r"llvm\.riscv\.masked\.(?:atomicrmw\.)?(cmpxchg|xchg|add|sub|nand|u?min|u?max)(?:\..*)?")
MONOTONIC, ACQUIRE, RELEASE, ACQUIRE_RELEASE, SEQUENTIAL = 2, 4, 5, 6, 7


def ordering_of(access: MemoryOperand) -> int:
    """The weakest that covers both success and failure."""
    named = set(access.orderings)
    if "seq_cst" in named:
        return SEQUENTIAL
    if "acq_rel" in named or {"acquire", "release"} <= named:
        return ACQUIRE_RELEASE
    return ACQUIRE if "acquire" in named else RELEASE if "release" in named else MONOTONIC
