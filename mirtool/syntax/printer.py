"""Writes a function. A line that no pass touched comes back as it was read, unless `afresh` is asked for."""

from __future__ import annotations

from functools import cache

from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.block import HeadingLine
from mirtool.ir.header import body_key

from .call_sites import write_call_sites


def print_function(function: Function, afresh: bool = False) -> str:
    """The function's document, without its `---` and `...` lines."""
    body = function.body_as_read
    if function.version or afresh:
        _respell_lost_classes(function)
        function.registers.write_declarations()
        write_call_sites(function)
        lines = _BodyPrinter(function, afresh).lines()
        ends_line = body.endswith("\n") if body else bool(lines)
        body = "\n".join(lines) + "\n" if ends_line else "\n".join(lines).removesuffix("\r")
    function.frame.write()
    header = function.header.text
    key = body_key(function.header.indent).search("\n" + header)
    return header[: key.end()] + body + header[key.end() :] if key else header


def format_instruction(inst: Instruction) -> str:
    """An instruction in LLVM's spelling, without indentation, braces or its end-of-line comment."""
    leading = 0
    for operand in inst.operands:
        if type(operand) is not Reg or not operand.is_def or operand.implicit:
            break
        leading += 1
    words = _spell_operands(inst, leading)
    for position, comment in inst.operand_comments:
        if words:
            words[min(position, len(words) - 1)] += f" {comment}"
    text = f"{', '.join(words[:leading])} = " if leading else ""
    text += " ".join((*inst.flags, inst.opcode)) if inst.flags else inst.opcode
    arguments = words[leading:]
    if inst.attributes:
        arguments += [f"{name} {value}" for name, value in inst.attributes]
    if arguments:
        text += f" {', '.join(arguments)}"
    return f"{text} :: {', '.join(map(str, inst.memory))}" if inst.memory else text


def _spell_operands(inst: Instruction, leading: int) -> list[str]:
    registers = inst.block.function.registers
    (defs, _, _), _ = registers.indexes()
    types = registers.types
    typed: set[int | None] = set()
    words = []
    for position, operand in enumerate(inst.operands):
        if type(operand) is not Reg:
            words.append(str(operand))
            continue
        name, annotation = operand.name, ""
        if name[0] != "%":
            words.append(_spell_physical(operand, position < leading))
            continue
        undefined = not operand.is_def and not defs.get(name)
        if position < leading or undefined or (operand.is_def and name not in registers.declarations.classes):
            annotation = f":{registers.classes[name]}"
        if name in types and operand.tied_def is None:
            # LLVM writes a type once for each group of operands that must share it.
            specs = () if inst.info.is_variadic else inst.info.operands
            group = specs[position].type_index if position < len(specs) else None
            if group is None or group not in typed or operand.is_def or undefined:
                annotation += f"({types[name]})"
            typed.add(group)
        words.append(operand.spell(annotation, position < leading))
    return words


@cache
def _spell_physical(register: Reg, leading: bool) -> str:
    return register.spell("", leading)


def _respell_lost_classes(function: Function) -> None:
    """The only line that spelt a register's class or type may be gone: then another must take that over."""
    registers = function.registers
    (defs, uses, debug_uses), _ = registers.indexes()
    for name in registers.lost_mention:
        mentions = defs.get(name) or uses.get(name) or debug_uses.get(name)
        if mentions and (text := (inst := next(iter(mentions))).text) is not None:
            has_class = f"{name}:" in text or name in registers.declarations.classes
            has_type = name not in registers.types or f"({registers.types[name]})" in text
            if not (has_class and has_type):
                inst.text = None


class _BodyPrinter:
    def __init__(self, function: Function, afresh: bool) -> None:
        self._function = function
        self._afresh = afresh
        self._code_indent = function.indent + "  " if afresh else function.code_indent
        self._lines = list(function.preamble)

    def lines(self) -> list[str]:
        for block in self._function.blocks:
            self._heading(block)
            self._instructions(block)
            self._lines += block.below
        return self._lines

    def _add(self, text: str, comment: str = "") -> None:
        self._lines.append((f"{text} {comment}" if comment else text) + self._function.line_end)

    def _heading(self, block: Block) -> None:
        """A list keeps its division into lines until it changes: LLVM rescales probabilities after each line."""
        written: dict[str, int] = {}
        as_read = {line.kind for line in block.heading}
        for kind, text, comment, count in self._with_missing_lines(block):
            start = written.get(kind, 0)
            is_whole = kind in block.stale or kind not in as_read
            if text is not None and (not kind or not (self._afresh or kind in block.stale)):
                self._lines.append(text)
            elif not (is_whole and kind in written):
                self._add(self._spell_heading(block, kind, slice(start, None if is_whole else start + count)), comment)
            elif comment:
                self._add(self._code_indent + comment)
            written[kind] = start + count

    def _with_missing_lines(self, block: Block) -> list[HeadingLine]:
        heading = block.heading or [HeadingLine("label", None)]
        kinds = [line.kind for line in heading]
        missing = []
        if "successors" not in kinds and self._function.version and not _successors_are_implied(block):
            missing.append((1, HeadingLine("successors", None)))
        if "liveins" not in kinds and block.liveins:
            last = max(position for position, kind in enumerate(kinds) if kind)
            missing.append((last + 1, HeadingLine("liveins", None)))
        if missing:
            heading = list(heading)
            if len(heading) == 1 and block.first is not None:
                heading.append(HeadingLine("", self._function.indent + self._function.line_end))
            for position, line in reversed(missing):
                heading.insert(position, line)
        return heading

    def _spell_heading(self, block: Block, kind: str, part: slice) -> str:
        if kind == "label":
            attributes = f" ({', '.join(block.attributes)})" if block.attributes else ""
            return f"{self._function.indent}bb.{block.number}{'.' * bool(block.name)}{block.name}{attributes}:"
        if kind == "liveins":
            items = [name if lanes is None else f"{name}:0x{lanes:016X}" for name, lanes in block.liveins]
        else:
            edges = zip(block.successors, block.probabilities, strict=True)
            items = [f"{to.ref}" if share is None else f"{to.ref}(0x{share:08x})" for to, share in edges]
        return f"{self._code_indent}{kind}: {', '.join(items[part])}".rstrip()

    def _instructions(self, block: Block) -> None:
        lines, afresh = self._lines, self._afresh
        bundle: Instruction | None = None
        inst = block.first
        while inst is not None:
            following = inst.next
            continues = following is not None and following.bundled
            opens = not inst.bundled and (continues or bool(inst.bundle_end))
            if inst.above:
                lines += inst.above
            if inst.text is None or afresh:
                text = f"{self._code_indent}{'  ' * inst.bundled}{format_instruction(inst)}{' {' * opens}"
                self._add(text, inst.comment)
            else:
                lines.append(inst.text)
            if opens:
                bundle = inst
            if bundle is not None and not continues:
                lines += bundle.bundle_end or [f"{self._code_indent}}}{self._function.line_end}"]
                bundle = None
            inst = following


def _successors_are_implied(block: Block) -> bool:
    evenly = len(block.successors) <= 1 or all(share is None for share in block.probabilities)
    return evenly and block.successors == block.implied_successors() and (bool(block.heading) or not block.successors)
