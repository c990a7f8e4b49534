"""AMDGPU's part of `fold`: one walk over the function, definitions before uses, which visits each instruction once.

At each, `operands` first puts in what is known about the registers that it reads. Then the rules rewrite it until none
applies, so each must make it simpler. Last, what it leaves in its register is recorded. In SSA form that stays true,
so nothing is visited again. The definitions that have lost their readers go at the end.
"""

from collections.abc import Callable
from functools import cache

from mirtool.analysis.control_flow import BlockOrder
from mirtool.ir import Function, Instruction, Reg
from mirtool.passes.fold import Folding
from mirtool.transform.base import Log
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.rewrite import Rules

from . import accumulators, addresses, arithmetic, copies, immediates, modifiers, packed
from .accumulators import accumulator_constant, accumulator_splat, survey_accumulators, written_constant
from .addresses import moved_address, vector_frame_add
from .copies import copied_register, keep_debug_values
from .folder import Folder, Value
from .immediates import assembled_value, copied_constant, moved_constant
from .operands import NAMES, Choices, fold_operands

# Most attempts would fail, so a rule is tried only where it has a chance: on any instruction, on one that reads a
# constant, a copy or an address, or in a function with AGPRs.
_ANYWHERE = Rules(arithmetic, modifiers, vector_frame_add, copies)
_FOR_READERS = Rules(
    accumulator_constant, accumulator_splat, arithmetic, modifiers, immediates, addresses, packed, copies
)
_WITH_ACCUMULATORS = Rules(accumulators, _FOR_READERS)

# By opcode, the ways to tell what an instruction leaves in its register. The first answer counts.
_FACTS: dict[str, tuple[Callable[[Folder, Instruction], Value | None], ...]] = {
    "COPY": (copied_constant, copied_register),
    "REG_SEQUENCE": (assembled_value,),
    **dict.fromkeys(("S_MOV_B32", "V_MOV_B32_e32"), (moved_constant, moved_address, copied_register)),
    **dict.fromkeys(("S_MOV_B64", "V_MOV_B64_PSEUDO"), (moved_constant, copied_register)),
    **dict.fromkeys(("S_MOV_B64_IMM_PSEUDO", "V_MOV_B16_t16_e32", "V_MOV_B16_t16_e64"), (moved_constant,)),
    **dict.fromkeys(("V_MOV_B32_e64", "V_MOV_B64_e32", "V_MOV_B64_e64"), (moved_constant,)),
    **dict.fromkeys((accumulators.WRITE, "AV_MOV_B32_IMM_PSEUDO", "AV_MOV_B64_IMM_PSEUDO"), (written_constant,)),
}
_choices_for = cache(Choices)


def _fold_function(function: Function, log: Log, disabled: frozenset[str]) -> None:
    at, choices = Folder(function, log), _choices_for(function.machine, disabled)
    if survey_accumulators(at):  # their rules may add a reader of any register
        anywhere = for_readers = _WITH_ACCUMULATORS.without(disabled)
    else:
        anywhere, for_readers = _ANYWHERE.without(disabled), _FOR_READERS.without(disabled)
    readers: set[Instruction] = set()  # of the registers whose values are known
    for block in function.analysis(BlockOrder).blocks:
        for inst in block:
            if inst.info.is_opaque or inst.bundled or (inst.next is not None and inst.next.bundled):
                continue
            is_reader = inst in readers
            while rules := (for_readers if is_reader and fold_operands(at, inst, choices) else anywhere)[inst.info]:
                at.move_to(inst)
                if not at.apply(rules) or not inst.placed or inst.info.is_opaque:
                    break
                is_reader = True  # the rule may have given it any operands
            if inst.opcode in _FACTS and inst.placed and (name := _learn(at, inst)):
                readers.update(at.registers.uses(name))
    _erase_dead(at)
    keep_debug_values(at)


def _learn(at: Folder, inst: Instruction) -> str | None:
    """Record what `inst` puts in its register, and answer that register."""
    result = inst.operands[0]
    if type(result) is Reg and (name := result.name)[0] == "%" and not inst.info.is_opaque:
        for fact in _FACTS[inst.opcode]:
            if value := fact(at, inst):
                at.known[name] = value
                return name
    return None


def _erase_dead(at: Folder) -> None:
    erased = 0
    for name in at.released:
        if not at.registers.uses(name) and (definition := at.registers.definition(name)):
            erased += erase_if_dead(definition)
    if erased:
        at.log.count("dead-definition", erased)


FOLD = Folding((*NAMES, *_WITH_ACCUMULATORS.names), _fold_function)
