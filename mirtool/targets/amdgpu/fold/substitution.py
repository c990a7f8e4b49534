"""Puts offered operands into an instruction, where the GPU can encode the result."""

from collections.abc import Mapping, Sequence

from mirtool.ir import Imm, Instruction, Operand, Reg, StackRef
from mirtool.machine import Opcode
from mirtool.targets.amdgpu.legality import class_for_slot, encoding_of, operands_problem, sharing_problem

from .frames import has_room_beside_frame_index
from .plans import Plans
from .registry import Draft, OfferEntry, Use
from .state import Folder
from .values import Assembly, Constant, Value

FREE = 0  # the cost of an offer that takes neither the literal nor the constant bus
MOST_ROUNDS = 8  # copies in unreachable code can form a cycle
Part = tuple[str, str | None]  # a register and a sub-register index
Places = dict[Part, list[int]]  # the positions at which each is read
Attempts = list[tuple[OfferEntry, Part]]
Classes = dict[str, str]  # the narrower classes that registers need in their new places


def takes_offers(info: Opcode) -> bool:
    return not (info.is_opaque or info.is_call or info.is_return or info.is_meta or info.name == "PHI")


def fold_operands(folder: Folder, inst: Instruction, plans: Plans) -> bool:
    """Replace every register that can be, and then those that came in their place.

    Answers whether the instruction may still read a constant, a copy or an address.
    """
    if not takes_offers(inst.info):
        return True
    waiting = _known_uses(folder.known, inst.operands)
    rounds = 0
    while waiting and (attempts := _attempts(folder, inst, waiting, plans)):
        if not _fold_once(folder, inst, waiting, attempts, plans):
            break
        left, waiting = waiting, _known_uses(folder.known, inst.operands)
        rounds += 1
        if waiting and (waiting.keys() <= left.keys() or inst.info.is_opaque or rounds == MOST_ROUNDS):
            break
    return True if waiting else waiting is None


def _fold_once(folder: Folder, inst: Instruction, waiting: Places, attempts: Attempts, plans: Plans) -> bool:
    """Takes what it replaces out of `waiting`. Answers whether it may have brought in another register."""
    draft = original = Draft(inst.info, inst.operands)
    brings_register = False
    for entry, part in attempts:
        if part not in waiting:
            continue
        folded = _substitute(folder, inst, draft, waiting[part], entry)
        if folded is None:
            folded = _substitute_in_other_form(folder, inst, draft, part, entry, plans)
            if folded is None:
                continue
            moved = _known_uses(folder.known, folded.operands) or {}
            waiting.update({other: moved.get(other, []) for other in waiting})
        draft = folded
        brings_register = brings_register or entry.fits is None
        folder.released[part[0]] = None
        folder.log.count(entry.name)
        del waiting[part]
    if draft is not original:
        inst.rewrite(draft.info.name, draft.operands)
    return brings_register


def _attempts(folder: Folder, inst: Instruction, waiting: Places, plans: Plans) -> Attempts:
    """Each register with each offer that may replace it, the cheapest offers first."""
    attempts = []
    for part, positions in waiting.items():
        value = folder.known[part[0]]
        if type(value) is Constant:
            offers = plans.offers_of_constant(inst.info, positions[0], value, part[1])
        else:
            offers = (plans.offers_of_part if part[1] else plans.offers_of_whole)[type(value)]
        for entry in offers:
            attempts.append((entry, part))
    if len(waiting) > 1 and len(attempts) > 1:
        attempts.sort(key=lambda attempt: plans.offers.index(attempt[0]))
    return attempts


def _known_uses(known: Mapping[str, Value], operands: Sequence[Operand]) -> Places | None:
    """Where each register is read that there is a fact about; None if the instruction is to be left alone."""
    found: Places = {}
    for position, operand in enumerate(operands):
        if type(operand) is Reg:
            name = operand.name
            if operand.implicit:
                # As in indexed access, where a source stands for its neighbours too.
                if name[0] == "%" and not operand.is_def:
                    return None
            elif name in known and (operand.sub or type(known[name]) is not Assembly):
                found.setdefault((name, operand.sub), []).append(position)
    return found


def _substitute(
    folder: Folder, inst: Instruction, draft: Draft, positions: list[int], entry: OfferEntry, is_new_form: bool = False
) -> Draft | None:
    """Replace all reads of a register or none: half of them saves nothing, and V_DIV_SCALE needs equal sources."""
    operands = list(draft.operands)
    classes: Classes = {}
    for position in positions:
        operand = operands[position]
        if type(operand) is not Reg or operand.undef or operand.is_def or operand.tied_def is not None:
            return None
        replacement = entry.action(folder, Use(inst, draft, position, operand))
        if replacement is None:
            return None
        if type(replacement) is Reg and not _narrow(folder, draft, position, replacement, classes):
            return None
        operands[position] = replacement
    folded = Draft(draft.info, operands)
    if not positions or (entry.cost != FREE and not _has_room(folder, folded)):
        return None
    if is_new_form and not _is_legal(folder, draft):  # asked last, as it is slow
        return None
    for name in classes:
        folder.registers.set_class(name, classes[name])
    return folded


def _substitute_in_other_form(
    folder: Folder, inst: Instruction, draft: Draft, part: Part, entry: OfferEntry, plans: Plans
) -> Draft | None:
    for form in plans.forms[draft.info]:
        other = form.action(folder.machine, draft)
        if other is not None:
            positions = (_known_uses(folder.known, other.operands) or {}).get(part, [])
            folded = _substitute(folder, inst, other, positions, entry, is_new_form=True)
            if folded is not None:
                folder.log.count(form.name)
                return folded
    return None


def _narrow(folder: Folder, draft: Draft, position: int, register: Reg, classes: Classes) -> bool:
    """Note the class that `register` needs at `position`; False if there is none."""
    specs = draft.info.operands
    wanted = specs[position].register_class if position < len(specs) else None
    current = classes.get(register.name) or folder.registers.classes[register.name]
    needed = class_for_slot(folder.machine, current, register.sub, wanted)
    if needed is not None and needed != current:
        classes[register.name] = needed
    return needed is not None


def _has_room(folder: Folder, draft: Draft) -> bool:
    if StackRef in map(type, draft.operands):
        return has_room_beside_frame_index(folder, draft)
    return sharing_problem(folder.function, draft.info, draft.operands) is None


def _is_legal(folder: Folder, draft: Draft) -> bool:
    """Whether every source fits its slot as it is."""
    encoding = encoding_of(folder.machine, draft.info)
    for position in encoding.sources:
        operand, wanted = draft.operands[position], encoding.slots[position].register_class
        if type(operand) is Reg and operand.is_virtual:
            current = folder.registers.classes[operand.name]
            if class_for_slot(folder.machine, current, operand.sub, wanted) != current:
                return False
        elif type(operand) is not Imm:
            return False
    return operands_problem(folder.function, draft.info, draft.operands) is None
