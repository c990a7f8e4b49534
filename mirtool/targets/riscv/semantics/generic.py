"""The generic opcodes that only RISC-V has. Those on words read 32 bits of each source, and sign-extend the result."""

from __future__ import annotations

from functools import partial

from mirtool.semantics import floats
from mirtool.semantics.generic import elementwise, float_bits, integers
from mirtool.semantics.generic.elementwise import Context, Operation
from mirtool.semantics.generic.operands import require
from mirtool.semantics.value import Value

from .library import SEMANTICS

_TOWARDS_ZERO = 1


def _on_words(opcode: str, at: Context, *sources: Value) -> Value:
    require(all(source.bits >= 32 for source in sources) and at.bits >= 32)
    words = [source.trunc(32) for source in sources]
    if opcode in ("G_SHL", "G_LSHR", "G_ASHR"):
        words[1] &= 31
    result = integers.OPERATIONS[opcode](Context([32], at.flags, at.true, at.undefined_if, at.arbitrary), *words)
    assert isinstance(result, Value)
    return result.extend(at.bits, True)


def _convert_to_word(is_signed: bool, at: Context, value: Value, rounding: int) -> Value:
    """It saturates, and takes a NaN for the largest number."""
    require(rounding == _TOWARDS_ZERO and at.bits >= 32)
    word = value.call(floats.to_integer(floats.format_of(value.bits), 32, is_signed), 32)
    return float_bits.is_nan(value).select(0x7FFFFFFF if is_signed else -1, word).extend(at.bits, True)


def _classify(at: Context, value: Value) -> Value:
    """One bit for each class from minus infinity up to plus infinity, then the signalling and the quiet NaN."""
    require(at.bits >= 10)
    result = float_bits.is_in_classes(value, 1 << 2).zext(at.bits)
    for bit in range(1, 10):
        result = float_bits.is_in_classes(value, 1 << (bit + 2) % 10).select(1 << bit, result)
    return result


_OPERATIONS: dict[str, Operation] = {
    "G_SLLW": partial(_on_words, "G_SHL"),
    "G_SRLW": partial(_on_words, "G_LSHR"),
    "G_SRAW": partial(_on_words, "G_ASHR"),
    "G_ROLW": partial(_on_words, "G_ROTL"),
    "G_RORW": partial(_on_words, "G_ROTR"),
    "G_DIVW": partial(_on_words, "G_SDIV"),
    "G_DIVUW": partial(_on_words, "G_UDIV"),
    "G_REMUW": partial(_on_words, "G_UREM"),
    "G_CLZW": partial(_on_words, "G_CTLZ"),
    "G_CTZW": partial(_on_words, "G_CTTZ"),
    "G_FCVT_W_RV64": partial(_convert_to_word, True),
    "G_FCVT_WU_RV64": partial(_convert_to_word, False),
    "G_FCLASS": _classify,
}
for _opcode, _operation in _OPERATIONS.items():
    SEMANTICS.opcode(_opcode)(elementwise.meaning(_operation))
