"""Lark's result, cached by a line's shape.

A shape is a line with its numbers cut out. Lark parses the first line of each shape, and shows which operand
each number became. Later lines of that shape only put their own numbers in.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from mirtool import ir
from mirtool.errors import MirError
from mirtool.machine import Machine

from .parser import line_parser
from .statements import Label, Statement

HOLE = "\0"  # the envelope refuses a file that has one

# A value is the end of a token. What stays behind tells its kind, so all lines of a shape parse alike.
_VALUE = re.compile(
    r"""( [%\ .] (?:
        (?<=%) (?:[1-9][0-9]{0,17}+|0) (?![0-9])                       # "%5"
      | (?=[-0-9]) (?<=\ ) -?[0-9]{1,20}+ (?=,|\r?\n)                  # " 5", an immediate
      | (?<=\.) (?: (?<=[%\ ]bb\.) [0-9]{1,18}+ (?![0-9]) (?:\.[\w.$-]*)?   # ".5.name" of a block
                  | (?:(?<=%ir\.)|(?<=%ir-block\.)) [\w.$-]+ )         # ".name" of an IR value or block
      | ! (?<=debug-location\ !) [0-9]+                                # " !5"
    ))""",
    re.VERBOSE,
)

Filler = Callable[[str], Any]


class _Interned(dict[str, Any]):
    """Makes each operand once; a hit costs no Python call."""

    def __init__(self, make: Filler) -> None:
        self._make = make

    def __missing__(self, value: str) -> Any:
        made = self[value] = self._make(value)
        return made


def _interned(make: Filler) -> Filler:
    return _Interned(make).__getitem__


@cache
def _register_filler(fields_after_name: tuple[Any, ...]) -> Filler:
    return _interned(lambda name: tuple.__new__(ir.Reg, (name, *fields_after_name)))


def _label(value: str) -> Label:
    _, number, *name = value.split(".", 2)
    return Label(int(number), "".join(name))


_FILLERS: dict[type, Filler] = {
    ir.Imm: _interned(lambda value: ir.Imm(int(value))),
    ir.BlockRef: _interned(lambda value: ir.BlockRef(_label(value).number)),
    ir.MetadataRef: _interned(lambda value: ir.MetadataRef(value.lstrip())),
    Label: _label,
    str: "%ir-block".__add__,
}


def _filler(item: object) -> Filler:
    if isinstance(item, ir.Reg):
        return _register_filler(item[1:])
    if isinstance(item, ir.TypedInt):
        return lambda value: ir.TypedInt(item.bits, int(value))
    if isinstance(item, ir.MemoryOperand):
        return _interned(lambda value: replace(item, source=ir.IrValue(f"%ir{value}")))
    return _FILLERS[type(item)]


class Template:
    """One statement, and how to put another line's values into it."""

    def __init__(self, statement: Statement, machine: Machine) -> None:
        self.statement = statement
        self.kind = statement.kind
        self.items = list(statement.items)
        self.slots: list[tuple[int, int, Filler]] = []  # item, value, how to make the one from the other
        self.info = ir.describe(machine, statement.opcode, statement.items[: statement.operand_count])
        self.names_blocks = any(isinstance(ir.without_target_flags(item), ir.BlockRef) for item in statement.items)
        self.has_extras = bool(
            len(statement.items) > statement.operand_count
            or statement.types
            or statement.comment
            or statement.operand_comments
            or statement.opens_bundle
            or self.names_blocks
        )


class Shape:
    """`pinned` lists the values that are no whole operand, like an alignment: each choice has its own templates."""

    def __init__(self, value_count: int) -> None:
        self.value_count = value_count
        self.pinned: list[int] = []
        self.templates: list[Template] = []
        self.variants: dict[tuple[str, ...], list[Template]] = {}


def cut_values(body: str) -> tuple[list[str], list[str]]:
    """The shape of each line, and the values cut out of all of them."""
    parts = _VALUE.split(body + "\n")
    return HOLE.join(parts[::2]).split("\n")[:-1], parts[1::2]


class ShapeCache:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.shapes: dict[str, Shape] = {}

    def templates(self, key: str, text: str, line: int, values: list[str], first: int) -> tuple[Shape, list[Template]]:
        """The slow path: a shape that is new, or has pinned values. The line's own values start at `first`."""
        shape = self.shapes.get(key) or Shape(key.count(HOLE))
        own = values[first : first + shape.value_count]
        if text.lstrip()[:1] in ("", ";"):
            self.shapes[key] = shape
            return shape, []
        templates = shape.variants.get(tuple(own[index] for index in shape.pinned))
        if templates is None:
            templates, shape.pinned = self._learn(key, text, line, own)
            shape.templates = shape.variants[tuple(own[index] for index in shape.pinned)] = templates
            self.shapes[key] = shape
        return shape, templates

    def _learn(self, key: str, text: str, line: int, values: list[str]) -> tuple[list[Template], list[int]]:
        parsed = line_parser().parse(text, line)
        templates = [Template(statement, self._machine) for statement in parsed.statements]
        places = {}
        for template in templates:
            for position, item in enumerate(template.items):
                self._check_register(item, text, line)
                made = item.source if isinstance(item, ir.MemoryOperand) else item
                places[id(made)] = template, position
        pinned, offset = [], 0
        for index, (before, value) in enumerate(zip(key.split(HOLE), values, strict=False)):
            offset += len(before) + len(value)
            made = parsed.origins.get(offset)
            if made is not None and id(made) in places:
                template, position = places[id(made)]
                template.slots.append((position, index, _filler(template.items[position])))
            else:
                pinned.append(index)
        return templates, pinned

    def _check_register(self, item: object, text: str, line: int) -> None:
        name = item.register if isinstance(item, ir.LiveIn) else item.name if isinstance(item, ir.Reg) else ""
        is_physical = name[:1] == "$" and name != ir.NO_REGISTER
        if is_physical and self._machine.has_tables and not self._machine.registers.has(name):
            raise MirError(f"{self._machine.arch} has no register '{name}'", line, text.find(name) + 1)


@cache
def shape_cache(machine: Machine) -> ShapeCache:
    return ShapeCache(machine)
