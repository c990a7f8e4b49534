"""Writes a function as lines in one fixed spelling. All that LLVM reads from it is there, and nothing else.

The names of registers and blocks are cut out, and so is whatever in the header has its default value.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mirtool.errors import MirError
from mirtool.ir import Block, BlockRef, Function, Header, Imm, Instruction, Operand, Reg, Registers, TargetFlagged
from mirtool.syntax.defaults import significant_header
from mirtool.syntax.simplify import inferred_keys

from .code_only import plain_constant, strip_ir
from .matching import HOLE, Line

_CALL_KEYS = ("callSites", "calledGlobals")
_WRITTEN_ELSEWHERE = frozenset({"name", "body", "registers", *_CALL_KEYS})
_FREE_TEXT = frozenset({"name", "value", "callee"})
_NAME = re.compile(r"%(?:bb\.0*(?P<block>\d+)(?:\.[\w.$-]*)?|0*(?P<number>\d+)|[\w$-]+)")
_PLAIN = re.compile(r"[\w.$-]+")


def outline(function: Function, exact: bool, code_only: bool = False) -> list[Line]:
    """With `exact`, a label keeps the name of its IR block. `code_only` changes the function."""
    if code_only:
        strip_ir(function)
    body: list[Line] = []
    registers = function.registers
    undefined = frozenset(name for name in registers.classes if not registers.defs(name))
    calls = {} if code_only else call_site_lines(function)
    for block in function.blocks:
        body += _heading(block, exact)
        for inst in block:
            body.append(_instruction(inst, registers, undefined))
            if inst in calls:
                body += calls[inst]
            if inst.bundled and not (inst.next and inst.next.bundled):
                body.append(Line("    }"))
    name = Line(f"name: {quoted(function.name)}", number=function.header.line)
    return [name, *(_data_lines(function) if code_only else header_lines(function, body)), Line("body:"), *body]


def _data_lines(function: Function) -> Iterator[Line]:
    """The part of the header without which the code says too little: its constants, and where its tables jump."""
    for entry in function.header.entries("constants"):
        yield _line("constants: - ", {"id": entry.get("id"), "value": plain_constant(str(entry.get("value")))})
    for index, blocks in function.jump_tables().items():
        yield _line("jumpTable.entries: - ", {"id": index, "blocks": [f"%bb.{number}" for number in blocks]})


def _heading(block: Block, exact: bool) -> Iterator[Line]:
    # Before LLVM 16, the name alone said which IR block's address was taken.
    is_named = exact or "address-taken" in block.attributes
    attributes = [word for word in block.attributes if is_named or not word.startswith("%ir-block.")]
    name = f".{block.name}" if block.name and is_named else ""
    listed = f" ({', '.join(attributes)})" if attributes else ""
    yield Line(f"  {HOLE}{name}{listed}:", (f"bb.{block.number}",), (0,), block.line)
    yield from _successors(block)
    if block.liveins:
        liveins = (name if lanes is None else f"{name}:0x{lanes:016X}" for name, lanes in block.liveins)
        yield Line(f"    liveins: {', '.join(liveins)}")


def _successors(block: Block) -> Iterator[Line]:
    counts = [line.item_count for line in block.heading if line.kind == "successors"]
    is_uncertain = _may_hide_a_barrier(block)
    if not (counts if is_uncertain else block.successors):
        return
    is_even = len(set(block.probabilities)) <= 1 and len(counts) <= 1
    if all(share is None for share in block.probabilities) or is_even:
        edges, counts = [f"%{HOLE}"] * len(block.successors), [len(block.successors)]
    else:
        edges = [f"%{HOLE}" if share is None else f"%{HOLE}(0x{share:08x})" for share in block.probabilities]
    start = 0
    for count in counts:  # LLVM rescales the probabilities after each line, so the division counts
        names = tuple(f"bb.{successor.number}" for successor in block.successors[start : start + count])
        yield Line(f"    successors: {', '.join(edges[start : start + count])}".rstrip(), names)
        start += count


def _may_hide_a_barrier(block: Block) -> bool:
    """Whether the tables cannot say which successors LLVM would infer. Then a list never equals an omitted one."""
    following = block.function.block_after(block)
    if following is None:
        return False
    for inst in reversed(block):
        if block.function.machine.opcode(inst.opcode) is None:
            branches = (inst for inst in block if not inst.is_phi and not inst.bundled)
            return not any(following in branch.targets for branch in branches)
        if not (inst.is_debug or inst.bundled):
            break
    return False


def _instruction(inst: Instruction, registers: Registers, undefined: frozenset[str]) -> Line:
    """A register's class and type stand at its definitions, or at its uses if it has none."""
    words: list[str] = []
    names: list[str] = []
    defines = []
    leading = 0
    for operand in inst.operands:
        if type(operand) is not Reg:
            words.append(str(operand) if type(operand) is Imm else _other_operand(operand, names))
            continue
        name, annotation = operand.name, ""
        is_leading = operand.is_def and leading == len(words) and not operand.implicit
        leading += is_leading
        if name[0] == "%":
            if operand.is_def:
                defines.append(len(names))
            if operand.is_def or name in undefined:
                annotation = f":{registers.classes[name]}"
                if name in registers.types:
                    annotation += f"({registers.types[name]})"
            names.append(name)
            name = HOLE
        words.append(_register(name, operand[1:], annotation, is_leading))
    text = "      " if inst.bundled else "    "
    if leading:
        text += f"{', '.join(words[:leading])} = "
    text += " ".join((*inst.flags, inst.opcode))
    arguments = words[leading:] + [f"{key} {value}" for key, value in inst.attributes]
    if arguments:
        text += f" {', '.join(arguments)}"
    if inst.memory:
        text += f" :: {', '.join(map(str, inst.memory))}"
    if not inst.bundled and inst.next is not None and inst.next.bundled:
        text += " {"
    return Line(text, tuple(names), tuple(defines), inst.line)


@lru_cache(maxsize=4096)
def _register(name: str, details: tuple[object, ...], annotation: str, is_leading: bool) -> str:
    return Reg._make((name, *details)).spell(annotation, is_leading)


def _other_operand(operand: Operand, names: list[str]) -> str:
    if type(operand) is BlockRef:
        names.append(f"bb.{operand.number}")
        return f"%{HOLE}"
    if type(operand) is TargetFlagged:
        return f"target-flags({', '.join(operand.flags)}) {_other_operand(operand.operand, names)}"
    return str(operand)


def header_lines(function: Function, body: list[Line]) -> list[Line]:
    header = function.header
    left_out = {"", *_WRITTEN_ELSEWHERE, *inferred_keys(function)}
    pieces = sorted(piece for piece in header.pieces() if piece[0] not in left_out)
    try:
        lines = [line for _, text in pieces for line in _key_lines(text, header.indent)]
    except MirError:
        significant_header(header)  # fails too, and knows the line
        raise
    for key in _CALL_KEYS:
        for entry in header.entries(key):
            if _call(function, entry) is None:
                lines.append(_line(f"{key}: ", entry))
    return lines + list(_register_lines(function, _declarations(header), body + lines))


def call_site_lines(function: Function) -> dict[Instruction, list[Line]]:
    """The header names a call by its position. Shown beside the call, the entry survives an insertion above it."""
    lines: dict[Instruction, list[Line]] = {}
    for key in _CALL_KEYS:
        for entry in function.header.entries(key):
            if call := _call(function, entry):
                facts = {field: value for field, value in entry.items() if field not in ("bb", "offset") and value}
                lines.setdefault(call, []).append(_line(f"      {key}: ", facts))
    return lines


def _call(function: Function, entry: dict[str, Any]) -> Instruction | None:
    try:
        return function.call_sites.get((int(entry["bb"]), int(entry["offset"])))
    except (KeyError, TypeError, ValueError):
        return None


@lru_cache(maxsize=4096)
def _key_lines(piece: str, indent: str) -> tuple[Line, ...]:
    """Functions share the text of most keys, so each is decoded once."""
    data = significant_header(Header(piece, 1, indent))
    return tuple(line for key in data for line in _flattened(key, data[key]))


def _flattened(path: str, value: Any) -> Iterator[Line]:
    """A line for each field of a mapping, and for each entry of a list of mappings."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _flattened(f"{path}.{quoted(key)}", value[key])
    elif isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        yield from (_line(f"{path}: - ", entry) for entry in value)
    else:
        yield _line(f"{path}: ", value)


def _line(start: str, value: Any) -> Line:
    names: list[str] = []
    return Line(start + _spelt(value, names), tuple(names))


def _spelt(value: Any, names: list[str], key: str = "") -> str:
    if isinstance(value, dict):
        fields = sorted(value, key=lambda field: (field != "id", field))
        return f"{{ {', '.join(f'{quoted(field)}: {_spelt(value[field], names, field)}' for field in fields)} }}"
    if isinstance(value, list):
        return f"[ {', '.join(_spelt(item, names) for item in value)} ]"
    found = None if key in _FREE_TEXT else _NAME.fullmatch(str(value))
    if found is None:
        return quoted(value)
    if found["block"]:
        names.append(f"bb.{found['block']}")
        return f"%{HOLE}"
    names.append(f"%{found['number']}" if found["number"] else found[0])
    return HOLE


def quoted(value: object) -> str:
    text = str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _declarations(header: Header) -> dict[str, dict[str, Any]]:
    entries = {}
    for entry in header.entries("registers"):
        number = str(entry.get("id")).lstrip("0") or "0"
        entries[f"%{number}"] = {field: value for field, value in entry.items() if field != "id" and value}
    return entries


def _register_lines(function: Function, declarations: dict[str, dict[str, Any]], lines: list[Line]) -> Iterator[Line]:
    """What the body does not say about the registers that are mentioned, in the order of their first mention."""
    classes = function.registers.classes
    seen = dict.fromkeys(name for line in lines for name in line.names)
    queue = list(seen)
    for name in queue:
        entry = declarations.get(name)
        if entry is None or (len(entry) == 1 and entry.get("class") == classes.get(name)):
            continue
        facts = {field: value for field, value in entry.items() if field != "class" or value != classes.get(name)}
        line = _line("registers: - ", {**facts, "id": name})
        yield line
        queue += [hinted for hinted in line.names if hinted not in seen]
        seen.update(dict.fromkeys(line.names))
