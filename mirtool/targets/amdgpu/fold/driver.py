"""One walk over the function, definitions before uses, so that each instruction is visited once."""

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Function, Instruction, Reg
from mirtool.transform.base import Log
from mirtool.transform.dead_code import erase_if_dead

from .accumulators import has_accumulators
from .debug_values import keep_debug_values
from .plans import plans_for
from .registry import ACCUMULATORS, KNOWN_SOURCE, NOTHING, Entry, Fact
from .state import Folder
from .substitution import fold_operands


def fold_function(function: Function, log: Log, disabled: frozenset[str]) -> None:
    folder = Folder(function, log)
    plans = plans_for(function.machine, disabled)
    levels = (ACCUMULATORS, ACCUMULATORS) if has_accumulators(function) else (NOTHING, KNOWN_SOURCE)
    usual, with_known = plans.steps[levels[0]], plans.steps[levels[1]]
    uses = function.registers.uses
    readers: set[Instruction] = set()  # of the registers about which there is a fact
    for block in function.analysis(BlockOrder).blocks:
        for inst in block:
            is_reader = inst in readers
            if not (is_reader or usual[inst.info]) or inst.bundled or (inst.next is not None and inst.next.bundled):
                continue
            while steps := (with_known if is_reader and fold_operands(folder, inst, plans) else usual)[inst.info]:
                rules, facts = steps
                for rule in rules:
                    if rule.action(folder, inst):
                        log.count(rule.name)
                        break
                else:
                    if facts and (name := _learn(folder, inst, facts)):
                        readers.update(uses(name))
                    break
                if not inst.placed:
                    break
                is_reader = True  # the rule may have given it any operands
    _erase_dead(folder)
    keep_debug_values(folder)


def _learn(folder: Folder, inst: Instruction, facts: tuple[Entry[Fact], ...]) -> str | None:
    """Record what `inst` puts in its register, and answer that register."""
    result = inst.operands[0]
    if type(result) is Reg and (name := result.name)[0] == "%":
        for fact in facts:
            if value := fact.action(folder, inst):
                folder.known[name] = value
                return name
    return None


def _erase_dead(folder: Folder) -> None:
    registers = folder.registers
    erased = 0
    for name in folder.released:
        if not registers.uses(name) and (definition := registers.definition(name)):
            erased += erase_if_dead(definition)
    if erased:
        folder.log.count("dead-definition", erased)
