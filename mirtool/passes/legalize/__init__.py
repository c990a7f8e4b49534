"""`legalize`: rewrites generic MIR until the target's instruction selection can take all of it."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.errors import MirError
from mirtool.ir import Function, Property
from mirtool.ir.byte_order import is_big_endian
from mirtool.target import targets_with
from mirtool.transform.base import DeclinedError, Log, Pass
from mirtool.transform.policy import policy_for
from mirtool.transform.soundness import early_reader, require_fitting_types

from .driver import Driver

_PAST_LEGALIZING = (Property.LEGALIZED, Property.BANKS_SELECTED, Property.SELECTED, Property.FAILED_SELECTION)


@dataclass(frozen=True)
class Legalize(Pass):
    """Make generic MIR legal for the target."""

    name = "legalize"
    llc_places = ("before legalizer",)
    targets = targets_with(lambda target: target.has("legalize"))
    needs = (Property.SSA,)

    keep_going: bool = False

    @property
    def may_decline(self) -> bool:
        return self.keep_going

    def run(self, function: Function, log: Log) -> None:
        if any(map(function.has, _PAST_LEGALIZING)):
            return
        require_fitting_types(function)
        try:
            if inst := early_reader(function):
                raise inst.error(f"cannot legalize '{function.name}': this reads a register before it is written")
            if is_big_endian(function):
                raise MirError(f"cannot legalize '{function.name}': it is big-endian", function.header.line_of("name"))
            policy = policy_for(function.machine)
            assert policy is not None
            Driver(function, policy, log).run()
            for last_step in policy.finally_run:
                last_step(function)
        except MirError as error:
            if self.keep_going:
                raise DeclinedError(error.message, error.line, error.column) from None
            raise
        function.set(Property.LEGALIZED, True)
