"""Puts the chosen registers into a step's instructions."""

from __future__ import annotations

from collections.abc import Collection

from mirtool.ir import Instruction, Operand, Reg
from mirtool.transform.base import is_labelled

from .choice import Chooser
from .steps import Step


def rewrite_step(step: Step, chooser: Chooser, unread: Collection[str]) -> None:
    """`unread` names the results that nothing will read, not even a store."""
    for inst in step.members:
        operands = list(inst.operands)
        wholes: dict[Operand, None] = {}
        for position, operand in enumerate(inst.operands):
            if type(operand) is not Reg or not operand.is_virtual:
                continue
            tied = None if operand.is_def else inst.tied_def(position)
            named = operand if tied is None else inst.reg(tied)
            whole = _register(step, chooser, inst, (tied is None and _tied_twin(inst, operand)) or named)
            is_alone = len(step.members) == 1
            source = step.inputs.get(operand.name)
            is_last_use = source is not None and not source.outlives_step and not source.writes
            dead = is_alone and operand.is_def and operand.name in unread
            operands[position] = operand._replace(
                name=physical_part(inst, whole, named.sub),
                sub=None,
                kill=is_alone and is_last_use and operand.reads and tied is None and not operand.is_def,
                dead=dead,
                undef=operand.undef and not operand.is_def,
                renamable=named.is_virtual,
            )
            if operand.is_def and operand.sub and operand.undef:
                wholes[Reg(whole, is_def=True, implicit=True, dead=dead)] = None
        if tuple(operands) != inst.operands:
            inst.rewrite(operands=[*operands, *wholes])


def _tied_twin(inst: Instruction, use: Reg) -> Reg | None:
    """`undef` reads of one register see one value. If one of them is tied, this is the result that they all read."""
    if use.undef and not use.is_def:
        for position, other in enumerate(inst.operands):
            is_twin = type(other) is Reg and other.name == use.name and other.undef and not other.is_def
            if is_twin and (tied := inst.tied_def(position)) is not None:
                return inst.reg(tied)
        if inst.info.is_opaque:
            return next((result for result in inst.defs if result.name == use.name), None)
    return None


def physical_part(inst: Instruction, register: str, sub: str | None) -> str:
    part = register if sub is None else inst.block.function.machine.registers.sub_register(register, sub)
    if part is None:
        raise inst.error(f"the class of a register here includes {register}, which has no part {sub}")
    return part


def _register(step: Step, chooser: Chooser, inst: Instruction, operand: Reg) -> str:
    if not operand.is_virtual:
        return operand.name
    demand = (step.outputs if operand.is_def else step.inputs).get(operand.name)
    if demand is None and len(step.members) > 1:
        demand = step.outputs.get(operand.name)
    if demand is not None:
        return demand.register
    # An undefined input may be any register that the step does not clobber early.
    early = step.fixed_early
    for result in step.outputs.values():
        early |= chooser.footprints.of(result.register) if result.early else 0
    for register, footprint in chooser.order(operand.name).items():
        if not footprint & early:
            return register
    raise inst.error(f"ran out of registers: {inst.opcode} leaves none for {operand.name}")


def is_identity_copy(inst: Instruction) -> bool:
    if inst.opcode != "COPY" or inst.in_bundle or inst.info.is_opaque:
        return False
    return inst.reg(0).name == inst.reg(1).name


def drop_identity_copy(copy: Instruction) -> None:
    """A copy that also tells of liveness, or carries a label, becomes a KILL, which emits no code."""
    if len(copy.operands) > 2 or copy.reg(1).undef or is_labelled(copy):
        copy.rewrite("KILL")
    else:
        copy.erase()
