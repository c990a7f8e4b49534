"""Shifts and rotations, alone or combined with another operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mirtool.semantics.value import Value

from .table import OPERATIONS, SEMANTICS, Formula, define

AMOUNT_BITS = 7  # of a register that gives an amount; they are signed


def _rotate(value: Value, amount: int) -> Value:
    kept = value.bits - amount
    return value.extract(kept, amount).concat(value.trunc(kept)) if amount else value


BY_CONSTANT: dict[str, Callable[[Value, int], Value]] = {
    "asl": lambda value, amount: value.shl(amount),
    "asr": lambda value, amount: value.ashr(amount),
    "lsr": lambda value, amount: value.lshr(amount),
    "rol": _rotate,
}


def shift_by_register(kind: str, value: Value, register: Value) -> Value:
    """`kind` is asl, asr, lsl or lsr. A negative amount shifts the other way."""
    amount = register.trunc(AMOUNT_BITS)
    right = value.ashr if kind.startswith("a") else value.lshr
    forward, backward = (value.shl, right) if kind.endswith("l") else (right, value.shl)
    return amount.sign().select(backward(-amount), forward(amount))


@SEMANTICS.family(r"S[26]_(asl|asr|lsl|lsr|rol)_([ir])_[rp](?:_(acc|nac|and|or|xor|xacc))?")
def shift(kind: str, amount_kind: str, accumulation: str | None) -> Formula:
    is_constant = amount_kind == "i"

    def shifted(value: Value, amount: Any) -> Value:
        return BY_CONSTANT[kind](value, amount) if is_constant else shift_by_register(kind, value, amount)

    if accumulation is None:
        return Formula(shifted, int(is_constant))
    combine = OPERATIONS[accumulation]
    return Formula(lambda total, value, amount: combine(total, shifted(value, amount)), int(is_constant))


@SEMANTICS.family(r"S4_(add|sub|and|or)i_(asl|lsr)_ri")
def constant_with_shift(operation: str, kind: str) -> Formula:
    return Formula(lambda constant, value, amount: OPERATIONS[operation](constant, BY_CONSTANT[kind](value, amount)), 1)


define("S2_addasl_rrri", lambda base, index, amount: base + index.shl(amount), positions=1)
define("S4_lsli", lambda constant, amount: shift_by_register("lsl", constant, amount))
define(
    "S2_asr_i_r_rnd S2_asr_i_p_rnd",
    lambda value, amount: (value.ashr(amount).sext(value.bits + 1) + 1).extract(1, value.bits),
    positions=1,
)
