"""`regbank-select`: gives every generic register a bank."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Property
from mirtool.target import target_of
from mirtool.transform.base import Log, Pass

from .engine import Selector

TARGETS = ("amdgpu", "riscv")  # each is a module here, with a subclass of `Selector` named `Banks`


@dataclass(frozen=True)
class RegbankSelect(Pass):
    """Assign register banks to legalized generic MIR."""

    name = "regbank-select"
    targets = TARGETS
    needs = (Property.SSA,)

    def run(self, function: Function, log: Log) -> None:
        if function.has(Property.BANKS_SELECTED) or function.has(Property.SELECTED):
            return
        if function.has(Property.FAILED_SELECTION) or not function.has(Property.LEGALIZED):
            log.note(function.header.line_of("name"), f"'{function.name}' is not legalized, so it gets no banks")
            return
        selector: type[Selector] = target_of(function.machine).banks
        selector(function, log).run()
        function.set(Property.BANKS_SELECTED, True)
