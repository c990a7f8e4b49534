"""One walk over the function, definitions before uses, so that each instruction is visited once."""

from mirtool.analysis.order import BlockOrder
from mirtool.ir import Function, Instruction, Reg
from mirtool.passes.base import Log
from mirtool.passes.dead_code import erase_if_dead

from .accumulators import has_accumulators
from .debug_values import keep_debug_values
from .plans import plans_for
from .registry import ACCUMULATORS, KNOWN_SOURCE, NOTHING, Entry, Rule
from .state import Folder
from .substitution import fold_operands


def fold_function(function: Function, log: Log, disabled: frozenset[str]) -> None:
    folder = Folder(function, log)
    plans = plans_for(function.machine, disabled)
    rules, facts = plans.rules, plans.facts
    usual, with_known = (ACCUMULATORS, ACCUMULATORS) if has_accumulators(function) else (NOTHING, KNOWN_SOURCE)
    readers: set[Instruction] = set()  # of the registers about which there is a fact
    for block in function.analysis(BlockOrder).blocks:
        for inst in block:
            if inst.bundled or ((following := inst.next) is not None and following.bundled):
                continue
            level = with_known if inst in readers and fold_operands(folder, inst, plans) else usual
            while (selected := rules[level][inst.info]) and _apply_rule(folder, inst, selected) and inst.placed:
                level = with_known if fold_operands(folder, inst, plans) else usual
            for fact in facts[level][inst.info] if inst.placed else ():
                result = inst.operands[0]
                if type(result) is Reg and result.name[0] == "%" and (value := fact.action(folder, inst)):
                    folder.known[result.name] = value
                    readers.update(folder.registers.uses(result.name))
                    break
    _erase_dead(folder)
    keep_debug_values(folder)


def _apply_rule(folder: Folder, inst: Instruction, rules: tuple[Entry[Rule], ...]) -> bool:
    for rule in rules:
        if rule.action(folder, inst):
            folder.log.count(rule.name)
            return True
    return False


def _erase_dead(folder: Folder) -> None:
    registers = folder.registers
    erased = 0
    for name in folder.released:
        if not registers.uses(name) and (definition := registers.definition(name)):
            erased += erase_if_dead(definition)
    if erased:
        folder.log.count("dead-definition", erased)
