"""References into the embedded LLVM IR module."""

from __future__ import annotations

import re

from mirtool import ir
from mirtool.ir import Function, Instruction
from mirtool.llvm_ir import EmbeddedModule
from mirtool.llvm_ir.symbols import Body, Symbols, symbols_of

from .common import Problems, error_at, header_error

_MAX_DIGITS = 10
_PLAIN_NAME = re.compile(r"[A-Za-z_.$-][\w.$-]*")


def _lacks(known: set[str], name: str) -> bool:
    """Numbered values need no label in the module, and quoted names have several spellings: both pass."""
    return name not in known and _PLAIN_NAME.fullmatch(name) is not None


def check_ir_references(function: Function, module: EmbeddedModule) -> Problems:
    if module.is_empty:
        return
    symbols = symbols_of(module)
    if body := symbols.body(function.name):
        yield from _References(function, symbols, body).check()
    elif _lacks(symbols.globals, function.name):
        yield function.error(f"the embedded module has no function '{function.name}'")


class _References:
    def __init__(self, function: Function, symbols: Symbols, body: Body) -> None:
        self._function = function
        self._symbols = symbols
        self._body = body
        self._own_nodes = function.header.raw("machineMetadataNodes") or ""
        self._own_metadata = Symbols(self._own_nodes).metadata

    def check(self) -> Problems:
        yield from self._check_header()
        for block in self._function.blocks:
            named = (word.partition("%ir-block.")[2] for word in block.attributes)
            for name in filter(None, (block.name, *named)):
                if self._lacks_block(name):
                    yield block.error(f"the IR function has no block '{name}'")
            for inst in block:
                yield from self._check_instruction(inst)

    def _lacks_block(self, name: str) -> bool:
        if name.isdecimal() and len(name) < _MAX_DIGITS:
            return name not in self._body.labels and int(name) > self._body.highest_number
        return _lacks(self._body.labels, name)

    def _check_header(self) -> Problems:
        for label in dict.fromkeys(re.findall(r"![0-9]+", self._own_nodes)):
            if self._kind(label) is None:
                yield header_error(self._function, "machineMetadataNodes", f"{label} is not defined", rf"{label}\b")
        for found in self._function.frame.objects:
            if not found.ref.fixed and _lacks(self._body.values, found.ref.name):
                message = f"the IR function has no alloca '{found.ref.name}'"
                yield header_error(self._function, "stack", message, rf"\bid:\s*{found.ref.index}\b")

    def _kind(self, label: str) -> str | None:
        return self._own_metadata.get(label, self._symbols.metadata.get(label))

    def _check_instruction(self, inst: Instruction) -> Problems:
        mentioned: list[object] = [ir.without_target_flags(item) for item in inst.operands if type(item) is not ir.Reg]
        for name, value in inst.attributes:
            mentioned.append(value)
            kind = self._kind(value.label) if isinstance(value, ir.MetadataRef) else None
            if name == "debug-location" and kind not in (None, "DILocation"):
                yield error_at(inst, value, f"{value} is not a DILocation")
        for access in inst.memory:
            mentioned += [access.source, *(node for _, node in access.metadata)]
        for item in mentioned:
            if fault := self._fault(item):
                yield error_at(inst, item, fault)

    def _fault(self, item: object) -> str | None:
        match item:
            case ir.Global(name) | ir.BlockAddress(name) if _lacks(self._symbols.globals, name):
                return f"the embedded module has no global @{name}"
            case ir.IrValue(label) if label.startswith("%ir.") and _lacks(
                self._body.values, label.removeprefix("%ir.")
            ):
                return f"the IR function has no value {label}"
            case ir.MetadataRef(label) if label.startswith("!") and self._kind(label) is None:
                return f"{label} is not defined"
        return None
