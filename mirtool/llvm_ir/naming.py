"""Edits a module's text, line for line, so that MIR can refer to its values.

MIR ties a stack object to its alloca by name, and llc's stack colouring crashes without the tie. So each numbered
alloca gets a name. MIR's `%ir.3` and `%ir-block.3` count a function's unnamed values without gaps, so the others are
renumbered.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from mirtool.errors import MirError

from .module import EmbeddedModule
from .spelling import unquoted, without_comments

_NAME = r'(?:[\w.$-]++|"[^"\n]*+")'
_NUMBER = r"(\d{1,9}+)(?![\w.$-])"
_DEFINITION = re.compile(rf"\n[ \t]*+(?:%{_NUMBER}\s*+=\s*+(alloca\b)?|{_NUMBER}:)")
_ADDRESS = rf"blockaddress\s*+\(\s*+@({_NAME})\s*+,\s*+%"
_ADDRESSES = re.compile(rf'"[^"\n]*+"|({_ADDRESS}){_NUMBER}')
_MENTIONS = re.compile(rf'"[^"\n]*+"|{_ADDRESS.replace("(" + _NAME + ")", _NAME)}|%{_NUMBER}|[\n{{][ \t]*+{_NUMBER}:')


def with_named_allocas(module: EmbeddedModule, functions: Iterable[str]) -> str:
    """The module's text. The numbers in the given functions change, and so do the addresses of their blocks."""
    text, pieces, position = module.text, [], 0
    renamings: dict[str, dict[str, str]] = {}
    types = {name for name in module.names("%") if name.isdecimal()}
    for name in sorted(filter(module.definition, functions), key=lambda name: module.line_of("@", name)):
        heading, body = module.definition(name) or ("", "")
        if renaming := _renaming(module, name, heading, body, bool(types)):
            renamings[name] = renaming
            start = text.index(heading + body, position)
            kept = _type_positions(module, body, types) if types & renaming.keys() else set()
            pieces += [text[position:start], _renamed_heading(heading, renaming), _renamed(body, renaming, kept)]
            position = start + len(heading) + len(body)
    text = "".join([*pieces, text[position:]])
    if not renamings or "blockaddress" not in text:
        return text

    def address(found: re.Match[str]) -> str:
        return found[1] + renamings.get(unquoted(found[2]), {}).get(found[3], found[3]) if found[1] else found[0]

    return _ADDRESSES.sub(address, text)


def renaming_of(module: EmbeddedModule, name: str) -> dict[str, str]:
    """What `with_named_allocas` does to a function's numbers."""
    heading, body = module.definition(name) or ("", "")
    return _renaming(module, name, heading, body, any(map(str.isdecimal, module.names("%"))))


def _renaming(module: EmbeddedModule, name: str, heading: str, body: str, has_numbered_types: bool) -> dict[str, str]:
    """The new name of each number that changes."""
    definitions = _DEFINITION.findall("\n" + body[1:])
    allocas = {value for value, alloca, _ in definitions if alloca}
    numbers = re.findall(rf"%{_NUMBER}", heading)
    if not re.match(rf"\{{(?:\s++|;[^\n]*+)*+{_NAME}:", body):
        numbers.append(str(len(numbers)))  # the entry block's
    numbers += [value or label for value, _, label in definitions]
    if has_numbered_types or numbers != [str(number) for number in range(len(numbers))]:
        numbers = _numbers(module, name)
    prefix = "alloca."
    while prefix in body or prefix in heading:
        prefix += "."
    others = [number for number in numbers if number not in allocas]
    renaming = {old: str(new) for new, old in enumerate(others) if old != str(new)}
    return renaming | {number: prefix + number for number in numbers if number in allocas}


def _numbers(module: EmbeddedModule, name: str) -> list[str]:
    """Where the text skips a number, only its meaning tells whether something has it without saying so."""
    try:
        body = module.body(name)
    except MirError:
        return []  # it is reported when the function is translated
    assert body is not None
    names = [parameter.name for parameter in body.parameters]
    for block in body.blocks:
        names += [block.name, *(inst.name for inst in block.instructions)]
    return [name for name in names if name.isdecimal()]


def _renamed_heading(heading: str, renaming: dict[str, str]) -> str:
    """A parameter's name follows its type or an attribute, and ends the parameter."""

    def renamed(found: re.Match[str]) -> str:
        return f"{found[1]}%{renaming.get(found[2], found[2])}" if found[1] else found[0]

    return re.sub(rf'"[^"]*+"|([^\s,({{]\s++)%{_NUMBER}(?=\s*+[,)])', renamed, heading)


def _renamed(body: str, renaming: dict[str, str], kept: set[int]) -> str:
    def renamed(found: re.Match[str]) -> str:
        number = found[1] or found[2]
        if number not in renaming or found.start() in kept:
            return found[0]
        return found[0].replace(number, renaming[number])

    return _MENTIONS.sub(renamed, body)


def _type_positions(module: EmbeddedModule, body: str, types: set[str]) -> set[int]:
    """Where `%3` is a type. Only the grammar tells it from the value of that number."""
    from lark import UnexpectedInput

    from .statements import parse_statement

    positions: set[int] = set()
    for line in re.finditer(rf"(?m)^\{{?(?:[ \t]*+{_NAME}:)?(.*)", body):
        if types.intersection(re.findall(rf"%{_NUMBER}", line[1])):
            try:
                columns = parse_statement(without_comments(line[1]), module).type_columns
            except (UnexpectedInput, MirError):
                continue  # a part of a `switch`, or a comment
            positions.update(line.start(1) + column for column in columns)
    return positions
