"""The constants that an instruction can encode: inline ones, which are free, and literals, which follow it."""

import struct
from functools import cache
from typing import NamedTuple

from mirtool.machine import Machine

INLINE_INTEGERS = range(-16, 65)
INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0)
INVERSE_TWO_PI = {"bf16": 0x3E22, "fp16": 0x3118, "fp32": 0x3E22F983, "fp64": 0x3FC45F306DC9C882}
LITERAL_BITS = 32


class OperandType(NamedTuple):
    """What an operand that takes constants reads."""

    element: str  # "int", "fp" or "bf"
    bits: int  # of one element
    is_packed: bool = False


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value` as a signed number, which is how MIR spells an immediate."""
    sign = 1 << (bits - 1)
    return (value & (2 * sign - 1) ^ sign) - sign


def fits(value: int, bits: int) -> bool:
    """Whether `value` is a signed or an unsigned number of this width."""
    return -(1 << (bits - 1)) <= value < 1 << bits


def is_inline(machine: Machine, value: int, type: OperandType) -> bool:
    """Whether an operand of this type encodes `value` with no literal."""
    if type.bits == 16 and type.element != "int" and not machine.has("16-bit-insts"):
        return False
    if value in INLINE_INTEGERS:
        return True
    if type.bits != 16:
        return signed(value, type.bits) in _inline_patterns(machine, f"fp{type.bits}")
    if type.element == "int":
        # A packed integer operand sees a float constant as its 32 bits.
        return type.is_packed and signed(value, 32) in _inline_patterns(machine, "fp32")
    patterns = _inline_patterns(machine, f"{type.element}16")
    if type.is_packed:
        return signed(value, 32) in INLINE_INTEGERS or (value >> 16 == 0 and _is_float_pattern(value, patterns))
    return fits(value, 16) and signed(value, 16) in patterns


def is_exact_literal(value: int, type: OperandType) -> bool:
    """Whether a literal gives the operand exactly `value`.

    A 64-bit float takes the literal as its high half. A 64-bit integer extends it, with its sign or with zeros by
    opcode, so only a value for which both agree is exact.
    """
    if type.bits <= LITERAL_BITS:
        return fits(value, LITERAL_BITS if type.is_packed else type.bits)
    if type.element == "fp":
        return value % (1 << LITERAL_BITS) == 0
    return 0 <= value < 1 << (LITERAL_BITS - 1)


def _is_float_pattern(half: int, patterns: frozenset[int]) -> bool:
    """A negative inline integer fills the high half of a packed operand with ones; a float leaves it zero."""
    return signed(half, 16) in patterns and signed(half, 16) not in INLINE_INTEGERS


@cache
def _inline_patterns(machine: Machine, float_format: str) -> frozenset[int]:
    bits = int(float_format[2:])
    code = {"fp16": ">e", "bf16": ">f", "fp32": ">f", "fp64": ">d"}[float_format]
    floats = [int.from_bytes(struct.pack(code, number)[: bits // 8]) for number in INLINE_FLOATS]
    if machine.has("inv-2pi-inline-imm"):
        floats.append(INVERSE_TWO_PI[float_format])
    return frozenset([*INLINE_INTEGERS, *(signed(pattern, bits) for pattern in floats)])
