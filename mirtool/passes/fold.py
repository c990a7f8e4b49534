"""`fold`: first the folds that hold for all generic code, and then the target's own for selected instructions."""

from collections.abc import Callable
from typing import NamedTuple

from mirtool.ir import Function, Property
from mirtool.target import target_named, target_of, targets_with
from mirtool.transform.base import Log, Pass


class Folding(NamedTuple):
    """A target's part `fold`."""

    rule_names: tuple[str, ...]
    run: Callable[[Function, Log, frozenset[str]], None]  # given the names of the rules that are switched off


class Fold(Pass):
    """Fold constants and copies into the instructions that use them."""

    name = "fold"
    needs = (Property.SSA,)

    @classmethod
    def rule_names(cls) -> tuple[str, ...]:
        from mirtool.transform.folding import RULES

        parts = filter(None, (target_named(name).fold for name in _folding_targets()))
        selected = (name for part in parts for name in part.rule_names)
        return tuple(dict.fromkeys((*selected, *RULES.names)))

    def run(self, function: Function, log: Log) -> None:
        machine = function.machine
        is_generic = bool(function.registers.types) and not function.has(Property.SELECTED)
        if is_generic and any(inst.info.is_generic for inst in function.instructions()):
            from mirtool.transform.folding import fold_generic  # slow to import, and selected code needs none of it

            fold_generic(function, log, self.disabled)
        if folding := target_of(machine).fold:
            folding.run(function, log, self.disabled)
        elif not machine.triple and not is_generic:
            example = "--mtriple=amdgcn-amd-amdhsa --mcpu=gfx90a"
            raise function.error(f"fold needs a target, and the file names none; give one, as in {example}")
        elif not is_generic and (function.has(Property.SELECTED) or not _is_only_portable(function)):
            known = ", ".join(_folding_targets())
            raise function.error(f"fold works on {known}, not on '{machine.triple}', unless the code is generic MIR")


def _folding_targets() -> tuple[str, ...]:
    return targets_with(lambda target: target.has("fold"))


def _is_only_portable(function: Function) -> bool:
    """A function of a generic file may have no typed register: it only calls, say, or returns."""
    return function.header.flag(Property.LEGALIZED.value) is not None and not function.registers.names()
