"""The `fold` pass. `driver` walks the function, and the other modules register what it tries; see `registry`."""

from dataclasses import dataclass
from typing import ClassVar

from mirtool.ir import Function, Property
from mirtool.passes.base import Log, Pass

from . import (
    accumulators,
    addresses,
    arithmetic,
    carries,
    copies,
    forms,
    high_bits,
    immediates,
    lane_reads,
    m0,
    modifiers,
    packed,
    sequences,
)
from .driver import fold_function
from .registry import rule_names

# Importing a family registers its rules.
FAMILIES = (
    immediates,
    copies,
    forms,
    arithmetic,
    carries,
    high_bits,
    m0,
    modifiers,
    packed,
    accumulators,
    addresses,
    lane_reads,
    sequences,
)


@dataclass(frozen=True)
class Fold(Pass):
    """Fold constants and copies into the instructions that use them."""

    name: ClassVar[str] = "fold"
    targets: ClassVar[tuple[str, ...] | None] = ("amdgpu",)
    needs: ClassVar[tuple[Property, ...]] = (Property.SSA,)
    rules: ClassVar[tuple[str, ...]] = rule_names()

    def run(self, function: Function, log: Log) -> None:
        fold_function(function, log, self.disabled)
