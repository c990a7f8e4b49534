"""Writes a function. A line that no pass touched comes back as it was read, unless `afresh` is asked for."""

from __future__ import annotations

from functools import cache

from mirtool.ir import Block, Function, Instruction, Reg, Type
from mirtool.ir.block import HeadingLine
from mirtool.ir.header import body_key
from mirtool.ir.operands import spelling_around
from mirtool.machine import Opcode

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
    words, leading = _spell_operands(inst)
    if inst.operand_comments and words:
        for position, comment in inst.operand_comments:
            words[min(position, len(words) - 1)] += f" {comment}"
    text = " ".join((*inst.flags, inst.opcode)) if inst.flags else inst.opcode
    if leading:
        text = f"{words[0] if leading == 1 else ', '.join(words[:leading])} = {text}"
        del words[:leading]
    if inst.attributes:
        words += [f"{name} {value}" for name, value in inst.attributes]
    if words:
        text = f"{text} {', '.join(words)}"
    return f"{text} :: {', '.join(map(str, inst.memory))}" if inst.memory else text


def _spell_operands(inst: Instruction) -> tuple[list[str], int]:
    """The operands, and how many of them are definitions that stand before the `=`."""
    registers = inst.block.function.registers
    types = registers.types
    typed: list[int] = []
    words = []
    leading = 0
    for position, operand in enumerate(inst.operands):
        if type(operand) is not Reg:
            words.append(str(operand))
            continue
        name, is_def = operand.name, operand.is_def
        leads = is_def and position == leading and not operand.implicit
        if leads:
            leading += 1
        if name[0] != "%":
            words.append(_spell_physical(operand, leads))
            continue
        annotation = ""
        undefined = not is_def and not registers.defs(name)
        if leads or undefined or (is_def and name not in registers.declarations.classes):
            annotation = ":" + registers.classes[name]
        if name in types and operand.tied_def is None:
            # LLVM writes a type once for each group of operands that must share it.
            groups = _type_groups(inst.info)
            if position not in groups:
                annotation += _spell_type(types[name])
            elif is_def or undefined or groups[position] not in typed:
                annotation += _spell_type(types[name])
                typed.append(groups[position])
        before, sub, tie = spelling_around(operand[1:], leads)
        words.append(f"{before}{name}{sub}{annotation}{tie}")
    return words, leading


@cache
def _spell_physical(register: Reg, leading: bool) -> str:
    return register.spell("", leading)


@cache
def _spell_type(type: Type) -> str:
    return f"({type})"


@cache
def _type_groups(info: Opcode) -> dict[int, int]:
    specs = () if info.is_variadic else info.operands
    return {position: spec.type_index for position, spec in enumerate(specs) if spec.type_index is not None}


def _respell_lost_classes(function: Function) -> None:
    """The only line that spelt a register's class or type may be gone: then another must take that over."""
    registers = function.registers
    (defs, uses, debug_uses), _ = registers.indexes()
    for name in registers.lost_mention:
        mentions = defs.get(name) or uses.get(name) or debug_uses.get(name)
        if mentions and (text := (inst := next(iter(mentions))).text) is not None:
            has_class = f"{name}:" in text or name in registers.declarations.classes
            has_type = name not in registers.types or _spell_type(registers.types[name]) in text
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
        if not (self._afresh or block.stale) and self._is_complete(block):
            texts = [line.text for line in block.heading if line.text is not None]
            if len(texts) == len(block.heading):
                self._lines += texts
                return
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

    @staticmethod
    def _is_complete(block: Block) -> bool:
        """Whether the heading as it was read lists the successors, and the live-ins if there are any."""
        kinds = [line.kind for line in block.heading]
        return "successors" in kinds and (not block.liveins or "liveins" in kinds)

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
        lines, afresh, indent, end = self._lines, self._afresh, self._code_indent, self._function.line_end
        bundle: Instruction | None = None
        inst = block.first
        while inst is not None:
            following = inst.next
            continues = following is not None and following.bundled
            if not (continues or inst.bundled or inst.bundle_end or inst.above or inst.comment):
                text = inst.text
                lines.append(f"{indent}{format_instruction(inst)}{end}" if text is None or afresh else text)
                inst = following
                continue
            opens = not inst.bundled and (continues or bool(inst.bundle_end))
            if inst.above:
                lines += inst.above
            if inst.text is None or afresh:
                text = f"{indent}{'  ' * inst.bundled}{format_instruction(inst)}{' {' * opens}"
                self._add(text, inst.comment)
            else:
                lines.append(inst.text)
            if opens:
                bundle = inst
            if bundle is not None and not continues:
                lines += bundle.bundle_end or [f"{indent}}}{end}"]
                bundle = None
            inst = following


def _successors_are_implied(block: Block) -> bool:
    evenly = len(block.successors) <= 1 or all(share is None for share in block.probabilities)
    return evenly and block.successors == block.implied_successors() and (bool(block.heading) or not block.successors)
