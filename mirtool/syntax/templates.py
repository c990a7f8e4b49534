"""A parsed statement with holes, which the values of any line of its shape can fill."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from sys import intern
from typing import Any

from mirtool import ir
from mirtool.ir.instruction import DEBUG_OPCODES
from mirtool.machine import Machine

from .statements import Label, Statement
from .wave32 import narrow_implicit_vcc

Filler = Callable[[str], Any]
Slot = tuple[int, int, Filler]  # an item's position, a value's, and how to make the one from the other

DEFINITION, USE, DEBUG_USE = range(3)  # in the order of `Registers.indexes`


class Template:
    def __init__(self, statement: Statement, slots: list[Slot], machine: Machine) -> None:
        self.statement = statement
        self.slots = slots
        self.items = list(statement.items)
        self.is_instruction = statement.kind == "instruction"
        operands = statement.items[: statement.operand_count]
        self.info = ir.describe(machine, statement.opcode, operands)
        if machine.wave_size == 32:
            self.items = [narrow_implicit_vcc(item, self.info) for item in self.items]
        self.names_blocks = False
        self.writes_part = False
        self.definition_count = 0  # of virtual registers
        # Each virtual register's position, its role, whether it is killed or dead, and the class that is spelt.
        self.mentions: list[tuple[int, int, bool, str | None]] = []
        use = DEBUG_USE if statement.opcode in DEBUG_OPCODES else USE
        classes = dict(statement.classes)
        for position, operand in enumerate(operands):
            if type(operand) is not ir.Reg:
                self.names_blocks |= type(ir.without_target_flags(operand)) is ir.BlockRef
            elif operand.name[0] == "%":
                role = DEFINITION if operand.is_def else use
                self.mentions.append((position, role, operand.kill or operand.dead, classes.get(position)))
                self.definition_count += operand.is_def
                self.writes_part |= operand.is_def and operand.sub is not None
        self.has_extras = bool(
            len(statement.items) > statement.operand_count
            or statement.types
            or statement.comment
            or statement.operand_comments
            or statement.opens_bundle
            or self.names_blocks
            or self.writes_part
        )


class _Interned(dict[str, Any]):
    """Makes each operand once; a hit costs no Python call."""

    def __init__(self, make: Filler) -> None:
        self._make = make

    def __missing__(self, value: str) -> Any:
        made = self[value] = self._make(value)
        return made


def _interned(make: Filler) -> Filler:
    return _Interned(make).__getitem__


class _Registers(dict[str, ir.Reg]):
    """The mentions with one set of flags, by number. Most in a long function are new, so a miss is cheap too."""

    __slots__ = ("_fields",)

    def __init__(self, fields_after_name: tuple[Any, ...]) -> None:
        self._fields = fields_after_name

    def __missing__(self, number: str) -> ir.Reg:
        made = self[number] = tuple.__new__(ir.Reg, (intern("%" + number), *self._fields))
        return made


@cache
def _register_filler(fields_after_name: tuple[Any, ...]) -> Filler:
    return _Registers(fields_after_name).__getitem__


def _label(value: str) -> Label:
    _, number, *name = value.split(".", 2)
    return Label(int(number), "".join(name))


_FILLERS: dict[type, Filler] = {
    ir.Imm: _interned(lambda value: ir.Imm(int(value))),
    ir.BlockRef: _interned(lambda value: ir.BlockRef(_label(value).number)),
    ir.MetadataRef: _interned(lambda value: ir.MetadataRef("!" + value)),
    Label: _label,
    str: "%ir-block".__add__,
}


def filler(item: object) -> Filler:
    """How to make an item like this one from another value."""
    if isinstance(item, ir.Reg):
        return _register_filler(item[1:])
    if isinstance(item, ir.TypedInt):
        return lambda value: ir.TypedInt(item.bits, int(value))
    if isinstance(item, ir.MemoryOperand):
        return _interned(lambda value: replace(item, source=ir.IrValue(f"%ir{value}")))
    return _FILLERS[type(item)]
