"""Builds a function's blocks and instructions from its document."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mirtool.errors import MirError
from mirtool.ir import NO_BANK, Block, BlockRef, Function, Instruction, IrFunction, Operand, TargetFlagged
from mirtool.ir.block import HeadingLine
from mirtool.machine import Machine, generic_machine

from .call_sites import anchor_call_sites
from .envelope import Document
from .shapes import DEFINITION, Template, cut_values, shape_cache
from .statements import Statement


def read_function(document: Document, machine: Machine | None = None, ir: IrFunction | None = None) -> Function:
    """Without a machine, only target-independent opcodes are understood; that is enough for printing."""
    header, body, line = document.sections()
    function = Function(document.name, header, machine or generic_machine(), ir or IrFunction())
    function.body_as_read = body
    if body:
        _BodyReader(function).read(body.removesuffix("\n"), line)
    anchor_call_sites(function)
    return function


class _BodyReader:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._block: Block | None = None
        self._trivia: list[str] = []  # comment and blank lines that wait for what follows them
        self._bundle: Instruction | None = None  # the first instruction of the open bundle
        self._successors: dict[Block, list[tuple[BlockRef, int | None]]] = {}
        self._block_uses: list[tuple[Sequence[Operand], int, str | None]] = []  # with the line and its text

    def read(self, body: str, first_line: int) -> None:
        """The loop runs once for every line of a file, so the common instruction takes no detour.

        It links and indexes instructions itself, from what their template knows. Going through `Block.insert` makes
        reading, `fold,lower-cf` and printing 7% slower on libclc for gfx90a.
        """
        cache = shape_cache(self._function.machine)
        registers = self._function.registers
        shapes, classes, types, trivia = cache.shapes, registers.classes, registers.types, self._trivia
        indexes, flagged = registers.indexes()
        keys, values = cut_values(body)
        first = definitions = 0
        block = None
        for line, (text, key) in enumerate(zip(body.split("\n"), keys, strict=True), first_line):
            shape = shapes.get(key)
            if shape is None or shape.pinned:
                shape, templates = cache.templates(key, text, line, values, first)
            else:
                templates = shape.templates
            if not templates:
                trivia.append(text)
            own_text = text if len(templates) == 1 else None
            for template in templates:
                items = template.items.copy()
                for position, index, fill in template.slots:
                    items[position] = fill(values[first + index])
                if not template.is_instruction or block is None:
                    self._read_structure(template.statement, items, own_text, line)
                    block = self._block
                    continue
                inst = Instruction(template.opcode, (), template.info)
                inst.flags = template.flags
                inst.text, inst.line = own_text, line
                inst.block, inst.placed = block, True
                for position, index, make, role, is_flagged, register_class, type in template.mentions:
                    if make is not None:
                        items[position] = make(values[first + index])
                    name, mentions = items[position].name, indexes[role]
                    if name in mentions:
                        mentions[name][inst] = None
                    else:
                        mentions[name] = {inst: None}
                    if is_flagged:
                        flagged.add(name)
                    if register_class and classes.setdefault(name, register_class) != register_class:
                        raise inst.error(f"{name} has the class '{classes[name]}' elsewhere, not '{register_class}'")
                    if type is not None and types.setdefault(name, type) is not type:
                        raise inst.error(f"{name} has the type {types[name]} elsewhere, not {type}")
                inst.operands = tuple(items)
                definitions += template.definition_count
                if template.tail:
                    template.fill_tail(inst, values, first)
                if template.has_extras or trivia or self._bundle:
                    self._read_extras(inst, template)
                last = inst.prev = block.last
                if last is None:
                    block.first = inst
                else:
                    last.next = inst
                block.last = inst
            first += shape.value_count
        registers.may_break_ssa |= definitions > len(indexes[DEFINITION])
        self._finish(body)

    def _read_extras(self, inst: Instruction, template: Template) -> None:
        statement = template.statement
        if template.writes_part:
            self._function.registers.may_break_ssa = True
        if template.names_blocks:
            self._block_uses.append((inst.operands, inst.line, inst.text))
        if statement.comment or statement.operand_comments:
            inst.comment, inst.operand_comments = statement.comment, statement.operand_comments
        if self._trivia and inst.block.first is None:
            inst.block.heading += [HeadingLine("", text) for text in self._take_trivia()]
        elif self._trivia:
            inst.above = self._take_trivia()
        if self._bundle is not None:
            if statement.opens_bundle:
                raise inst.error("bundles cannot be nested")
            inst.bundled = True
        elif statement.opens_bundle:
            self._bundle = inst

    def _take_trivia(self) -> tuple[str, ...]:
        taken = tuple(self._trivia)
        self._trivia.clear()
        return taken

    def _read_structure(self, statement: Statement, items: list[Any], text: str | None, line: int) -> None:
        if statement.kind == "label":
            self._start_block(items, line)
        block = self._block
        if block is None:
            raise MirError("expected a block's label, such as `bb.0:`, before this line", line)
        if statement.kind == "bundle-end":
            if self._bundle is None:
                raise MirError("this '}' closes no bundle", line)
            closing = text or f"{self._function.code_indent}}} {statement.comment}".rstrip() + self._function.line_end
            self._bundle.bundle_end, self._bundle = (*self._take_trivia(), closing), None
            return
        if block.first is not None:
            raise MirError(f"'{statement.kind}:' must come before the block's instructions", line)
        if self._trivia:
            block.heading += [HeadingLine("", trivia) for trivia in self._take_trivia()]
        block.heading.append(HeadingLine(statement.kind, text, statement.comment, len(items)))
        if statement.kind == "liveins":
            block.liveins += tuple(items)
        elif statement.kind == "successors":
            self._successors.setdefault(block, []).extend(zip(items, statement.probabilities, strict=True))
            self._block_uses.append((items, line, text))

    def _start_block(self, items: list[Any], line: int) -> None:
        (number, name), *attributes = items
        if self._function.has_block(number):
            raise MirError(f"bb.{number} is defined twice", line)
        self._end_block()
        self._block = self._function.add_block(Block(self._function, number, name, tuple(attributes)))
        self._block.line = line

    def _end_block(self) -> None:
        if self._bundle is not None:
            raise self._bundle.error("this bundle has no closing '}'")
        if self._block is None:
            self._function.preamble = self._take_trivia()
        else:
            self._block.below = self._take_trivia()

    def _finish(self, body: str) -> None:
        self._end_block()
        function = self._function
        first_line = body.lstrip(" \r\n")
        function.indent = body[: len(body) - len(first_line)].rpartition("\n")[2]
        sample = next((block.first.text for block in function.blocks if block.first), None)
        function.code_indent = sample[: len(sample) - len(sample.lstrip())] if sample else function.indent + "  "
        self._connect_blocks()
        self._complete_classes()

    def _connect_blocks(self) -> None:
        function = self._function
        for operands, line, text in self._block_uses:
            for operand in operands:
                ref = operand.operand if type(operand) is TargetFlagged else operand
                if type(ref) is BlockRef and not function.has_block(ref.number):
                    raise MirError(f"there is no block bb.{ref.number}", line, max((text or "").find(str(ref)), 0) + 1)
        for block in function.blocks:
            if block in self._successors:
                block.successors = [function.block(ref.number) for ref, _ in self._successors[block]]
                block.probabilities = [share for _, share in self._successors[block]]
            else:
                block.successors = block.implied_successors()
                block.probabilities = [None] * len(block.successors)
            for successor in dict.fromkeys(block.successors):
                successor.predecessors.append(block)

    def _complete_classes(self) -> None:
        """A register whose class no line spells has it from the header, or is generic."""
        registers = self._function.registers
        for name in registers.unclassified():
            declared = registers.declarations.classes.get(name)
            if declared is None and name not in registers.types:
                problem = "has no class" if registers.defs(name) else "is never defined"
                raise registers.error(name, f"virtual register {name} {problem}")
            registers.classes[name] = declared or NO_BANK
