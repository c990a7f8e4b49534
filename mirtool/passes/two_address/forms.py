"""Chooses the form of each tied instruction that is likely to need no copy once registers are allocated."""

from __future__ import annotations

from mirtool.analysis.instructions import TIED, instruction_rules
from mirtool.ir import Function, Instruction, Reg
from mirtool.transform.base import Log

from .flow import Flow


def choose_forms(function: Function, log: Log, disabled: frozenset[str]) -> None:
    rules = instruction_rules(function.machine)
    if not rules.has_untied_forms:
        return
    candidates = [inst for inst in function.instructions() if _has_choice(inst)]
    if not candidates:
        return
    flow = Flow(function)
    needing_copies = []
    for inst in candidates:
        goal = flow.destination(inst)
        if "commute" not in disabled and _commute(inst, goal, flow):
            log.count("commute")
        if inst.info.is_convertible_to_three_address and _needs_copy(inst, goal, flow):
            needing_copies.append(inst)
    if "three-address" not in disabled:
        for inst in needing_copies:
            if rules.untie(inst):
                log.count("three-address")


def _has_choice(inst: Instruction) -> bool:
    info = inst.info
    if not (info.is_commutable or info.is_convertible_to_three_address) or info.is_opaque or inst.in_bundle:
        return False
    ties = inst.open_ties()
    if len(ties) != 1 or ties[0][1] != 0:
        return False
    source = inst.reg(ties[0][0])
    return inst.reg(0).is_virtual and source.is_virtual and not source.undef and source.tied_def is None


def _commute(inst: Instruction, goal: str | None, flow: Flow) -> bool:
    choices = [choice for choice in flow.commutes(inst) if _is_virtual(inst.operands[choice.position])]
    if not choices:
        return False
    best = min(choices, key=lambda choice: _cost(inst, inst.reg(choice.position), goal, flow))
    if _cost(inst, inst.reg(best.position), goal, flow) >= _cost(inst, inst.reg(TIED), goal, flow):
        return False
    inst.rewrite(best.opcode, best.operands)
    return True


def _is_virtual(operand: object) -> bool:
    return type(operand) is Reg and operand.is_virtual


def _cost(inst: Instruction, source: Reg, goal: str | None, flow: Flow) -> tuple[int, ...]:
    """Of having `source` in the tied place; lower is better."""
    if source.undef or source.name == inst.reg(0).name:
        return (0,)
    if not flow.ends_at(source, inst):
        return (2,)
    origin = flow.origin(source)
    # All else being equal, overwriting the younger value leaves the older one free to be anywhere.
    return 1, not flow.is_same_place(origin, goal), _must_move(origin, goal, flow), flow.age(source, inst)


def _needs_copy(inst: Instruction, goal: str | None, flow: Flow) -> bool:
    """Whether the source lives on, or comes in one physical register while the result leaves in another."""
    ties = inst.open_ties()
    if not ties:
        return False
    source = inst.reg(ties[0][0])
    if not flow.ends_at(source, inst):
        return True
    origin = flow.origin(source)
    return _must_move(origin, goal, flow) and all(place and place[0] == "$" for place in (origin, goal))


def _must_move(origin: str | None, goal: str | None, flow: Flow) -> bool:
    return origin is not None and goal is not None and not flow.is_same_place(origin, goal)
