"""Does in one look what `substitution` would do, for the commonest reader: one of constants that are inline or fit
nowhere. It must give the very same result.
"""

from functools import lru_cache

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.machine import Opcode

from .immediates import SELECTS_HIGH_HALF, constant_slot, spell
from .lanes import crosses_lanes
from .plans import Plans
from .state import Folder
from .substitution import takes_offers
from .values import REMEMBERED_CONSTANTS, Assembly, Constant

INLINE_CONSTANT = "inline-constant"
Outcome = tuple[Imm | None, int | None]  # the immediate, or None if it fits nowhere; the position of its modifiers


def put_inline_constants(folder: Folder, inst: Instruction, plans: Plans) -> bool | None:
    """Answers whether a constant register is left; None, with no change, if the case is not that simple."""
    known, operands = folder.known, inst.operands
    met: list[str] = []
    folded: list[str] = []
    replaced: list[Operand] = []
    for position, operand in enumerate(operands):
        if type(operand) is not Reg:
            continue
        name = operand.name
        if name not in known:
            if operand.implicit and name[0] == "%":
                return None
            continue
        value = known[name]
        if type(value) is not Constant:
            if type(value) is Assembly and not (operand.sub or operand.implicit):
                continue
            return None
        outcome = _outcome(plans, inst.info, position, value, operand.sub)
        if outcome is None or name in met or operand.implicit:
            return None
        met.append(name)
        immediate, modifiers = outcome
        if immediate is not None:
            if operand.undef or operand.is_def or operand.tied_def is not None:
                return None
            if modifiers is not None and (
                type(bits := operands[modifiers]) is not Imm or bits.value & SELECTS_HIGH_HALF
            ):
                return None
            replaced = replaced or list(operands)
            replaced[position] = immediate
            folded.append(name)
    if folded:
        for name in folded:
            folder.released[name] = None
        folder.log.count(INLINE_CONSTANT, len(folded))
        inst.rewrite(None, replaced)
    return len(met) > len(folded)


@lru_cache(REMEMBERED_CONSTANTS)
def _outcome(plans: Plans, info: Opcode, position: int, whole: Constant, sub: str | None) -> Outcome | None:
    """None if it depends on more than the opcode and the modifiers."""
    if not takes_offers(info) or crosses_lanes(info):
        return None
    offers = plans.offers_of_constant(info, position, whole, sub)
    if not offers:
        return None, None
    slot, constant = constant_slot(plans.machine, info, position), whole.read(plans.machine.registers, sub)
    if offers[0].name != INLINE_CONSTANT or slot is None or constant is None:
        return None
    immediate = spell(plans.machine, info, position, constant).inline
    return None if immediate is None else (immediate, slot.modifiers)
