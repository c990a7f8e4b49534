"""One walk over the function, definitions before uses, so that each instruction is visited once."""

from mirtool.analysis.order import BlockOrder
from mirtool.ir import Function, Instruction, Reg
from mirtool.passes.base import Log
from mirtool.passes.dead_code import erase_if_dead

from .debug_values import keep_debug_values
from .registry import Plan, enabled_offers, plans_without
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
                plan = plans[inst.info]
            while plan.rules and _apply_rule(folder, inst, plan) and inst.placed:
                fold_operands(folder, inst, offers, plans)
                plan = plans[inst.info]
            if plan.facts and inst.placed and (name := _learn(folder, inst, plan)):
                readers.update(function.registers.uses(name))
    _erase_dead(folder)
    keep_debug_values(folder)


def _apply_rule(folder: Folder, inst: Instruction, plan: Plan) -> bool:
    for name, _, action in plan.rules:
        if action(folder, inst):
            folder.log.count(name)
            return True
    return False


def _learn(folder: Folder, inst: Instruction, plan: Plan) -> str | None:
    """Record what `inst` puts in its register, and answer that register."""
    for _, _, action in plan.facts:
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
