"""Addresses of stack objects and symbols, and the loads and stores that fold them in."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from mirtool.ir import (
    ConstantRef,
    Global,
    Imm,
    McSymbol,
    MemoryOperand,
    Operand,
    Pointer,
    PseudoSource,
    StackRef,
    TargetFlagged,
    complete_operands,
)
from mirtool.llvm_ir import EmbeddedModule, unquoted
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .site import RiscvSite, is_immediate, wrapped

_SYMBOLS = ("G_GLOBAL_VALUE", "G_CONSTANT_POOL", "G_JUMP_TABLE", "G_BLOCK_ADDR")
_CODE_MODELS = {0: "medlow", 1: "medlow", 3: "medany"}  # by the module flag
_FARTHEST_FOLDED = 1 << 20  # a symbol plus more might leave the code model's range
_MOST_FOLDED = 3  # more accesses are shorter through one base register
_LONGEST_SUM = 8
_SIZES = {8: "B", 16: "H", 32: "W", 64: "D"}
_GOT_ENTRY = MemoryOperand(True, False, Pointer(0), PseudoSource("got"), flags=("dereferenceable", "invariant"))


class Address(NamedTuple):
    """The two operands of a load or a store."""

    base: str | StackRef
    offset: Operand


@lru_cache(maxsize=1)
def _stated_model(module: EmbeddedModule) -> str | None:
    model = _CODE_MODELS.get(module.numeric_flag("Code Model"))
    return "pic" if module.numeric_flag("PIC Level") else model


@lru_cache(maxsize=1024)
def _leading_words(module: EmbeddedModule, name: str) -> set[str]:
    return module.leading_words(unquoted(name))


def _way_to(at: RiscvSite, symbol: Operand) -> str:
    """`absolute`, `relative` to the program counter, or through the `table` of global offsets."""
    module = at.function.ir.module
    model = _stated_model(module) if at.addresses == "auto" else at.addresses
    if model is None:
        raise at.refusal("the module's code model is neither medlow nor medany")
    words = _leading_words(module, symbol.name) if isinstance(symbol, Global) else set()
    if any(word.startswith("thread_local") for word in words):
        raise at.refusal(f"{symbol} is a thread-local variable")
    if model == "medlow":
        return "absolute"
    is_preemptible = model == "pic" and isinstance(symbol, Global) and not at.function.ir.symbol(symbol.name).is_local
    return "table" if is_preemptible or "extern_weak" in words else "relative"  # a missing weak symbol is out of reach


def _split_sum(at: RiscvSite, pointer: str) -> tuple[str, int]:
    """A base and a constant that add up to the pointer."""
    total = 0
    for _ in range(_LONGEST_SUM):
        found = at.match(pointer, "G_PTR_ADD")
        step = at.number(found[1]) if found else None
        if not found or step is None or (total and not is_immediate(total + step) and is_immediate(total)):
            break
        pointer, total = found[0], wrapped(total + step)
    return pointer, total


def _symbol_at(at: RiscvSite, base: str, offset: int) -> Operand | None:
    """`@g + 8`, if a relocation can hold that."""
    found = at.match(base, *_SYMBOLS)
    if not found or _way_to(at, found[0]) == "table":
        return None
    symbol: Operand = found[0]
    if offset and at.mentions[symbol] > _MOST_FOLDED:
        return None
    if isinstance(symbol, Global | ConstantRef) and 0 <= offset < _FARTHEST_FOLDED:
        return replace(symbol, offset=symbol.offset + offset)
    return None if offset else symbol


def _absolute(at: RiscvSite, symbol: Operand) -> tuple[str, Operand]:
    return at.emit("LUI", TargetFlagged(("riscv-hi",), symbol)), TargetFlagged(("riscv-lo",), symbol)


def address_of(at: RiscvSite, pointer: str) -> Address:
    """Folds in a stack object, a constant offset or `%lo`. It may emit what is left of the address."""
    base, offset = _split_sum(at, pointer)
    symbol = _symbol_at(at, base, offset)
    if symbol and _way_to(at, symbol) == "absolute" and at.mentions[symbol] <= _MOST_FOLDED:
        return Address(*_absolute(at, symbol))
    if is_immediate(offset):
        slot = at.match(base, "G_FRAME_INDEX")
        return Address(slot[0] if slot else base, Imm(offset))
    low = wrapped(offset, 12)
    if offset - low == wrapped(offset - low, 32) and at.has_one_use(pointer):
        return Address(at.emit("ADD", base, at.emit("LUI", (offset - low) >> 12 & 0xFFFFF)), Imm(low))
    return Address(pointer, Imm(0))


@rule("G_FRAME_INDEX", "G_PTR_ADD")
def stack_address(at: RiscvSite) -> Replacement:
    """slot + c = addi slot, c"""
    base, offset = _split_sum(at, at.results[0])
    slot = at.match(base, "G_FRAME_INDEX")
    return at.finish("ADDI", slot[0], offset) if slot and is_immediate(offset) else None


@rule(*_SYMBOLS, "G_PTR_ADD")
def symbol_address(at: RiscvSite) -> Replacement:
    """symbol + c = %hi + %lo, or a pseudo-instruction that `pc-relative` expands"""
    symbol = _symbol_at(at, *_split_sum(at, at.results[0]))
    if symbol is not None and _way_to(at, symbol) == "absolute":
        return at.finish("ADDI", *_absolute(at, symbol))
    if symbol is not None:
        return at.emit("PseudoLLA", symbol)
    if isinstance(named := at.inst.operands[1], Global) and not named.offset:
        return at.emit("PseudoLGA", named, memory=[_GOT_ENTRY])
    return None


def _access_size(at: RiscvSite, value: str) -> str | None:
    """The letter in the opcode, for one access that needs no fence."""
    if len(at.inst.memory) != 1 or (access := at.inst.memory[0]).type is None or at.class_for(value) is None:
        return None
    bits = at.function.bits(access.type)
    fits = bits == at.width_of(value) if at.is_float(value) else bits <= at.width_of(value)
    return _SIZES.get(bits) if fits and set(access.orderings) <= {"unordered", "monotonic"} else None


def _become_access(at: RiscvSite, opcode: str, value: str, pointer: str) -> Replacement:
    """In place, and with the memory operand that it has."""
    at.inst.rewrite(opcode, complete_operands(at.machine, opcode, (value, *address_of(at, pointer))), flags=())
    return IN_PLACE


@rule("G_LOAD", "G_SEXTLOAD", "G_ZEXTLOAD")
def load(at: RiscvSite, pointer: str) -> Replacement:
    """load (base + c) = l c(base). Where either extension will do, it is the one that compresses."""
    size = _access_size(at, at.results[0])
    if size is None:
        return None
    is_unsigned = size != "D" if at.opcode == "G_ZEXTLOAD" else at.opcode == "G_LOAD" and size == "B"
    opcode = f"FL{size}" if at.is_float(at.results[0]) else f"L{size}{'U' * is_unsigned}"
    return _become_access(at, opcode, at.results[0], pointer)


@rule("G_STORE")
def store(at: RiscvSite, value: str, pointer: str) -> Replacement:
    """store x, base + c = s x, c(base)"""
    size = _access_size(at, value)
    if size is None:
        return None
    return _become_access(at, f"{'F' * at.is_float(value)}S{size}", value, pointer)


@rule("G_PREFETCH")
def prefetch(at: RiscvSite) -> Replacement:
    """It is only a hint."""
    return ()


def _new_label(at: RiscvSite) -> McSymbol:
    """Unique in the module, though each function is selected on its own."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda found: f".{ord(found[0]):x}.", at.function.name)
    at.label_count += 1
    return McSymbol(f".Lpcrel_hi.{name}.{at.label_count}")


@rule("PseudoLLA", "PseudoLGA")
def pc_relative(at: RiscvSite, symbol: Operand) -> Replacement:
    """`auipc`, under a label that the second instruction names."""
    if not at.inst.reg(0).is_virtual:
        return None
    label, is_direct = _new_label(at), at.opcode == "PseudoLLA"
    high = at.emit("AUIPC", TargetFlagged(("riscv-pcrel-hi" if is_direct else "riscv-got-hi",), symbol))
    at.emitted[-1].rewrite(attributes=[("pre-instr-symbol", label), *at.emitted[-1].attributes])
    low = TargetFlagged(("riscv-pcrel-lo",), label)
    return at.emit("ADDI" if is_direct else "LD", high, low, memory=at.inst.memory)
