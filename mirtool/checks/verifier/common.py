"""What several families of checks share."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.errors import MirError
from mirtool.ir import Block, Function, Instruction
from mirtool.machine import generic_machine
from mirtool.machine.triples import is_newer_spelling

Problems = Iterator[MirError]


class ToleratedError(MirError):
    """Malformed code that llc accepts all the same."""


def tolerated(error: MirError) -> ToleratedError:
    return ToleratedError(error.message, error.line, error.column)


def error_at(inst: Instruction, word: object, message: str) -> MirError:
    """An error that points at `word`, or at the instruction if its line does not spell that."""
    found = re.search(rf"{re.escape(str(word))}(?![\w$-])", inst.text or "")
    return MirError(message, inst.line, found.start() + 1) if found else inst.error(message)


def header_error(function: Function, key: str, message: str, pattern: str = "") -> MirError:
    """An error in a key of the header, on the line where `pattern` last matches."""
    raw = function.header.raw(key) or ""
    position = max((found.start() for found in re.finditer(pattern, raw)), default=0) if pattern else 0
    return MirError(message, function.header.line_of(key) + raw.count("\n", 0, position))


def heading_error(block: Block, kind: str, message: str) -> MirError:
    """An error on a block's `successors:` or `liveins:` line, or else on its label."""
    kinds = [line.kind for line in block.heading]
    below_label = kinds.index(kind) - kinds.index("label") if kind in kinds and "label" in kinds else 0
    return MirError(message, block.line + below_label)


def bundles(block: Block) -> Iterator[list[Instruction]]:
    """The instructions that run as one, without the debug instructions."""
    bundle: list[Instruction] = []
    for inst in block:
        if bundle and not inst.bundled:
            yield bundle
            bundle = []
        if not inst.is_debug:
            bundle.append(inst)
    if bundle:
        yield bundle


def is_from_older_llvm(function: Function) -> bool:
    """Whether llc wrote the header before it had `noPhis`. Its opcodes and classes may differ from the tables'."""
    header = function.header
    return header.raw("noPhis") is None and header.raw("failsVerification") is not None


def is_from_newer_llvm(function: Function) -> bool:
    """Whether the triple or the header shows an LLVM after 22. What the tables lack is then no fault."""
    frame = function.header.raw("frameInfo") or ""
    return is_newer_spelling(function.machine.triple) or "framePointerPolicy" in frame


def tables_apply(function: Function) -> bool:
    """Whether the back end's own opcodes, classes and masks can be held against the tables."""
    return function.machine.has_tables and not is_from_older_llvm(function)


def has_certain_edges(function: Function) -> bool:
    """False if a block omits `successors:` and ends in an unknown opcode, which may or may not fall through."""
    return not any(
        block.last.info.is_opaque and all(line.kind != "successors" for line in block.heading)
        for block in function.blocks[:-1]
        if block.last is not None
    )


def is_shared_generic(inst: Instruction) -> bool:
    """A back end's own generic opcodes do not keep to the kinds and types that their descriptions give."""
    return inst.info.is_generic and generic_machine().opcode(inst.opcode) is not None
