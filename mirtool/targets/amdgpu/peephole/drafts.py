"""Instructions that a GPU can encode and that are not placed yet, with their sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from mirtool.ir import Function, Imm, Instruction, Operand, Reg, use_of
from mirtool.machine import Machine, Opcode

from ..instructions import vcc_name
from ..legality import class_for_slot, encoding_of, is_exact_literal, is_inline, literals, operands_problem, signed

Source = Operand | str | int
"""A register may be given by its name, and an immediate by its value, signed or not."""

LITERAL_BYTES = 4
_ZERO = Imm(0)


class Draft(NamedTuple):
    info: Opcode
    operands: tuple[Operand, ...]  # the implicit ones too
    size: int  # in bytes, with the literal


def size_of(machine: Machine, code: Instruction | Draft) -> int:
    """In bytes, with the literal."""
    return _size(machine, code.info, code.operands)


def _size(machine: Machine, info: Opcode, operands: Sequence[Operand]) -> int:
    if info.is_opaque:
        return info.size
    if encoding_of(machine, info).fixed_literal is not None:
        return 2 * LITERAL_BYTES  # the tables count it for some opcodes only
    return info.size + LITERAL_BYTES * bool(literals(machine, info, operands))


def make_draft(function: Function, opcode: str, given: Sequence[Source], named: Mapping[str, Source]) -> Draft | None:
    """See `Site.draft`."""
    machine = function.machine
    info = machine.opcode(opcode)
    if info is None or not machine.supports(opcode):
        return None
    values: list[Source] = [*given, *[_ZERO] * (len(info.operands) - len(given))]
    for name, value in named.items():
        if name in info.index:
            values[info.index[name]] = value
        elif value not in (0, _ZERO):
            return None
    operands: list[Operand] = []
    for position, (value, slot) in enumerate(zip(values, encoding_of(machine, info).slots, strict=True)):
        if isinstance(value, (str, Reg)):
            register = use_of(value) if isinstance(value, str) else value
            if not _is_in_class(function, register, slot.register_class):
                return None
            is_def = position < info.def_count
            undef = register.undef and register.is_def == is_def
            early = info.operands[position].early_clobber
            operands.append(_mention(register.name, register.sub, is_def, undef, early))
        elif isinstance(value, (int, Imm)):
            number = value if isinstance(value, int) else value.value
            if slot.type is not None:
                if slot.type.bits >= 32 and not (slot.type.is_packed and slot.type.bits == 32):
                    number = signed(number, slot.type.bits)
                if not (is_inline(machine, number, slot.type) or is_exact_literal(number, slot.type)):
                    return None
            operands.append(Imm(number))
        elif slot.takes_literal or slot.register_class is None:
            operands.append(value)
        else:
            return None
    operands += _implicit_operands(machine, info)
    if not _ties_hold(function, info, operands) or operands_problem(function, info, operands):
        return None
    return Draft(info, tuple(operands), _size(machine, info, operands))


@cache
def _mention(name: str, sub: str | None, is_def: bool, undef: bool, early_clobber: bool) -> Reg:
    return Reg(name, sub, is_def, undef=undef, early_clobber=early_clobber)


def _is_in_class(function: Function, register: Reg, wanted: str | None) -> bool:
    machine = function.machine
    if wanted is None:
        return False
    if register.is_virtual:
        current = function.registers.classes[register.name]
        is_class = machine.registers.register_class(current) is not None
        return is_class and class_for_slot(machine, current, register.sub, wanted) == current
    return _is_member(machine, register.name, wanted)


@cache
def _is_member(machine: Machine, register: str, class_name: str) -> bool:
    found = machine.registers.register_class(class_name)
    return found is not None and machine.registers.has(register) and found.contains(register)


@cache
def _implicit_operands(machine: Machine, info: Opcode) -> tuple[Reg, ...]:
    vcc = vcc_name(machine.wave_size) if "VALU" in info.traits else "$vcc"
    sides = (True, info.implicit_defs), (False, info.implicit_uses)
    return tuple(Reg(vcc if name == "$vcc" else name, None, is_def, True) for is_def, names in sides for name in names)


@cache
def _constrained(info: Opcode) -> list[int]:
    return [position for position, spec in enumerate(info.operands) if spec.tied_to is not None or spec.early_clobber]


def _ties_hold(function: Function, info: Opcode, operands: Sequence[Operand]) -> bool:
    """A tied source is its result's register, and no source shares one with a result that is written early."""
    for position in _constrained(info):
        spec, operand = info.operands[position], operands[position]
        if spec.tied_to is not None:
            result = operands[spec.tied_to]
            if not (isinstance(operand, Reg) and isinstance(result, Reg) and operand[:2] == result[:2]):
                return False
        if spec.early_clobber and isinstance(operand, Reg):
            read = [other.name for other in operands if isinstance(other, Reg) and not other.is_def]
            overlap = function.machine.registers.overlap
            if any(
                name == operand.name or (name[0] == operand.name[0] == "$" and overlap(name, operand.name))
                for name in read
            ):
                return False
    return True
