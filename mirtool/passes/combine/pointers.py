"""Chains of `G_PTR_ADD`. A constant offset moves outwards, where an addressing mode can take it."""

from __future__ import annotations

from mirtool.ir import Pointer
from mirtool.semantics.value import ones, signed

from .registry import rule
from .site import Site

_SHORT_OFFSETS = range(-256, 2048)  # what the common addressing modes all hold


@rule("G_PTR_ADD", folds=True)
def zero_offset(at: Site, pointer: str, offset: str) -> str | None:
    """p + 0 = p"""
    return pointer if at.constant(offset) == 0 else None


@rule("G_PTR_ADD")
def offset_chain(at: Site, pointer: str, offset: str) -> str | None:
    """(p + C) + D = p + (C + D)"""
    inner, second = at.definition(pointer, "G_PTR_ADD"), at.constant(offset)
    if inner is None or second is None:
        return None
    base, inner_offset = inner.reg(1).name, inner.reg(2).name
    first, bits = at.constant(inner_offset), at.width_of(offset)
    if first is None or at.width_of(inner_offset) != bits:
        return None
    total = signed(first, bits) + signed(second, bits)
    if not at.has_one_use(pointer) and signed(second, bits) in _SHORT_OFFSETS and total not in _SHORT_OFFSETS:
        return None  # a shared base with short offsets is cheaper than a long offset for each access
    wraps = total != signed(total & ones(bits), bits)
    flags = [flag for flag in at.flags if flag in inner.flags and (flag == "nuw" or not wraps)]
    return at.emit("G_PTR_ADD", base, at.make_constant(total, at.type_of(offset)), flags=flags)


@rule("G_PTR_ADD")
def offset_out_of_base(at: Site, pointer: str, index: str) -> str | None:
    """(p + C) + x = (p + x) + C"""
    inner = at.match(pointer, "G_PTR_ADD")
    if not inner or not at.has_one_use(pointer) or at.constant(inner[1]) is None or at.constant(index) is not None:
        return None
    return at.emit("G_PTR_ADD", at.emit("G_PTR_ADD", inner[0], index), inner[1])


@rule("G_PTR_ADD")
def offset_out_of_index(at: Site, pointer: str, index: str) -> str | None:
    """p + (x + C) = (p + x) + C"""
    inner = at.match(index, "G_ADD")
    if not inner or not at.has_one_use(index) or at.constant(inner[1]) is None:
        return None
    if at.width_of(index) != at.width_of(pointer):
        return None
    return at.emit("G_PTR_ADD", at.emit("G_PTR_ADD", pointer, inner[0]), inner[1])


@rule("G_PTR_ADD")
def absolute_address(at: Site, pointer: str, offset: str) -> str | None:
    """null + x = inttoptr x; inttoptr C + D = inttoptr (C + D)"""
    if at.type != Pointer(0) or at.width_of(offset) != at.width:
        return None
    if at.constant(pointer) == 0:
        return at.emit("G_INTTOPTR", offset, type=at.type)
    cast = at.match(pointer, "G_INTTOPTR")
    if not cast or (base := at.constant(cast[0])) is None or (step := at.constant(offset)) is None:
        return None
    return at.emit("G_INTTOPTR", at.make_constant(base + step, at.type_of(offset)), type=at.type)
