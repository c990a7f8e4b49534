"""Puts offered operands into an instruction, where the GPU can encode the result."""

from collections.abc import Mapping, Sequence

from mirtool.ir import Imm, Instruction, Reg, StackRef
from mirtool.targets.amdgpu.encoding import encoding_of
from mirtool.targets.amdgpu.legality import class_for_slot, operands_problem, sharing_problem

from .frames import has_room_beside_frame_index
from .registry import Draft, OfferEntry, Plans, Use
from .state import Folder
from .values import Assembly, Value

FREE = 0  # the cost of an offer that takes neither the literal nor the constant bus
MOST_ROUNDS = 8  # copies in unreachable code can form a cycle
Part = tuple[str, str | None]  # a register and a sub-register index
Classes = dict[str, str]  # the narrower classes that registers need in their new places


def fold_operands(folder: Folder, inst: Instruction, offers: Sequence[OfferEntry], plans: Plans) -> None:
    """Replace every register that can be, and then those that came in their place."""
    for _ in range(MOST_ROUNDS):
        if not _fold_once(folder, inst, offers, plans):
            break


def _fold_once(folder: Folder, inst: Instruction, offers: Sequence[OfferEntry], plans: Plans) -> bool:
    """Answers whether it brought in a register about which there is a fact."""
    info = inst.info
    if info.is_opaque or info.is_call or info.is_return or info.is_meta:
        return False
    known = folder.known
    draft = original = Draft(info, inst.operands)
    waiting = _known_uses(known, draft)
    if not waiting:
        return False
    for entry in offers:
        for part in tuple(waiting):
            if type(known[part[0]]) is not entry.kind or (entry.parts_only and part[1] is None):
                continue
            folded = _substitute(folder, inst, draft, waiting[part], entry)
            if folded is None and plans[draft.info].forms:
                folded = _substitute_in_other_form(folder, inst, draft, part, entry, plans)
                if folded is not None:
                    moved = _known_uses(known, folded)
                    waiting = {other: moved.get(other, []) for other in waiting}
            if folded is not None:
                draft = folded
                folder.released[part[0]] = None
                folder.log.count(entry.name)
                del waiting[part]
        if not waiting:
            break
    if draft is original:
        return False
    inst.rewrite(draft.info.name, draft.operands)
    return not _known_uses(known, draft).keys() <= waiting.keys()


def _known_uses(known: Mapping[str, Value], draft: Draft) -> dict[Part, list[int]]:
    """Where each register is read that there is a fact about; nowhere if the instruction is to be left alone."""
    found: dict[Part, list[int]] = {}
    for position, operand in enumerate(draft.operands):
        if type(operand) is Reg:
            name = operand.name
            if operand.implicit:
                # As in indexed access, where a source stands for its neighbours too.
                if name[0] == "%" and not operand.is_def:
                    return {}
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
    for name, _, action in plans[draft.info].forms:
        other = action(folder, draft)
        if other is not None:
            positions = _known_uses(folder.known, other).get(part, [])
            folded = _substitute(folder, inst, other, positions, entry, is_new_form=True)
            if folded is not None:
                folder.log.count(name)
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
    if any(type(operand) is StackRef for operand in draft.operands):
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
