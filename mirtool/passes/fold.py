"""`fold`: first the folds that hold for all generic code, and then those for selected instructions.

A target may bring its own. For any other, what is constant follows from the semantics.
"""

from collections.abc import Callable
from typing import NamedTuple

from mirtool.ir import Function, Property
from mirtool.target import Target, example_flags, target_named, target_of, targets_with
from mirtool.transform.base import Log, Pass

_KNOWN_RULES = ("known-result", "known-branch")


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
        return tuple(dict.fromkeys((*selected, *RULES.names, *_KNOWN_RULES)))

    def run(self, function: Function, log: Log) -> None:
        machine = function.machine
        is_generic = bool(function.registers.types) and not function.has(Property.SELECTED)
        if is_generic and any(inst.info.is_generic for inst in function.instructions()):
            from mirtool.transform.folding import fold_generic  # slow to import, and selected code needs none of it

            fold_generic(function, log, self.disabled)
        if folding := target_of(machine).fold:
            folding.run(function, log, self.disabled)
        elif not machine.triple and not is_generic:
            example = example_flags(_folding_targets())
            raise function.error(f"fold needs a target, and the file names none; give one, as in {example}")
        elif not is_generic and _knows_selected(target_of(machine)):
            _fold_known(function, log, self.disabled)
        elif not is_generic and (function.has(Property.SELECTED) or not _is_only_portable(function)):
            known = ", ".join(targets_with(_knows_selected))
            raise function.error(f"fold works on {known}, not on '{machine.triple}', unless the code is generic MIR")


def _knows_selected(target: Target) -> bool:
    return target.has("semantics") and not target.is_predicated


def _fold_known(function: Function, log: Log, disabled: frozenset[str]) -> None:
    from mirtool.analysis.bits import BitTracker
    from mirtool.transform import selected
    from mirtool.transform.dead_code import erase_if_dead, is_removable
    from mirtool.transform.known_branches import fold_known_branches
    from mirtool.transform.rewrite import Site

    tracker, at, registers = BitTracker(function), Site(function, log), function.registers
    if "known-branch" not in disabled:
        fold_known_branches(function, tracker, selected.jump_for, log)
    for inst in [] if "known-result" in disabled else list(filter(is_removable, function.instructions())):
        value = tracker.known(inst.defs[0].name).value if inst.placed and inst.defs[0].is_virtual else None
        if value is None:
            continue
        inputs = [made for use in inst.uses if use.is_virtual for made in registers.defs(use.name)]
        at.move_to(inst)
        if selected.materialize(at, value):
            log.count("known-result")
            if erased := sum(map(erase_if_dead, inputs)):
                log.count("dead-definition", erased)
    registers.release_debug_uses()


def _folding_targets() -> tuple[str, ...]:
    return targets_with(lambda target: target.has("fold"))


def _is_only_portable(function: Function) -> bool:
    """A function of a generic file may have no typed register: it only calls, say, or returns."""
    return function.header.flag(Property.LEGALIZED.value) is not None and not function.registers.names()
