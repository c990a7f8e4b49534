"""Where symbols, blocks and stack objects lie, and which bytes the constants among them hold.

A symbol's name hashes to its place, and it takes the next free one if that is taken. So two versions of a module agree
on all but the rare symbols that collide with one that only one version has. Everything lies below 2^31.
The name also picks the offset within the page, which is never more aligned than the symbol is promised to be: on a
round address, code that loses the low part would seem right.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

from mirtool import ir
from mirtool.ir import Block, Function, Operand
from mirtool.llvm_ir import EmbeddedModule, unquoted
from mirtool.semantics import abi, data
from mirtool.semantics.registry import semantics_of
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones

from .memory import noise

STACK = range(0x7000_0000, 0x7800_0000)
"""The stack objects of frames that are not laid out. What is left there on return is no result."""

CALLER_FRAME = 0x7900_0000
"""Where the first function's stack arguments start. The stack pointer goes down from here, as far as `STACK`."""

_SMALL_GLOBALS = range(0x1000_0000, 0x3000_0000)
_LARGE_GLOBALS = range(0x3000_0000, 0x6000_0000)
_OTHER_SYMBOLS = range(0x6000_0000, 0x7000_0000)
_SMALL, _LARGE, _PAGE = 1 << 13, 1 << 16, 1 << 12  # the units of those three
_UNKNOWN_SIZE = 1 << 20  # the room for an array that is declared with no length
_BLOCK_BYTES = 4
_USUAL_ALIGNMENT = 16  # the most that a compiler gives a small object that states none
_ENTRY_BYTES = {"label-difference32": 4, "label-difference64": 8, "custom32": 4}
_TAKEN = "ir-block-address-taken %ir-block."

_WITH_OFFSET = (ir.Global, ir.ExternalSymbol, ir.McSymbol, ir.ConstantRef, ir.BlockAddress, ir.TargetIndex)


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


class _Area:
    def __init__(self, span: range, unit: int) -> None:
        self._span, self._unit = span, unit
        self._taken: set[int] = set()
        self._starts: dict[object, int] = {}

    def place(self, key: object, size: int = 1, alignment: int = _USUAL_ALIGNMENT) -> int:
        """No two keys share a page. The room is one page more than the size, whatever the offset."""
        if key not in self._starts:
            self._starts[key] = self._find(key, round_up(size + _PAGE, self._unit), max(alignment, self._unit))
        return self._starts[key] + (noise(32, ("offset", key)) | 1) * alignment % _PAGE

    def _find(self, key: object, size: int, alignment: int) -> int:
        span, unit = self._span, self._unit
        for start in (span.start + noise(32, key) % len(span), span.start):
            while (start := round_up(start, alignment)) + size <= span.stop:
                units = range(start, start + size, unit)
                if (blocked := next((each for each in reversed(units) if each in self._taken), None)) is None:
                    self._taken.update(units)
                    return start
                start = blocked + unit
        raise UnsupportedError(f"there is no room for {size:,} more bytes of globals")


class _Symbols:
    """Those of one module. A global is parsed only when its address is needed, or that of a large one."""

    def __init__(self, names: list[str]) -> None:
        self.others = _Area(_OTHER_SYMBOLS, _PAGE)
        self.names: dict[int, str] = {}  # of the addresses that were handed out
        self._addresses: dict[str, int] = {}
        self._small = _Area(_SMALL_GLOBALS, _SMALL)
        self._large: _Area | None = None
        self._declared = sorted(names)
        for name in self._declared[: len(_SMALL_GLOBALS) // _SMALL // 2]:
            self._small.place(name)

    def address(self, function: Function, name: str) -> int:
        if name not in self._addresses:
            if _is_variable(function, name) and (found := data.resolve_alias(function, name))[0] != name:
                return self.address(function, found[0]) + found[1]
            if room := _large_room(function, name):
                start = self._large_area(function).place(name, *room)
            else:
                start = self._small.place(name, alignment=_alignment(function, name))
            self._addresses[name], self.names[start] = start, name
        return self._addresses[name]

    def _large_area(self, function: Function) -> _Area:
        if self._large is None:
            self._large = _Area(_LARGE_GLOBALS, _LARGE)
            for name in self._declared:
                with suppress(UnsupportedError):
                    if room := _large_room(function, name):
                        self._large.place(name, *room)
        return self._large


_SYMBOLS: WeakKeyDictionary[EmbeddedModule, _Symbols] = WeakKeyDictionary()


def _symbols(function: Function) -> _Symbols:
    module = function.ir.module
    if module not in _SYMBOLS:
        _SYMBOLS[module] = _Symbols(module.names("@"))
    return _SYMBOLS[module]


def _is_variable(function: Function, name: str) -> bool:
    """Or an alias."""
    return (function.ir.module.source("@", name) or "").startswith("@")


def _large_room(function: Function, name: str) -> tuple[int, int] | None:
    """The size and the alignment of a global that is not small. The end of one is never the start of the next."""
    found = data.global_variable(function, name) if _is_variable(function, name) else None
    if found is None:
        return None
    size = (found.size or _UNKNOWN_SIZE) + 1
    return (size, _alignment(function, name)) if max(size + _PAGE, found.alignment) > _SMALL else None


def _alignment(function: Function, name: str) -> int:
    source = function.ir.module.source("@", name) or ""
    if not _is_variable(function, name):
        stated = re.search(r"\)[^()]* align ([1-9]\d*)[^()]*$", source.partition("\n")[0])
        return int(stated[1]) if stated else _USUAL_ALIGNMENT
    found = data.global_variable(function, name)
    if found is None:
        return _USUAL_ALIGNMENT
    return max(found.alignment, 1 if re.search(r", align \d", source) else _USUAL_ALIGNMENT)


def named_address(function: Function, name: str) -> int:
    """Of a global, a function or a `data.block_symbol`, by its unquoted name."""
    return _symbols(function).address(function, name)


def name_at(function: Function, address: int) -> str | None:
    return _symbols(function).names.get(address)


def address_of(function: Function, symbol: Operand) -> int:
    """Target flags select a part or a form of the address, so a flagged symbol counts as a symbol of its own.

    Stack objects lie where the first function of a run has them by default.
    """
    bare = ir.without_target_flags(symbol)
    flags = symbol.flags if isinstance(symbol, ir.TargetFlagged) else ()
    parts = semantics_of(function.machine).address_parts
    if flags and flags[0] in parts:
        return address_of(function, bare) >> parts[flags[0]]
    if isinstance(bare, ir.StackRef):
        return object_address(function.analysis(stack_addresses), bare)
    offset = 0
    if isinstance(bare, _WITH_OFFSET):
        offset, bare = bare.offset, replace(bare, offset=0)
    elif isinstance(bare, ir.Imm):
        return bare.value
    elif not isinstance(bare, ir.JumpTableRef | ir.BlockRef):
        raise UnsupportedError(f"the operand {bare} has no value")
    return offset + (_symbols(function).others.place((str(bare), flags)) if flags else _start(function, bare))


def _start(function: Function, symbol: Operand) -> int:
    others = _symbols(function).others
    match symbol:
        case ir.Global(name) | ir.ExternalSymbol(name) | ir.McSymbol(name):
            return named_address(function, unquoted(name))
        case ir.BlockAddress(owner, block):
            return named_address(function, data.block_symbol(unquoted(owner), unquoted(block)))
        case ir.BlockRef(number) if function.has_block(number):
            return function.analysis(Code).addresses[function.block(number)]
        case ir.JumpTableRef(index):
            size = round_up(8 * len(function.analysis(Code).tables.get(index, ())), _LARGE)
            return others.place((function.name, index, size), size, 8)
        case ir.ConstantRef(index):  # by its value, since passes renumber the pool
            size = 1
            with suppress(UnsupportedError):
                size = len(data.pool_image(function, index, lambda name: 0).content)
            entries = (each for each in function.header.entries("constants") if str(each.get("id")) == str(index))
            stated = next((str(each.get("alignment")) for each in entries), "")
            alignment = max(int(stated), 1) if stated.isdecimal() else 1 << (size - 1).bit_length()
            return others.place(data.pool_text(function, index) or str(symbol), size, alignment)
    return others.place(str(symbol))


def slot_of(function: Function, symbol: Operand) -> int:
    """The symbol's entry in the global offset table."""
    return _symbols(function).others.place(("slot", address_of(function, ir.without_target_flags(symbol))))


class Code:
    """The addresses of a function's blocks. One whose address the IR takes has that of its `blockaddress`."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        self._function = function
        size = round_up(_BLOCK_BYTES * len(function.blocks), _LARGE)
        start = _symbols(function).others.place(("code", function.name, size), size)
        self.addresses: dict[Block, int] = {}
        for position, block in enumerate(sorted(function.blocks, key=lambda block: block.number)):
            self.addresses[block] = start + _BLOCK_BYTES * position
            for label in (each.removeprefix(_TAKEN) for each in block.attributes if each.startswith(_TAKEN)):
                self.addresses[block] = named_address(function, data.block_symbol(function.name, unquoted(label)))
        self.blocks = {address: block for block, address in self.addresses.items()}

    @cached_property
    def tables(self) -> dict[int, list[int]]:
        return self._function.jump_tables()

    def table_content(self, index: int) -> bytes:
        function = self._function
        kind = str(function.header.mapping("jumpTable").get("kind"))
        size = function.machine.pointer_bits() // 8 if kind == "block-address" else _ENTRY_BYTES.get(kind)
        numbers = self.tables.get(index, [])
        if size is None or not all(map(function.has_block, numbers)):
            return b""
        origin = address_of(function, ir.JumpTableRef(index)) if kind.startswith("label-difference") else 0
        return b"".join(_word(function, self.addresses[function.block(each)] - origin, size) for each in numbers)


def _word(function: Function, value: int, size: int) -> bytes:
    return (value & ones(8 * size)).to_bytes(size, "big" if function.machine.is_big_endian else "little")


# The stack

ObjectAddresses = dict[tuple[bool, int], int]
"""By whether the object is fixed, and its number."""


def object_address(addresses: ObjectAddresses, ref: ir.StackRef) -> int:
    if (ref.fixed, ref.index) not in addresses:
        raise UnsupportedError(f"the header does not describe {ref}")
    return addresses[ref.fixed, ref.index]


def stack_addresses(
    function: Function, base: int = CALLER_FRAME, start: int = STACK.start, spacing: int = _PAGE, slack: int = 0
) -> ObjectAddresses:
    """Fixed objects lie at their offsets from `base`, where the stack arguments start; the others from `start` up."""
    addresses = {}
    for slot in sorted(function.frame.objects, key=lambda slot: slot.ref.index):
        if slot.ref.fixed:
            addresses[True, slot.ref.index] = base + slot.offset
        else:
            addresses[False, slot.ref.index] = start = round_up(start, max(slot.alignment, spacing))
            start += max(slot.size, 0) + 1 + slack
    return addresses


def caller_frame(function: Function, seed: int) -> int:
    """Where the stack arguments start. For all seeds but 0, it is only as aligned as the caller promises."""
    fixed = (slot.alignment for slot in function.frame.objects if slot.ref.fixed)
    return CALLER_FRAME + (seed and _within_page(max([_USUAL_ALIGNMENT, *fixed]), seed, "frame"))


def scattered_objects(function: Function, base: int, seed: int, alignments: Mapping[int, int]) -> ObjectAddresses:
    """As `stack_addresses`, but the seed picks all bits that an object's alignment leaves open within a page.

    `alignments` has larger ones for some objects, by their numbers.
    """
    addresses = stack_addresses(function, base, slack=_PAGE)
    for slot in function.frame.objects:
        if not slot.ref.fixed:
            alignment = max(slot.alignment, alignments.get(slot.ref.index, 1))
            page = addresses[False, slot.ref.index]
            addresses[False, slot.ref.index] += _within_page(alignment, seed, page)
    return addresses


def _within_page(alignment: int, *key: object) -> int:
    return noise(32, "offset", *key) % _PAGE // alignment * alignment


def is_laid_out(function: Function) -> bool:
    """Whether the function moves the stack pointer itself, if it needs a frame."""
    if (stated := abi.saves_own_registers(function)) is not None:
        return stated
    return not any(
        inst.opcode.startswith("ADJCALLSTACK") or any(isinstance(each, ir.StackRef) for each in inst.operands)
        for inst in function.instructions()
        if not inst.is_debug
    )


def has_allocas(function: Function) -> bool:
    is_listed = any(slot.kind == "variable-sized" for slot in function.frame.objects)
    return is_listed or any(inst.opcode == "G_DYN_STACKALLOC" for inst in function.instructions())


def room_below(function: Function) -> int:
    """How far below the stack arguments the stack pointer is put, in place of a prologue that is not there yet."""
    fixed = [-slot.offset for slot in function.frame.objects if slot.ref.fixed]
    markers = (inst for inst in function.instructions() if inst.opcode.startswith("ADJCALLSTACK"))
    outgoing = [each.value for inst in markers for each in inst.operands[:1] if isinstance(each, ir.Imm)]
    is_dynamic = function.analysis(has_allocas)
    if function.analysis(is_laid_out) or not (fixed or outgoing or is_dynamic):
        return 0
    return max([0, *fixed]) + max([0, *outgoing]) + 64


class Constants:
    """The bytes behind the addresses that runs have taken: constant globals, pools, jump tables and GOT entries.

    With `variables`, also the initial values of the other globals.
    """

    cfg_only = True

    def __init__(self, function: Function, variables: bool = False) -> None:
        self._function = function
        self._variables = variables
        self.skips_initializer = False  # whether `variables` makes a difference to what has been added
        self._seen: set[int] = set()
        self._pages: dict[int, tuple[int, bytes]] = {}  # the start and the content of what lies in each

    def byte(self, address: int) -> int | None:
        start, content = self._pages.get(address // _PAGE, (0, b""))
        return content[address - start] if 0 <= address - start < len(content) else None

    def span(self, address: int, size: int) -> tuple[int, bytes]:
        """The known bytes of a range within one page, after how far into the range they start."""
        start, content = self._pages.get(address // _PAGE, (0, b""))
        return max(start - address, 0), content[max(address - start, 0) : max(address - start + size, 0)]

    def add(self, symbol: Operand, function: Function | None = None) -> None:
        """`function` has the operand, if it is another one of the module."""
        function, symbol = function or self._function, ir.without_target_flags(symbol)
        pending: list[str] = []

        def referenced(name: str) -> int:
            pending.append(name)
            return named_address(function, name)

        with suppress(UnsupportedError):
            if isinstance(symbol, ir.Global | ir.ExternalSymbol):
                if _is_variable(function, name := unquoted(symbol.name)):
                    pending.append(data.resolve_alias(function, name)[0])
            elif isinstance(symbol, ir.JumpTableRef) and self._is_new(start := address_of(function, symbol)):
                self._fill(start, function.analysis(Code).table_content(symbol.index))
            elif isinstance(symbol, ir.ConstantRef) and self._is_new(start := _start(function, symbol)):
                self._fill(start, data.pool_image(function, symbol.index, referenced).content)
        while pending:
            name = pending.pop()
            try:
                if self._is_new(start := named_address(function, name)) and self._is_known(name):
                    self._fill(start, data.global_image(function, name, referenced).content)
            except UnsupportedError:
                if self._variables:
                    raise

    def add_slot(self, symbol: Operand, function: Function) -> None:
        self.add(symbol, function)
        address = address_of(function, ir.without_target_flags(symbol))
        self._fill(slot_of(function, symbol), _word(function, address, function.machine.pointer_bits() // 8))

    def _is_new(self, start: int) -> bool:
        is_new = start not in self._seen
        self._seen.add(start)
        return is_new

    def _is_known(self, name: str) -> bool:
        found = data.global_variable(self._function, name) if _is_variable(self._function, name) else None
        if found is None or not found.has_initializer:
            return False
        is_fixed = found.is_constant and found.is_final
        self.skips_initializer |= not is_fixed and found.address_space in (0, 1)
        return is_fixed or self._variables

    def _fill(self, start: int, content: bytes) -> None:
        pages = range(start // _PAGE, (start + len(content) - 1) // _PAGE + 1)
        self._pages.update(dict.fromkeys(pages, (start, content)))
