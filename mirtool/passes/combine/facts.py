"""What is certain of a value: its flags, its bounds, and that it is not poison."""

from __future__ import annotations

from mirtool.ir import Pointer, element_of
from mirtool.semantics.value import ones, signed
from mirtool.transform.combiner import Combiner
from mirtool.transform.values import sources

_DEFINED = ("G_CONSTANT", "G_FCONSTANT", "G_FREEZE", "G_FRAME_INDEX", "G_GLOBAL_VALUE")
# Without flags, these make no poison and no undefined bits of their own.
_TOTAL = (
    "G_ADD",
    "G_SUB",
    "G_MUL",
    "G_AND",
    "G_OR",
    "G_XOR",
    "G_ZEXT",
    "G_SEXT",
    "G_TRUNC",
    "G_SEXT_INREG",
    "G_ICMP",
    "G_SMIN",
    "G_SMAX",
    "G_UMIN",
    "G_UMAX",
    "G_BUILD_VECTOR",
)


def has_flag(at: Combiner, register: str, flag: str) -> bool:
    inst = at.definition(register)
    return inst is not None and flag in inst.flags


def is_pointer(at: Combiner, register: str) -> bool:
    return isinstance(element_of(at.type_of(register)), Pointer)


def is_never_poison(at: Combiner, register: str, depth: int = 4) -> bool:
    """Nor undefined."""
    inst = at.definition(register)
    if inst is None or inst.flags or not depth:
        return False
    if inst.opcode not in _TOTAL:
        return inst.opcode in _DEFINED
    read = {source for source in sources(inst) if isinstance(source, str)}
    return all(is_never_poison(at, source, depth - 1) for source in read)


def bounds(at: Combiner, register: str, is_signed: bool) -> tuple[int, int]:
    """The least and the greatest value that an element may have, unless it is poison."""
    known = at.bits(register)
    if not is_signed:
        return known.ones, known.possible
    width = at.width_of(register)
    sign, limit = 1 << (width - 1), ones(width - at.sign_bits(register))
    least = signed(known.ones | (known.possible & sign), width)
    greatest = signed((known.possible & ~sign) | (known.ones & sign), width)
    return max(least, -limit - 1), min(greatest, limit)
