"""Keeps `$scc` across the lowering of a pseudo that does not say that it overwrites it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mirtool.analysis.liveness import LiveRegisters
from mirtool.ir import Builder, Instruction, Property

from .context import SCC, starting_at


def scc_outlives(pseudo: Instruction) -> bool:
    """Whether something after `pseudo` may read a value that `$scc` had before it."""
    for inst in starting_at(pseudo):
        if not inst.is_debug and any(operand.name == SCC and operand.reads for operand in inst.uses):
            return True
        if any(operand.name == SCC for operand in inst.defs):
            return False
    if not pseudo.block.function.has(Property.TRACKS_LIVENESS):
        return bool(pseudo.block.successors)
    return LiveRegisters(pseudo.block).is_live(SCC)


@contextmanager
def keeping_scc(at: Builder, is_needed: bool) -> Iterator[None]:
    if not is_needed:
        yield
        return
    saved = at.function.registers.new("sreg_32")
    at.emit("S_CSELECT_B32", saved, 1, 0)
    yield
    at.emit("S_CMP_LG_U32", saved, 0)
