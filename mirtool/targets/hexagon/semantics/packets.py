"""The members of a packet all read before any writes, except through `.new` operands.

We run them one after another, and refuse a packet for which that could give another result.
"""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Reg
from mirtool.semantics.state import State, UnsupportedError

from .operands import is_predicate

_NEW_PREDICATE = re.compile(r"[tf]new|(?<!combi)newi?[tf]$")
_NEW_STORED_VALUE = re.compile(r"storer[bhi]new")


def new_operands(inst: Instruction) -> list[int]:
    """The positions that read what the packet itself writes."""
    positions = []
    if _NEW_PREDICATE.search(inst.opcode):
        positions.append(inst.info.def_count)
    if _NEW_STORED_VALUE.search(inst.opcode):
        positions.append(len(inst.info.operands) - 1)
    if "_jumpnv_" in inst.opcode:
        positions.append(1 if "cmplt" in inst.opcode else 0)
    return positions


def require_sequential(state: State, member: Instruction) -> None:
    """Raises unless the order of the packet that holds `member` makes no difference."""
    earlier: list[Instruction] = []
    for inst in _members(member):
        if problem := _conflict(state, inst, earlier):
            raise UnsupportedError(f"in its packet, {inst.opcode} {problem}")
        earlier.append(inst)


def _members(inst: Instruction) -> list[Instruction]:
    while inst.bundled and inst.prev is not None:
        inst = inst.prev
    members = [inst]
    while (following := members[-1].next) is not None and following.bundled:
        members.append(following)
    return [member for member in members if member.opcode != "BUNDLE" and not member.is_debug]


def _conflict(state: State, inst: Instruction, earlier: list[Instruction]) -> str | None:
    written = [reg.name for other in earlier for reg in other.defs]

    def is_written(reg: Reg) -> bool:
        return any(reg.name == name or state.machine.registers.overlap(reg.name, name) for name in written)

    new = new_operands(inst)
    for position, operand in enumerate(inst.explicit_operands):
        if isinstance(operand, Reg) and not operand.is_def and is_written(operand) != (position in new):
            return f"reads the {'new' if position in new else 'old'} value of {operand.name}"
    for name in inst.info.implicit_uses:
        if is_written(Reg(name)):
            return f"reads the old value of {name}"
    if any(is_predicate(state, reg) and is_written(reg) for reg in inst.defs):
        return "writes a predicate for the second time"
    if inst.info.may_load and any(other.info.may_store for other in earlier):
        return "loads after a store"
    if not inst.info.is_terminator and any(other.info.is_terminator or other.info.is_call for other in earlier):
        return "follows a jump"
    return None
