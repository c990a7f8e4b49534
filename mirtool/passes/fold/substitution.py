"""Puts offered operands into an instruction, where the GPU can encode the result."""

from collections.abc import Sequence

from mirtool.ir import Imm, Instruction, Operand, Reg, StackRef
from mirtool.targets.amdgpu.encoding import encoding_of
from mirtool.targets.amdgpu.legality import class_for_slot, operands_problem, sharing_problem

from .registry import Draft, OfferEntry, Plans, Use
from .state import Folder
from .values import Value

FREE = 0  # the cost of an offer that takes neither the literal nor the constant bus
Part = tuple[str, str | None]  # a register and a sub-register index
Classes = dict[str, str]  # the narrower classes that registers need in their new places


def fold_operands(folder: Folder, inst: Instruction, offers: Sequence[OfferEntry], plans: Plans) -> None:
    """Replace every register that can be, and rewrite the instruction once."""
    waiting = _known_uses(folder, inst)
    draft = original = Draft(inst.info, inst.operands)
    for entry in offers:
        if not waiting:
            break
        for register, kind in list(waiting.items()):
            if kind is not entry.kind:
                continue
            folded = _substitute(folder, inst, draft, register, entry)
            if folded is None and plans[draft.info].forms:
                folded = _substitute_in_other_form(folder, inst, draft, register, entry, plans)
            if folded is not None:
                draft = folded
                folder.released[register[0]] = None
                folder.log.count(entry.name)
                del waiting[register]
    if draft is not original:
        inst.rewrite(draft.info.name, draft.operands)


def _known_uses(folder: Folder, inst: Instruction) -> dict[Part, type[Value]]:
    """The registers that there is a fact about, with its kind; none if the instruction is to be left alone."""
    info = inst.info
    if info.is_opaque or info.is_call or info.is_return or info.is_meta:
        return {}
    known = folder.known
    found: dict[Part, type[Value]] = {}
    for operand in inst.operands:
        if type(operand) is Reg and not operand.is_def:
            if operand.implicit:
                if operand.name[0] == "%":  # as in indexed access, where a source stands for its neighbours too
                    return {}
            elif operand.name in known:
                found[operand.name, operand.sub] = type(known[operand.name])
    return found


def _substitute(folder: Folder, inst: Instruction, draft: Draft, register: Part, entry: OfferEntry) -> Draft | None:
    """Replace all reads of `register` or none: half of them saves nothing, and V_DIV_SCALE needs equal sources."""
    name, sub = register
    operands = list(draft.operands)
    classes: Classes = {}
    replacement: Operand | None = None
    for position, operand in enumerate(draft.operands):
        if type(operand) is not Reg or operand.name != name or operand.sub != sub:
            continue
        if operand.undef or operand.is_def or operand.tied_def is not None:
            return None
        replacement = entry.action(folder, Use(inst, draft, position, operand))
        if replacement is None:
            return None
        if type(replacement) is Reg and not _narrow(folder, draft, position, replacement, classes):
            return None
        operands[position] = replacement
    if replacement is None or (entry.cost != FREE and not _has_room(folder, Draft(draft.info, operands))):
        return None
    for narrowed, register_class in classes.items():
        folder.registers.set_class(narrowed, register_class)
    return Draft(draft.info, operands)


def _substitute_in_other_form(
    folder: Folder, inst: Instruction, draft: Draft, register: Part, entry: OfferEntry, plans: Plans
) -> Draft | None:
    for name, _, action in plans[draft.info].forms:
        other = action(folder, draft)
        if other is not None and _is_legal(folder, other):
            folded = _substitute(folder, inst, other, register, entry)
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
    if any(type(operand) is StackRef for operand in draft.operands):  # it may yet become a literal or an SGPR
        return False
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
