"""Lark's result, cached by a line's shape.

A shape is a line with its numbers cut out. Lark parses the first text of each shape, and shows which operand each
number became. Later lines of that shape only put their own numbers in. Far fewer operands differ than lines do, so
Lark gets a plain instruction in pieces, each with a shape of its own.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from sys import intern
from typing import Any, NamedTuple

from mirtool import ir
from mirtool.errors import MirError
from mirtool.ir.instruction import DEBUG_OPCODES
from mirtool.machine import Machine

from .parser import line_parser
from .statements import Label, Statement
from .wave32 import narrow_implicit_vcc

HOLE = "\0"  # the envelope refuses a file that has one

# A value is the end of a token. What stays behind tells its kind, so all lines of a shape parse alike.
# The pattern starts with one set of characters, which `re` can skip to, and at once rules out the digits in names.
_VALUE = re.compile(
    r"""( [-.0-9] (?<=[%\ !bkr].) (?:
        (?<=%[1-9]) [0-9]{0,17}                                             # "5" of %5
      | (?<=\ [0-9]) (?<!align\ .) [0-9]{0,19} (?=[,\r\n])                  # "5", an immediate
      | (?<=%0) (?![0-9])
      | (?<=\ -) [0-9]{1,20} (?=[,\r\n])
      | (?<=[%\ ]bb\.) [0-9]{1,18}+ (?![0-9]) (?:\.[\w.$-]*)?               # ".5.name" of a block
      | (?:(?<=%ir\.)|(?<=%ir-block\.)) [\w.$-]+                            # ".name" of an IR value or block
      | (?:(?<=!tbaa\ ![0-9])|(?<=debug-location\ ![0-9])) [0-9]*           # "5" of !5
    ))""",
    re.VERBOSE,
)

# An instruction up to its memory operands, if no comment, quote or brace can hide where its operands end.
_PLAIN = re.compile(
    r"""[ ]*+ (?: (?P<definitions>[^=;/"`]+) [ ]=[ ] )? (?P<flags>(?:[a-z-]++[ ])*+)
        (?!CustomRegMask) (?P<opcode>[A-Z]\w++) (?: [ ] (?P<arguments>[^;/"`{}]++) )?""",
    re.VERBOSE | re.ASCII,
)
_ANY_OPCODE = "X"  # makes a line of a piece
_GLOBAL = re.compile(r"(X (?:target-flags\([\w-]++\) )?@)([\w.$-]++)")  # a file has thousands, which parse alike

Filler = Callable[..., Any]
Slot = tuple[int, int, Filler]  # an item's position, a value's, and how to make the one from the other

DEFINITION, USE, DEBUG_USE = range(3)  # in the order of `Registers.indexes`


class Shape:
    """`pinned` lists the values that are no whole operand, like an offset: each choice has its own templates."""

    def __init__(self, value_count: int, pinned: list[int]) -> None:
        self.value_count = value_count
        self.pinned = pinned
        self.templates: list[Template] = []
        self.variants: dict[tuple[str, ...], list[Template]] = {}


class _Reading(NamedTuple):
    """What the first text of a shape showed."""

    statements: list[tuple[Statement, list[Slot]]]
    pinned: list[int]


def cut_values(body: str) -> tuple[list[str], list[str]]:
    """The shape of each line, and the values cut out of all of them."""
    parts = _VALUE.split(body + "\n")
    return HOLE.join(parts[::2]).split("\n")[:-1], parts[1::2]


class ShapeCache:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.shapes: dict[str, Shape] = {}
        self._pieces: dict[str, _Reading] = {}
        self._globals: dict[str, Statement] = {}  # by what stands before the name

    def templates(self, key: str, text: str, line: int, values: list[str], first: int) -> tuple[Shape, list[Template]]:
        """The slow path: a shape that is new, or has pinned values. The line's own values start at `first`."""
        shape = self.shapes.get(key) or Shape(key.count(HOLE), [])
        own = values[first : first + shape.value_count]
        if text.lstrip(" \t\r")[:1] in ("", ";"):
            self.shapes[key] = shape
            return shape, []
        templates = shape.variants.get(tuple(own[index] for index in shape.pinned))
        if templates is None:
            statements, shape.pinned = self._read_in_pieces(key, own) or self._read(key, own, line)
            templates = [Template(statement, slots, self._machine) for statement, slots in statements]
            shape.templates = shape.variants[tuple(own[index] for index in shape.pinned)] = templates
            self.shapes[key] = shape
        return shape, templates

    def _read(self, key: str, values: list[str], line: int) -> _Reading:
        between = key.split(HOLE)
        text = "".join(map(str.__add__, between, [*values, ""]))
        parsed = line_parser().parse(text, line)
        reading = _Reading([(statement, []) for statement in parsed.statements], [])
        places = {}
        for statement, slots in reading.statements:
            for position, item in enumerate(statement.items):
                self._check_register(item, text, line)
                for made in _variable_parts(item):
                    places[id(made)] = slots, position, item
        offset = 0
        for index, value in enumerate(values):
            offset += len(between[index]) + len(value)
            made = parsed.origins.get(offset)
            if made is not None and id(made) in places:
                slots, position, item = places[id(made)]
                slots.append((position, index, filler(item)))
            else:
                reading.pinned.append(index)
        return reading

    def _read_in_pieces(self, key: str, values: list[str]) -> _Reading | None:
        """None if the pieces may mean something else than the line. Errors are left to the whole line, too."""
        head, colons, memory = key.removesuffix("\r").partition(" :: ")
        plain = _PLAIN.fullmatch(head)
        if plain is None:
            return None
        definitions, flags, opcode, listed = plain.groups()
        arguments = listed.split(", ") if listed else []
        pieces = [f"{definitions} = {flags}{_ANY_OPCODE}" if definitions else flags + _ANY_OPCODE]
        pieces += [f"{_ANY_OPCODE} {argument}" for argument in arguments]
        if colons:
            pieces.append(f"{_ANY_OPCODE} :: {memory}")
        whole = Statement("instruction", opcode=opcode)
        items: list[object] = []
        slots: list[Slot] = []
        pinned: list[int] = []
        first = 0
        for number, piece in enumerate(pieces):
            end = first + piece.count(HOLE)
            reading = self._pieces.get(piece) or self._read_piece(
                piece, values[first:end], 0 < number <= len(arguments)
            )
            if reading is None:
                return None
            [(part, own_slots)] = reading.statements
            if part.operand_count and whole.attribute_names:
                return None
            start = len(items)
            items += part.items
            whole.flags += part.flags
            whole.operand_count += part.operand_count
            whole.attribute_names += part.attribute_names
            for position, register_class in part.classes:
                whole.classes.append((start + position, register_class))
            for position, type in part.types:
                whole.types.append((start + position, type))
            for position, index, fill in own_slots:
                slots.append((start + position, first + index, fill))
            for index in reading.pinned:
                pinned.append(first + index)
            first = end
        whole.items = tuple(items)
        return _Reading([(whole, slots)], pinned)

    def _read_piece(self, piece: str, values: list[str], is_argument: bool) -> _Reading | None:
        named = _GLOBAL.fullmatch(piece)
        if named and named[1] in self._globals:
            return _Reading([(_with_global(self._globals[named[1]], named[2]), [])], [])
        try:
            reading = self._read(piece, values, 0)
        except MirError:
            return None
        statement = reading.statements[0][0]
        if len(reading.statements) > 1 or statement.opcode != _ANY_OPCODE or piece.rstrip().endswith(","):
            return None
        if statement.comment or statement.operand_comments or statement.opens_bundle:
            return None
        # A directive takes the arguments after it for its own.
        if any(isinstance(item, ir.Cfi) for item in statement.items):
            return None
        if is_argument and not statement.operand_count + len(statement.attribute_names) == len(statement.items) == 1:
            return None
        if named:
            self._globals[named[1]] = statement
        elif not reading.pinned:
            self._pieces[piece] = reading
        return reading

    def _check_register(self, item: object, text: str, line: int) -> None:
        name = item.register if isinstance(item, ir.LiveIn) else item.name if isinstance(item, ir.Reg) else ""
        is_physical = name[:1] == "$" and name != ir.NO_REGISTER
        if is_physical and self._machine.has_tables and not self._machine.registers.has(name):
            # Nothing tells what it overlaps, so no pass may work on its function.
            raise MirError(f"{self._machine.arch} has no register '{name}'", line, text.find(name) + 1)


def _with_global(model: Statement, name: str) -> Statement:
    [operand] = model.items
    made = operand.changed(operand=ir.Global(name)) if isinstance(operand, ir.TargetFlagged) else ir.Global(name)
    statement = Statement(model.kind, (made,), model.opcode)
    statement.operand_count = 1
    return statement


def _variable_parts(item: object) -> list[object]:
    """What a value can become."""
    if not isinstance(item, ir.MemoryOperand):
        return [item]
    tags = [node for kind, node in item.metadata if kind == "tbaa"]
    return [item.source, *tags] if len(tags) == 1 else [item.source]


@cache
def shape_cache(machine: Machine) -> ShapeCache:
    return ShapeCache(machine)


class Template:
    """A parsed statement with holes, which the values of any line of its shape can fill."""

    def __init__(self, statement: Statement, slots: list[Slot], machine: Machine) -> None:
        self.statement = statement
        self.opcode, self.flags = intern(statement.opcode), statement.flags
        self.is_instruction = statement.kind == "instruction"
        operands = statement.items[: statement.operand_count]
        self.info = ir.describe(machine, statement.opcode, operands)
        items = list(statement.items)
        if machine.wave_size == 32:
            items = [narrow_implicit_vcc(item, self.info) for item in items]
        # An instruction's `items` are its operands. Few have more, and a memory operand may take two values.
        count = len(operands) if self.is_instruction else len(items)
        self.items, self.tail = items[:count], items[count:]
        own_slots = {position: (index, fill) for position, index, fill in slots if position < count}
        self.tail_slots: dict[int, tuple[Filler, list[int]]] = {}
        for position, index, fill in slots:
            if position >= count:
                self.tail_slots.setdefault(position - count, (fill, []))[1].append(index)
        self.names_blocks = False
        self.writes_part = False
        self.definition_count = 0  # of virtual registers
        # Each virtual register's slot, its role, whether it is killed or dead, and the class and type that are spelt.
        self.mentions: list[tuple[int, int, Filler | None, int, bool, str | None, ir.Type | None]] = []
        use = DEBUG_USE if statement.opcode in DEBUG_OPCODES else USE
        classes, types = dict(statement.classes), dict(statement.types)
        for position, operand in enumerate(operands):
            if type(operand) is not ir.Reg:
                self.names_blocks |= type(ir.without_target_flags(operand)) is ir.BlockRef
            elif operand.name[0] == "%":
                role, is_flagged = DEFINITION if operand.is_def else use, operand.kill or operand.dead
                index, make = own_slots.pop(position, (0, None))  # a name such as %x is a part of the shape
                self.mentions.append(
                    (position, index, make, role, is_flagged, classes.get(position), types.get(position))
                )
                self.definition_count += operand.is_def
                self.writes_part |= operand.is_def and operand.sub is not None
        self.slots = [(position, *slot) for position, slot in own_slots.items()]
        self.has_extras = bool(
            statement.comment
            or statement.operand_comments
            or statement.opens_bundle
            or self.names_blocks
            or self.writes_part
        )

    def fill_tail(self, inst: ir.Instruction, values: list[str], first: int) -> None:
        """Give an instruction its attributes and memory operands."""
        tail = self.tail.copy()
        for position, (fill, indexes) in self.tail_slots.items():
            value = values[first + indexes[0]]
            tail[position] = fill(value) if len(indexes) == 1 else fill(value, values[first + indexes[1]])
        if names := self.statement.attribute_names:
            inst.attributes = tuple(zip(names, tail, strict=False))
            del tail[: len(names)]
        inst.memory = tuple(tail)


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


@cache
def _typed_integer_filler(bits: int) -> Filler:
    return _interned(lambda value: ir.TypedInt(bits, int(value)))


def _label(value: str) -> Label:
    _, number, *name = value.split(".", 2)
    return Label(int(number), "".join(name))


def _access(like: ir.MemoryOperand, *values: str) -> ir.MemoryOperand:
    """The values are the name of its pointer, the number of its `!tbaa` tag, or both."""
    source, metadata = like.source, like.metadata
    for value in values:
        if value[0] == ".":
            source = ir.IrValue("%ir" + value)
        else:
            tag = _FILLERS[ir.MetadataRef](value)
            metadata = tuple([(kind, tag if kind == "tbaa" else node) for kind, node in metadata])
    return like.changed(source=source, metadata=metadata)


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
        return _typed_integer_filler(item.bits)
    if isinstance(item, ir.MemoryOperand):
        return cache(partial(_access, item))
    return _FILLERS[type(item)]
