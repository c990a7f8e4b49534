"""`legalize`: rewrites generic MIR until the target's instruction selection can take all of it."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Property
from mirtool.passes.base import Log, Pass

from . import actions  # noqa: F401  (registers the expansions)
from .driver import Driver
from .targets import TARGETS, policy_for


@dataclass(frozen=True)
class Legalize(Pass):
    """Make generic MIR legal for the target."""

    name = "legalize"
    targets = TARGETS
    needs = (Property.SSA,)

    def run(self, function: Function, log: Log) -> None:
        Driver(function, policy_for(function.machine), log).run()
        function.set(Property.LEGALIZED, True)
