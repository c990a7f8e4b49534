"""Multiplication of words and of half-words, with accumulation."""

from __future__ import annotations

from mirtool.semantics.value import Value

from .operands import HALF, PAIR, WORD, half
from .table import OPERATIONS, SEMANTICS, Formula, Saturated, define, saturate

define("M2_mpyi M2_mpysip M2_mpysmi", lambda left, right: left * right)
define("M2_mpysin", lambda left, right: left * -right)
define("M2_mnaci M2_macsin", lambda total, left, right: total - left * right)
define(
    "M2_maci M2_macsip M4_mpyrr_addi M4_mpyrr_addr M4_mpyri_addi M4_mpyri_addr M4_mpyri_addr_u2",
    lambda total, left, right: total + left * right,
)
define("M2_mpy_up", lambda left, right: left.mul_high(right, is_signed=True))
define("M2_mpyu_up", lambda left, right: left.mul_high(right, is_signed=False))
define("M2_mpysu_up", lambda left, right: (left.sext(PAIR) * right.zext(PAIR)).extract(WORD, WORD))
define("M2_mpy_up_s1", lambda left, right: (left.sext(PAIR) * right.sext(PAIR)).extract(WORD - 1, WORD))
define(
    "M2_dpmpyss_rnd_s0",
    lambda left, right: (left.sext(PAIR) * right.sext(PAIR) + (1 << WORD - 1)).extract(WORD, WORD),
)


@SEMANTICS.family(r"M2_dpmpy(ss|uu)(?:_(acc|nac))?_s0")
def full_product(signs: str, accumulation: str | None) -> Formula:
    def compute(*sources: Value) -> Value:
        left, right = (source.extend(PAIR, signs == "ss") for source in sources[-2:])
        return OPERATIONS[accumulation](sources[0], left * right) if accumulation else left * right

    return Formula(compute)


@SEMANTICS.family(r"M2_mpy(u?)(d?)(?:_(acc|nac))?(_sat)?(_rnd)?_([hl])([hl])_s([01])")
def half_product(
    unsigned: str,
    to_pair: str,
    accumulation: str | None,
    saturates: str | None,
    rounds: str | None,
    first: str,
    second: str,
    shift: str,
) -> Formula:
    bits = PAIR if to_pair or saturates else WORD

    def compute(*sources: Value) -> Value | Saturated:
        left, right = half(sources[-2], first), half(sources[-1], second)
        result = (left.extend(bits, not unsigned) * right.extend(bits, not unsigned)).shl(int(shift))
        if accumulation:
            result = OPERATIONS[accumulation](sources[0].sext(bits), result)
        if rounds:
            result += 1 << HALF - 1
        return saturate(result, WORD, WORD) if saturates else result

    return Formula(compute)
