"""The bits of floating-point literals and of constant-pool entries."""

from __future__ import annotations

import re

from mirtool.ir import TypedFloat
from mirtool.semantics import floats
from mirtool.semantics.state import UnsupportedError
from mirtool.semantics.value import ones

from .operands import require

_FORMATS = {format.name: format for format in (floats.HALF, floats.BFLOAT, floats.SINGLE, floats.DOUBLE)}
# A letter after `0x` marks a type's own bits. Without one, the digits are those of a double.
_RAW = {"H": ("half", 16), "R": ("bfloat", 16), "K": ("x86_fp80", 80), "L": ("fp128", 128), "M": ("ppc_fp128", 128)}
_WORD_DIGITS = 16
_LITERAL = re.compile(r"0x(?P<letter>[HRKLM]?)(?P<digits>[0-9a-fA-F]+)|[-+]?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"i(?P<bits>[1-9][0-9]{0,3}) (?P<value>-?[0-9]{1,1000})")
_VECTOR = re.compile(r"<\d+ x \w+> <(?P<elements>.*)>")


def float_literal(constant: TypedFloat) -> tuple[int, int]:
    """The pattern and its width."""
    found = _LITERAL.fullmatch(constant.literal)
    if found and found["letter"]:
        (type, bits), digits = _RAW[found["letter"]], found["digits"]
        require(type == constant.type, f"{constant} is no constant")
        if bits == 2 * floats.DOUBLE.bits:  # the low word is written first
            digits = digits[_WORD_DIGITS:] + digits[:_WORD_DIGITS]
        return int(digits, 16) & ones(bits), bits
    if not found or constant.type not in _FORMATS:
        raise UnsupportedError(f"the constant {constant} is not modelled")
    format = _FORMATS[constant.type]
    if found["digits"]:
        return _from_double(int(found["digits"], 16) & ones(floats.DOUBLE.bits), format), format.bits
    return format.encode(float(constant.literal)), format.bits


def _from_double(pattern: int, format: floats.Format) -> int:
    """A NaN keeps its sign and its payload."""
    double = floats.DOUBLE
    if not double.is_nan(pattern):
        return format.encode(double.decode(pattern))
    payload = (pattern & ones(double.fraction_bits)) >> (double.fraction_bits - format.fraction_bits)
    return format.sign_bit * bool(pattern & double.sign_bit) | format.infinity | (payload or format.quiet_bit)


def pool_entry(text: str) -> tuple[int, int]:
    """The pattern and the width of a number, or of a vector of numbers, in LLVM IR's spelling."""
    vector = _VECTOR.fullmatch(text)
    pattern = width = 0
    for element in vector["elements"].split(",") if vector else [text]:
        if integer := _INTEGER.fullmatch(element.strip()):
            value, bits = int(integer["value"]), int(integer["bits"])
        else:
            type, _, literal = element.strip().partition(" ")
            value, bits = float_literal(TypedFloat(type, literal))
        pattern |= (value & ones(bits)) << width
        width += bits
    return pattern, width
