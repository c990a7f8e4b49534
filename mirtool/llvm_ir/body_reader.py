"""Reads function bodies, line by line.

Lark takes far longer over a line than all the rest, so it sees each *shape* of line once: the line with its names and
plain numbers cut out. The shape's template is then filled from each line's own. Where a cut falls on what a template
cannot fill, such as a string or a constant expression, less is cut out, and in the end nothing.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

from lark import UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from mirtool.errors import MirError

from .bodies import VOID, Block, Body, Call, Instruction, Local, MetadataOperand
from .module import EmbeddedModule
from .nodes import Constant, IntegerType, Reference, Signature, Type
from .spelling import unquoted
from .statements import HOLE, Slot, Template, parse_statement

_NAME = r'(?:[\w.$-]++|"[^"]*+")'
_LOCAL = r'(?<=%)(?!"?(?:struct|union|class)\.)' + _NAME  # clang's types stay in the shape
_NODE = r"(?<=!)\d++"
_NUMBER = r"(?<= )(?<!align )-?\d{1,100}+(?![^,)])"
_CUTS = (re.compile(rf"({_LOCAL}|{_NUMBER}|{_NODE}|(?<=@){_NAME})"), re.compile(rf"({_LOCAL}|{_NODE})"))
# These say nothing that code depends on, and would give almost every call a shape of its own.
_HINTS = re.compile(r" (?:noundef|nonnull|range\(i\d++ -?\d++, -?\d++\)|dereferenceable\(\d++\))(?= )")
_LABEL = re.compile(rf"({_NAME}):\s*+")
_CODE = re.compile(r'(?:[^";]++|"[^"]*+"?)*+')
_STRING = re.compile(r'"[^"]*+"')
_CLAUSE = re.compile(r"(?:to|unwind|cleanup|catch|filter|uselistorder)\b")  # none of these lines has code to translate
_TERMINATORS = frozenset({"ret", "br", "switch", "indirectbr", "unreachable"})
_EXCEPTIONAL = frozenset(
    {"invoke", "callbr", "resume", "landingpad", "catchswitch", "catchpad", "catchret", "cleanuppad", "cleanupret"}
)
_ENDS_BLOCK = _TERMINATORS | {opcode for opcode in _EXCEPTIONAL if not opcode.endswith("pad")}

_reference = lru_cache(maxsize=4096)(Reference)
_constant = lru_cache(maxsize=4096)(Constant)


class BodyReader:
    """Keeps the shapes of one module, as a template holds that module's types and attribute groups."""

    def __init__(self, module: EmbeddedModule) -> None:
        self.module = module
        self.globals = frozenset(module.names("@"))
        self._shapes: dict[str, Template | None] = {}

    def read(self, name: str) -> Body | None:
        definition = self.module.definition(name)
        if definition is None:
            return None
        heading, text = definition
        line, signature = self.module.line_of("@", name), self.module.signature(name)
        if signature is None or not text.startswith("{"):
            raise MirError(f"cannot read the heading of '{name}', up to the `{{` of its body", line)
        return _FunctionReader(self, name, signature, line).read(text[1:], line + heading.count("\n"))

    def template(self, text: str) -> tuple[Template, list[str]]:
        """With what fills its holes."""
        plain = _HINTS.sub("", text) if "call " in text and '"' not in text else text
        for cut in _CUTS:
            parts = cut.split(plain)
            shape, holes = HOLE.join(parts[::2]), parts[1::2]
            if shape not in self._shapes:
                self._shapes[shape] = self._parse_shape(shape, len(holes))
            if template := self._shapes[shape]:
                return template, [unquoted(hole) for hole in holes] if '"' in text else holes
        return parse_statement(text, self.module), []

    def _parse_shape(self, shape: str, holes: int) -> Template | None:
        indices = count()
        with suppress(UnexpectedInput, MirError):
            template = parse_statement(re.sub(HOLE, lambda _: f"{HOLE}{next(indices)}", shape), self.module)
            if template.holes == holes:
                return template
        return None


def statements(text: str, first_line: int) -> Iterator[tuple[int, int, str]]:
    """The line, the indentation and the code of each statement. One with an open bracket takes in the next lines."""
    lines = enumerate(text.split("\n"), first_line)
    for line, whole in lines:
        code = _code(whole)
        if "[" in code or code.endswith((",", "(")):
            parts, depth = [code], _depth(code)
            while (depth > 0 or parts[-1].endswith(",")) and (following := next(lines, None)):
                parts.append(_code(following[1]))
                depth += _depth(parts[-1])
            code = "\n".join(parts)
        if code:
            yield line, len(whole) - len(whole.lstrip()), code


def _code(line: str) -> str:
    found = _CODE.match(line) if ";" in line else None
    return (found[0] if found else line).strip()


def _depth(code: str) -> int:
    if '"' in code:
        code = _STRING.sub("", code)
    return code.count("[") + code.count("(") - code.count("]") - code.count(")")


class _FunctionReader:
    def __init__(self, reader: BodyReader, name: str, signature: Signature, line: int) -> None:
        self._reader = reader
        self._line = line
        self._values: dict[str, Local] = {}
        self._awaited: dict[str, int] = {}  # values that are used before their definition, with the line
        self._defined: set[str] = set()  # labels share the names of values
        self._next_number = 0
        parameters = tuple(self._define_value(each.name, each.type) for each in signature.parameters)
        self._body = Body(name, signature, parameters, [], line)

    def read(self, text: str, first_line: int) -> Body:
        """`text` follows the opening brace."""
        block: Block | None = None  # the one that has no terminator yet
        for self._line, indent, code in statements(text, first_line):
            if ":" in code and (label := _LABEL.match(code)):
                self._require_ended(block)
                block = self._start_block(unquoted(label[1]))
                code, indent = code[label.end() :], indent + label.end()
            is_last = code.endswith("}") and code.count("}") > code.count("{")
            if is_last:
                code = code[:-1]
            if code and not _CLAUSE.match(code):
                block = block or self._start_block("")
                block.instructions.append(inst := self._instruction(code, indent))
                if inst.opcode in _ENDS_BLOCK:
                    block = None
            if is_last:
                self._require_ended(block)
                self._check()
                return self._body
        raise MirError(f"the body of '{self._body.name}' has no closing `}}`", self._line)

    def _start_block(self, name: str) -> Block:
        self._body.blocks.append(Block(self._define(name), [], self._line))
        return self._body.blocks[-1]

    def _require_ended(self, block: Block | None) -> None:
        if block is not None:
            raise MirError("the block before this line does not end in a terminator, such as `br` or `ret`", self._line)

    def _define(self, name: str) -> str:
        """What has no name takes the next number."""
        name = name or str(self._next_number)
        if name.isdecimal() and len(name) < 10:
            self._next_number = int(name) + 1
        if name in self._defined:
            raise MirError(f"'%{name}' is defined twice", self._line)
        self._defined.add(name)
        return name

    def _define_value(self, name: str, type: Type) -> Local:
        name = self._define(name)
        value = self._values.setdefault(name, Local(type, name))
        if (use := self._awaited.pop(name, None)) and value.type != type:
            raise MirError(f"'%{name}' is used with another type than it is defined with", use)
        return value

    def _instruction(self, code: str, indent: int) -> Instruction:
        try:
            template, holes = self._reader.template(code)
        except MirError as error:
            raise MirError(error.message, self._line, indent + 1) from None
        except (UnexpectedCharacters, UnexpectedToken) as error:
            raise self._syntax_error(error, code, indent) from None
        model, fill = template.instruction, self._fill
        inst = Instruction(
            model.opcode,
            "",
            model.type,
            tuple([fill(operand, holes) for operand in model.operands]),
            tuple([_name(label, holes) for label in model.labels]) if model.labels else (),
            self._line,
            {kind: fill(node, holes) for kind, node in model.metadata.items()} if model.metadata else model.metadata,
            model.flags,
            model.predicate,
            model.source,
            model.indices,
            model.alignment,
            model.orderings,
            model.scope,
        )
        if (call := model.call) is not None:
            callee = fill(call.callee, holes)
            is_global = isinstance(callee, Constant) and isinstance(callee.value, Reference)
            attributes = call.argument_attributes, call.result_attributes, call.attributes
            name = callee.value.name if is_global else ""
            inst.call = Call(callee, call.type, *attributes, call.convention, call.tail, call.bundles, name)
        if model.opcode in _EXCEPTIONAL:  # its type is not read, so any use will do
            inst.type = VOID
            if template.result is not None:
                inst.name = self._define(_name(template.result, holes))
        elif template.result is not None:
            inst.name = self._define_value(_name(template.result, holes), model.type).name
        elif model.type != VOID:
            inst.name = self._define_value("", model.type).name
        return inst

    def _fill(self, operand: Any, holes: list[str]) -> Any:
        if not isinstance(operand, Slot):
            return (
                MetadataOperand(self._fill(operand.content, holes)) if isinstance(operand, MetadataOperand) else operand
            )
        sigil, key, type = operand
        name = holes[key] if isinstance(key, int) else key
        if sigil == "%":
            value = self._values.get(name)
            if value is None:
                value = self._values[name] = Local(type, name)
                self._awaited[name] = self._line
            elif value.type != type:
                raise MirError(f"'%{name}' is used with another type than it has elsewhere", self._line)
            return value
        if not sigil and isinstance(type, IntegerType):
            return _constant(type, int(name) % (1 << type.bits))
        if sigil == "!":
            return _reference(sigil, name)
        if name not in self._reader.globals and not name.startswith("llvm."):  # LLVM declares those itself
            raise MirError(f"'@{name}' is not declared", self._line)
        return Constant(type, _reference(sigil, name))

    def _syntax_error(self, error: UnexpectedCharacters | UnexpectedToken, code: str, indent: int) -> MirError:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = len(code) if at_end else error.pos_in_stream or 0
        word = re.compile(r"[%@!#]?[\w.$-]{1,60}|.").match(code, position)
        problem = f"unexpected '{word[0]}'" if word else "unexpected end of line"
        if word and re.fullmatch(rf"(?:%{_NAME}\s*=\s*)?", code[:position]):
            problem = f"unknown instruction '{word[0]}'"
        breaks = code.count("\n", 0, position)
        return MirError(f"{problem} in LLVM IR", self._line + breaks, 1 if breaks else indent + position + 1)

    def _check(self) -> None:
        """What a translation relies on, and a hand edit easily breaks."""
        blocks = self._body.blocks
        if not blocks:
            raise MirError(f"the body of '{self._body.name}' has no block", self._line)
        predecessors: dict[str, set[str]] = {block.name: set() for block in blocks}
        for name, line in self._awaited.items():
            if name not in self._defined or name in predecessors:
                raise MirError(f"the value '%{name}' is not defined", line)
        for block in blocks:
            self._check_terminator(block.instructions[-1], predecessors)
            for label in block.instructions[-1].labels:
                predecessors[label].add(block.name)
        if all(block.instructions[-1].opcode in _TERMINATORS for block in blocks):
            for block in blocks:
                _check_phis(block, predecessors[block.name])

    def _check_terminator(self, last: Instruction, labels: dict[str, set[str]]) -> None:
        for label in last.labels:
            if label not in labels:
                raise MirError(f"the label '%{label}' is not defined", last.line)
            if label == self._body.blocks[0].name:
                raise MirError("nothing may branch to the entry block", last.line)
        if last.opcode == "ret":
            if (last.operands[0].type if last.operands else VOID) != self._body.signature.result.type:
                raise MirError("this is not the type that the function returns", last.line)
        elif last.opcode == "switch" and max(Counter(last.operands[1:]).values(), default=0) > 1:
            raise MirError("this 'switch' has a case twice", last.line)


def _check_phis(block: Block, predecessors: set[str]) -> None:
    is_at_top = True
    for inst in block.instructions:
        if inst.opcode != "phi":
            is_at_top = False
        elif not is_at_top:
            raise MirError("a 'phi' must come before the other instructions of its block", inst.line)
        elif set(inst.labels) != predecessors:
            raise MirError("a 'phi' needs a value for each predecessor of its block, and for no other", inst.line)


def _name(slot: Any, holes: list[str]) -> str:
    name: str = holes[slot.key] if slot.key.__class__ is int else slot.key
    return name
