"""Copy propagation."""

from __future__ import annotations

from mirtool.ir import BlockRef

from .registry import rule
from .site import Site


@rule("COPY", folds=True)
def copy(at: Site, source: str) -> str | None:
    """A copy within one type and bank is its source."""
    return source if at.is_interchangeable(at.results[0], source) else None


@rule("G_PHI", folds=True)
def trivial_phi(at: Site, *incoming: str | BlockRef) -> str | None:
    """phi(x, x, itself) = x"""
    values = {value for value in incoming if isinstance(value, str)} - {at.results[0]}
    if len(values) != 1:
        return None
    value = values.pop()
    if at.machine.arch == "amdgpu" and not _is_same_in_every_iteration(at, value):
        return None
    return value if at.is_interchangeable(at.results[0], value) else None


def _is_same_in_every_iteration(at: Site, value: str) -> bool:
    """Lanes leave a loop at different times, so the PHI that carries a value or a lane mask out of it must stay."""
    inst = at.definition(value)
    return inst is not None and inst.opcode in ("G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF")


@rule("G_FREEZE")
def frozen_already(at: Site, source: str) -> str | None:
    """freeze(freeze(x)) = freeze(x), and an address or a constant needs no freezing."""
    return source if at.definition(source, "G_FREEZE", "G_FRAME_INDEX", "G_CONSTANT", "G_FCONSTANT") else None
