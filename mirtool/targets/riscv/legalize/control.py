"""Branches, jump tables, the stack pointer, variable arguments and intrinsics."""

from __future__ import annotations

from mirtool.ir import Imm, Intrinsic, JumpTableRef, MemoryOperand, PseudoSource, Type
from mirtool.machine import Machine
from mirtool.passes.legalize.site import KEEP, Site
from mirtool.semantics.registry import INTRINSIC_OPCODES
from mirtool.transform.accesses import size_of
from mirtool.transform.policy import S32, S64, Policy, accept, custom, fit, legal, lower, only
from mirtool.transform.rewrite import Replacement

from .calls import abi_of
from .clauses import P0

_TABLE_ENTRIES = {"custom32": S32, "label-difference32": S32, "block-address": S64}
_SLOT = 8


def add_rules(policy: Policy, machine: Machine) -> None:
    on = policy.on
    on("G_BR", "G_FENCE", "G_TRAP", "G_DEBUGTRAP", "G_INVOKE_REGION_START")(accept)
    on("G_BRCOND")(legal(S64), fit(64))
    on("G_BRINDIRECT")(legal(P0))
    on("G_BRJT")(only(custom(_jump_through_table), P0))
    on("G_STACKSAVE", "G_STACKRESTORE", "G_DYN_STACKALLOC")(only(lower, P0))
    on("G_VASTART")(only(custom(_start_arguments), P0))
    on("G_VAARG")(custom(_next_argument))
    on("G_PREFETCH")(custom(lambda at, *_: ()))
    on(*INTRINSIC_OPCODES)(custom(_intrinsic))


def _load(at: Site, address: str, type: Type, align: int | None = None) -> str:
    return at.emit("G_LOAD", address, type=type, memory=[MemoryOperand(True, False, type, align=align)])


def _store(at: Site, value: str, address: str) -> tuple[()]:
    at.emit_into("G_STORE", [], value, address, memory=[MemoryOperand(False, True, at.type_of(value))])
    return ()


def _jump_through_table(at: Site, table: str, _which: JumpTableRef, index: str) -> Replacement:
    kind = str(at.function.header.mapping("jumpTable").get("kind"))
    entry = _TABLE_ENTRIES.get(kind)
    if entry is None:
        return None
    offset = at.emit("G_SHL", at.resize(index, 64, "G_ZEXT"), size_of(at.function, entry).bit_length() - 1)
    access = MemoryOperand(True, False, entry, PseudoSource("jump-table"))
    load = "G_LOAD" if entry == S64 else "G_SEXTLOAD"
    word = at.emit(load, at.emit("G_PTR_ADD", table, offset), type=S64, memory=[access])
    is_relative = kind == "label-difference32"
    target = at.emit("G_PTR_ADD", table, word) if is_relative else at.emit("G_INTTOPTR", word, type=P0)
    at.emit_into("G_BRINDIRECT", [], target)
    return ()


def _start_arguments(at: Site, cursor: str) -> Replacement:
    """The first variable argument is in the registers' save area, or else after the named ones on the stack.

    `varArgsFrameIndex` cannot tell: llc numbers fixed objects backwards each time that it reads and writes them.
    """
    fixed = [each for each in at.function.frame.objects if each.ref.fixed]
    saved = [each for each in fixed if each.offset < 0 and each.offset + each.size == 0]
    first = max(saved or fixed, key=lambda each: each.offset, default=None)
    return None if first is None else _store(at, at.emit("G_FRAME_INDEX", first.ref, type=P0), cursor)


def _next_argument(at: Site, cursor: str, alignment: Imm) -> str | None:
    size = size_of(at.function, at.type)
    if size > 2 * _SLOT:
        return None
    address, align = _load(at, cursor, P0), max(_SLOT, min(alignment.value, abi_of(at.function).stack_alignment))
    if align > _SLOT:
        address = at.emit("G_PTRMASK", at.offset_pointer(address, align - 1), at.make_constant(-align, S64))
    _store(at, at.offset_pointer(address, size + -size % _SLOT), cursor)
    return _load(at, address, at.type, align)


def _intrinsic(at: Site, intrinsic: Intrinsic, *sources: object) -> Replacement:
    registers = [source for source in sources if isinstance(source, str)]
    if intrinsic.name.startswith("llvm.va_copy"):
        return _store(at, _load(at, registers[1], P0), registers[0])
    fits = all(at.type_of(register) in (S64, P0) for register in [*at.results, *registers])
    return KEEP if fits and intrinsic.name.startswith("llvm.riscv.") else None
