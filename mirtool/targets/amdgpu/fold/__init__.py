"""The `fold` pass. `driver` walks the function, and the other modules register what it tries; see `registry`."""

from typing import ClassVar, cast

from mirtool.ir import Function, Property
from mirtool.transform.base import Log, Pass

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


class _RuleNames:
    """Stands for a tuple until it is read, because the generic rules are slow to import and most runs need none."""

    def __get__(self, instance: object, owner: type) -> tuple[str, ...]:
        from mirtool.passes.combine.registry import RULES

        generic = (rule.name for rules in RULES.values() for rule in rules if rule.folds)
        return tuple(dict.fromkeys((*rule_names(), *generic)))


class Fold(Pass):
    """Fold constants and copies into the instructions that use them."""

    name: ClassVar[str] = "fold"
    needs: ClassVar[tuple[Property, ...]] = (Property.SSA,)
    rules: ClassVar[tuple[str, ...]] = cast(tuple[str, ...], _RuleNames())

    def run(self, function: Function, log: Log) -> None:
        machine = function.machine
        is_generic = bool(function.registers.types) and not function.has(Property.SELECTED)
        if is_generic and any(inst.info.is_generic for inst in function.instructions()):
            from mirtool.passes.combine.driver import simplify

            simplify(function, log, self.disabled, only_folds=True)
        if machine.arch == "amdgpu":
            fold_function(function, log, self.disabled)
        elif not machine.triple and not is_generic:
            example = "--mtriple=amdgcn-amd-amdhsa --mcpu=gfx90a"
            raise function.error(f"fold needs a target, and the file names none; give one, as in {example}")
        elif not is_generic and (function.has(Property.SELECTED) or not _is_only_portable(function)):
            raise function.error(f"fold works on amdgpu, not on '{machine.triple}', unless the code is generic MIR")


def _is_only_portable(function: Function) -> bool:
    """A function of a generic file may have no typed register: it only calls, say, or returns."""
    return function.header.flag(Property.LEGALIZED.value) is not None and not function.registers.names()
