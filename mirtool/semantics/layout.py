"""Where symbols and stack objects lie. An address depends on the name alone, so two versions of a function agree."""

from __future__ import annotations

from dataclasses import replace

from mirtool import ir
from mirtool.ir import Function, Operand

from .memory import noise
from .state import UnsupportedError

STACK = range(0x7000_0000, 0x7800_0000)
"""The function's own stack objects. What is left there on return is no result."""

_ARGUMENTS = 0x7900_0000  # fixed stack objects, by their offsets
_SLOT_ALIGNMENT = 1 << 12
_SYMBOLS = 0x1000_0000
_SYMBOL_SPACING_BITS = 16
_SYMBOL_CHOICE_BITS = 14

_ABSOLUTE_PARTS = {"amdgpu-abs32-lo": 0, "amdgpu-abs32-hi": 32, "amdgpu-abs64": 0}  # each flag's lowest bit

_WITH_OFFSET = (ir.Global, ir.ExternalSymbol, ir.McSymbol, ir.ConstantRef, ir.BlockAddress, ir.TargetIndex)


def address_of(function: Function, symbol: Operand) -> int:
    """Target flags select a part or a form of the address, so a flagged symbol counts as a symbol of its own."""
    bare = ir.without_target_flags(symbol)
    flags = symbol.flags if isinstance(symbol, ir.TargetFlagged) else ()
    if flags and flags[0] in _ABSOLUTE_PARTS:
        return address_of(function, bare) >> _ABSOLUTE_PARTS[flags[0]]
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
