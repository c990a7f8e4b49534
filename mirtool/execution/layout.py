"""Where symbols and stack objects lie, and which bytes the constants among them hold.

An address depends on the name alone, so two versions of a function agree.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from mirtool import ir
from mirtool.ir import Function, Operand
from mirtool.llvm_ir import unquoted
from mirtool.semantics import data
from mirtool.semantics.registry import semantics_of
from mirtool.semantics.state import UnsupportedError

from .memory import noise

STACK = range(0x7000_0000, 0x7800_0000)
"""The function's own stack objects. What is left there on return is no result."""

_ARGUMENTS = 0x7900_0000  # fixed stack objects, by their offsets
_SLOT_ALIGNMENT = 1 << 12
_SYMBOLS = 0x1000_0000
_SYMBOL_SPACING_BITS = 16
_SYMBOL_CHOICE_BITS = 14

_WITH_OFFSET = (ir.Global, ir.ExternalSymbol, ir.McSymbol, ir.ConstantRef, ir.BlockAddress, ir.TargetIndex)

_PAGE = 1 << 12


def address_of(function: Function, symbol: Operand) -> int:
    """Target flags select a part or a form of the address, so a flagged symbol counts as a symbol of its own."""
    bare = ir.without_target_flags(symbol)
    flags = symbol.flags if isinstance(symbol, ir.TargetFlagged) else ()
    parts = semantics_of(function.machine).address_parts
    if flags and flags[0] in parts:
        return address_of(function, bare) >> parts[flags[0]]
    if isinstance(bare, ir.StackRef):
        return _stack_address(function, bare)
    offset = 0
    if isinstance(bare, _WITH_OFFSET):
        offset, bare = bare.offset, replace(bare, offset=0)
    elif isinstance(bare, ir.Imm):
        return bare.value
    elif not isinstance(bare, ir.JumpTableRef | ir.BlockRef):
        raise UnsupportedError(f"the operand {bare} has no value")
    return _SYMBOLS + (noise(_SYMBOL_CHOICE_BITS, str(bare), flags) << _SYMBOL_SPACING_BITS) + offset


def _stack_address(function: Function, ref: ir.StackRef) -> int:
    found = function.frame.lookup(ref)
    if found is None:
        raise UnsupportedError(f"the header does not describe {ref}")
    return _ARGUMENTS + found.offset if ref.fixed else function.analysis(_stack_addresses)[ref.index]


def _stack_addresses(function: Function) -> dict[int, int]:
    addresses, position = {}, STACK.start
    for slot in sorted(
        (slot for slot in function.frame.objects if not slot.ref.fixed), key=lambda slot: slot.ref.index
    ):
        addresses[slot.ref.index] = position
        position += (slot.size // _SLOT_ALIGNMENT + 1) * _SLOT_ALIGNMENT
    return addresses


class Constants:
    """The bytes of the constant globals and pool entries whose addresses a run has taken. All runs share them."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        self._function = function
        self._seen: set[ir.Global | ir.ConstantRef] = set()
        self._pages: dict[int, bytes] = {}

    def byte(self, address: int) -> int | None:
        page = self._pages.get(address // _PAGE, b"")
        return page[address % _PAGE] if address % _PAGE < len(page) else None

    def add(self, symbol: Operand) -> None:
        pending: list[ir.Global | ir.ConstantRef] = []
        if isinstance(symbol, ir.Global):
            pending.append(ir.Global(symbol.name))
        elif isinstance(symbol, ir.ConstantRef):
            pending.append(ir.ConstantRef(symbol.index))

        def referenced(name: str) -> int:
            pending.append(ir.Global(name))
            return address_of(self._function, pending[-1])

        while pending:
            if (each := pending.pop()) not in self._seen:
                self._seen.add(each)
                with suppress(UnsupportedError):
                    content, start = self._content(each, referenced), address_of(self._function, each)
                    self._pages.update(
                        {(start + at) // _PAGE: content[at : at + _PAGE] for at in range(0, len(content), _PAGE)}
                    )

    def _content(self, symbol: ir.Global | ir.ConstantRef, address_of: data.AddressOf) -> bytes:
        if isinstance(symbol, ir.ConstantRef):
            return data.pool_image(self._function, symbol.index, address_of).content
        found = data.global_variable(self._function, unquoted(symbol.name))
        is_known = found is not None and found.is_constant and found.is_final
        return data.global_image(self._function, unquoted(symbol.name), address_of).content if is_known else b""
