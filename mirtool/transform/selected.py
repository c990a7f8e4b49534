"""What passes need to rewrite a CPU's selected code from known bits, with no rule written for the target.

The moves of constants are found by experiment: each opcode that the tables call cheap is run on a few immediates.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from mirtool.analysis.bits.transfer import RENAMING, clears_above
from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import Function, Imm, Instruction, Operand, Reg
from mirtool.machine import Machine, Opcode
from mirtool.semantics.folding import evaluate
from mirtool.semantics.registry import semantics_of
from mirtool.semantics.value import signed

from .rewrite import Edit, Site

_PROBES = (-1, 1 << 11, 1 << 31, 1 << 40)
_REAL_IMMEDIATES = range(-(1 << 31), 1 << 31)
_PSEUDO_IMMEDIATES = range(-(1 << 16), 1 << 16)  # a pseudo may expand to several instructions for a larger one


def jump_for(branch: Instruction) -> str | None:
    is_plain = branch.info.is_branch and not branch.info.is_indirect_branch and not branch.defs
    return instruction_rules(branch.block.function.machine).jump if is_plain else None


# Constants


class _Move(NamedTuple):
    info: Opcode
    sources: tuple[Reg | None, ...]  # zero registers, and None for the immediate

    def operands(self, immediate: int) -> list[Operand]:
        return [source or Imm(immediate) for source in self.sources]

    def result(self, at: Site, immediate: int) -> int | None:
        """What it would put into the site's result."""
        trial = Instruction(self.info.name, (at.inst.reg(0), *self.operands(immediate)), self.info)
        trial.block = at.inst.block
        return (evaluate(trial, lambda name: None if name[0] == "%" else 0) or {}).get(at.inst.reg(0).name)


def _as_move(machine: Machine, info: Opcode) -> _Move | None:
    """If the opcode is cheap, and needs nothing but one immediate. None of these touches the flags."""
    if not (info.is_rematerializable and (info.is_cheap_as_move or info.is_move_immediate)) or info.def_count != 1:
        return None
    if info.implicit_defs or info.implicit_uses or info.may_load or info.has_side_effects:
        return None
    table = machine.registers
    zeros = [
        name for zero in semantics_of(machine).zero_registers for name in (zero, *table.sub_registers(zero).values())
    ]
    sources: list[Reg | None] = []
    for spec in info.operands[1:]:
        wanted = table.register_class(spec.register_class) if spec.register_class else None
        zero = next(filter(wanted.contains, zeros), None) if wanted else None
        if spec.tied_to is not None or (wanted and not zero):
            return None
        sources.append(Reg(zero) if zero else None)
    return _Move(info, tuple(sources)) if sources.count(None) == 1 and info.operands[0].register_class else None


@cache
def _candidates(machine: Machine) -> list[_Move]:
    opcodes = filter(None, map(machine.opcode, machine.opcode_names()))
    return [move for info in opcodes if (move := _as_move(machine, info))]


_MOVES: dict[tuple[Machine, str], list[tuple[_Move, int]]] = {}


def _moves_into(at: Site, register_class: str) -> list[tuple[_Move, int]]:
    """Each with the bit at which it puts its immediate. Those with the least range, the shortest ones, come first."""
    if (at.machine, register_class) not in _MOVES:
        found = []
        for move in _candidates(at.machine):
            if at.machine.registers.common_subclass(register_class, move.info.operands[0].register_class or ""):
                unit = move.result(at, 1)
                if unit and unit.bit_count() == 1 and move.result(at, 6) == 6 * unit:
                    found.append((move, unit.bit_length() - 1))
        found.sort(key=lambda pair: sum(pair[0].result(at, probe) == probe % (1 << 64) for probe in _PROBES))
        _MOVES[at.machine, register_class] = found
    return _MOVES[at.machine, register_class]


def materialize(at: Site, value: int) -> Edit | None:
    """Makes the instruction a single move of its constant result, unless it is as cheap already."""
    inst, registers = at.inst, at.registers
    if inst.opcode in RENAMING or (not any(use.is_virtual for use in inst.uses) and not _reads_flags(inst)):
        return None
    result = inst.reg(0)
    kind = registers.register_class(result.name)
    if kind is None or not result.is_virtual or (inst.info.def_count != 1 and not inst.is_phi):
        return None
    for move, low in _moves_into(at, kind.name):
        immediate = signed(value, kind.bits) >> low
        if immediate not in (_PSEUDO_IMMEDIATES if move.info.is_pseudo else _REAL_IMMEDIATES):
            continue
        if move.result(at, immediate) == value and _narrow(
            at.function, result.name, move.info.operands[0].register_class
        ):
            return at.become(move.info.name, *move.operands(immediate))
    return None


def _reads_flags(inst: Instruction) -> bool:
    flags = instruction_rules(inst.block.function.machine).flags_register
    return any(use.name == flags for use in inst.uses)


# Registers


def may_replace(at: Site, result: str, held: Reg, is_constant: bool) -> bool:
    """Whether `held`, which has the bits of `result`, can serve its readers. If so, it has a class that suits them."""
    made = at.registers.definition(held.name)
    if held.sub or made is None:
        return False
    is_source = any(use.name == held.name for use in at.inst.uses)
    if not is_source and (is_constant or not set(made.flags) <= set(at.inst.flags)):
        return False  # a constant is cheaper made again than kept, and a flag is a promise that may not hold here
    if _is_widened(at.function, result) and not clears_above(made):
        return False
    kind = at.registers.register_class(result)
    return kind is not None and _narrow(at.function, held.name, kind.name)


def _is_widened(function: Function, name: str) -> bool:
    """Whether a SUBREG_TO_REG counts on the register's writer to have cleared the bits above it."""
    pending, seen = [name], {name}
    for current in pending:
        for reader in function.registers.uses(current):
            if reader.opcode == "SUBREG_TO_REG":
                return True
            if reader.opcode == "COPY" or reader.is_phi:
                copy = reader.reg(0)
                if copy.is_virtual and copy.name not in seen:
                    seen.add(copy.name)
                    pending.append(copy.name)
    return False


def _narrow(function: Function, name: str, wanted: str | None) -> bool:
    """Puts the register into the class, unless that takes away many of the allocator's choices."""
    table, own = function.machine.registers, function.registers.register_class(name)
    common = table.register_class(table.common_subclass(own.name, wanted) or "") if own and wanted else None
    if own is None or common is None or 4 * len(common.members) < 3 * len(own.members):
        return False
    return common is own or function.registers.constrain(name, common.name)
