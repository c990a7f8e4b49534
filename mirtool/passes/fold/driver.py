"""One walk over the function, definitions before uses, so that each instruction is visited once."""

from mirtool.analysis.order import BlockOrder
from mirtool.ir import Function, Instruction, Reg
from mirtool.passes.base import Log
from mirtool.passes.dead_code import erase_if_dead

from .registry import Plans, enabled_offers, plans_without
from .state import Folder
from .substitution import fold_operands


def fold_function(function: Function, log: Log, disabled: frozenset[str]) -> None:
    folder = Folder(function, log)
    plans, offers = plans_without(disabled), enabled_offers(disabled)
    readers: set[Instruction] = set()  # of the registers about which there is a fact
    for block in function.analysis(BlockOrder).blocks:
        for inst in block:
            plan = plans[inst.info]
            if not (plan.rules or plan.facts or inst in readers) or inst.in_bundle:
                continue
            if inst in readers:
                fold_operands(folder, inst, offers, plans)
            while _apply_rule(folder, inst, plans) and inst.placed:
                fold_operands(folder, inst, offers, plans)
            if inst.placed and (name := _learn(folder, inst, plans)):
                readers.update(function.registers.uses(name))
    _erase_dead(folder)


def _apply_rule(folder: Folder, inst: Instruction, plans: Plans) -> bool:
    for name, _, action in plans[inst.info].rules:
        if action(folder, inst):
            folder.log.count(name)
            return True
    return False


def _learn(folder: Folder, inst: Instruction, plans: Plans) -> str | None:
    """Record what `inst` puts in its register, and answer that register."""
    for _, _, action in plans[inst.info].facts:
        result = inst.operands[0]
        if type(result) is Reg and result.name[0] == "%" and (value := action(folder, inst)):
            folder.known[result.name] = value
            return result.name
    return None


def _erase_dead(folder: Folder) -> None:
    registers = folder.registers
    erased = 0
    for name in folder.released:
        if not registers.uses(name) and (definition := registers.definition(name)):
            erased += erase_if_dead(definition)
    if erased:
        folder.log.count("dead-definition", erased)
