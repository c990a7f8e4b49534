"""Operations on bits: shifts, fields, permutations and counts, and the predicates that tests and comparisons give."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mirtool.ir import Instruction
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .operands import BYTE, HALF, PAIR, WORD, write
from .table import OPERATIONS, SEMANTICS, Formula, Operation, define

AMOUNT_BITS = 7  # of a register that gives an amount; they are signed

_WIDTH_BITS = 6  # of a register that gives a field's width
_SPLIT_BITS = 5
_BIT_CHANGES = {"set": OPERATIONS["or"], "clr": OPERATIONS["andn"], "toggle": OPERATIONS["xor"]}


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


# Fields, single bits, permutations of bits, and counts.


def _extract(value: Value, width: int, offset: int, is_signed: bool = False) -> Value:
    """Beyond the top of the source there are zeros, so a field that reaches there is never negative."""
    present = min(width, value.bits - offset)
    if not present:
        return value.constant(0)
    return value.extract(offset, present).extend(value.bits, is_signed and present == width)


def _insert(old: Value, field: Value, width: int, offset: int) -> Value:
    present = min(width, old.bits - offset)
    return old.insert(offset, field.trunc(present)) if present else old


define("S2_extractu S2_extractup", _extract, positions=2)
define("S4_extract S4_extractp", lambda value, width, offset: _extract(value, width, offset, True), positions=2)
define("S2_insert S2_insertp", _insert, positions=2)
define("A4_bitspliti", lambda value, width: _extract(value, width, 0).concat(value.lshr(width)), positions=1)


def _low_mask(model: Value, width: Value) -> Value:
    return ~model.constant(-1).shl(width)


@SEMANTICS.family(r"S[24]_extract(u?)p?_rp")
def extract_by_register(unsigned: str) -> Formula:
    """The pair has the width in its high word and the offset in its low one."""

    def compute(value: Value, place: Value) -> Value:
        unused = PAIR - place.extract(WORD, _WIDTH_BITS).zext(PAIR)
        at_top = shift_by_register("lsr", value.zext(PAIR), place).shl(unused)
        return (at_top.lshr(unused) if unsigned else at_top.ashr(unused)).trunc(value.bits)

    return Formula(compute)


def _insert_by_register(old: Value, field: Value, place: Value) -> Value:
    offset = place.trunc(AMOUNT_BITS)
    mask = _low_mask(old, place.extract(WORD, _WIDTH_BITS)).shl(offset)
    return offset.sign().select(0, old & ~mask | field.shl(offset) & mask)


def _split_by_register(value: Value, register: Value) -> Value:
    width = register.trunc(_SPLIT_BITS)
    return (value & _low_mask(value, width)).concat(value.lshr(width))


define("S2_insert_rp S2_insertp_rp", _insert_by_register)
define("A4_bitsplit", _split_by_register)


def bit_mask(position: Value) -> Value:
    """The word with the bit that a register names, or zero if there is no such bit."""
    return shift_by_register("lsl", position.constant(1), position)


@SEMANTICS.family(r"S2_(set|clr|toggle)bit_([ir])")
def change_bit(change: str, position_kind: str) -> Formula:
    if position_kind == "r":
        return Formula(lambda value, position: _BIT_CHANGES[change](value, bit_mask(position)))
    return Formula(lambda value, position: _BIT_CHANGES[change](value, value.constant(1 << position)), positions=1)


def _interleave(value: Value) -> Value:
    bits = value.split(1)
    return join([bit for pair in zip(bits[:WORD], bits[WORD:], strict=True) for bit in pair])


define("A2_swiz", lambda value: value.reverse(BYTE))
define("S2_brev S2_brevp", lambda value: value.reverse())
define("S2_interleave", _interleave)
define("S2_deinterleave", lambda value: join(value.split(1)[::2] + value.split(1)[1::2]))


def _sign_bits(value: Value) -> Value:
    """How many leading bits equal the sign, itself included."""
    return (value ^ value.sign().sext(value.bits)).clz()


_COUNTS: dict[str, Callable[[Value], Value]] = {
    "cl0": lambda value: value.clz(),
    "cl1": lambda value: (~value).clz(),
    "ct0": lambda value: value.ctz(),
    "ct1": lambda value: (~value).ctz(),
    "clb": _sign_bits,
    "popcount": lambda value: value.popcount(),
}


@SEMANTICS.family(rf"S[25]_({'|'.join(_COUNTS)})p?")
def count(kind: str) -> Formula:
    return Formula(lambda value: _COUNTS[kind](value).trunc(WORD))


define("S2_clbnorm S4_clbpnorm", lambda value: value.eq(0).select(0, _sign_bits(value).trunc(WORD) - 1))
define("S4_clbaddi S4_clbpaddi", lambda value, addend: _sign_bits(value).trunc(WORD) + addend)
define("S4_parity S2_parityp", lambda left, right: (left & right).popcount().bit(0).zext(WORD))


# Comparisons, which set all eight bits of a predicate alike; logic on predicates; and selection by them.

RELATIONS: dict[str, Operation] = {
    "eq": lambda left, right: left.eq(right),
    "neq": lambda left, right: left.ne(right),
    "gt": lambda left, right: left.sgt(right),
    "gtu": lambda left, right: left.ugt(right),
    "lte": lambda left, right: left.sle(right),
    "lteu": lambda left, right: left.ule(right),
}


def predicate(holds: Value, negated: object = False) -> Value:
    return (~holds if negated else holds).sext(BYTE)


@SEMANTICS.family(r"C[24]_cmp(n?eq|gtu?|lteu?)[ip]?")
def compare(relation: str) -> Formula:
    return Formula(lambda left, right: predicate(RELATIONS[relation](left, right)))


@SEMANTICS.family(r"A4_cmp([bh])(eq|gtu?)(i?)")
def compare_part(size: str, relation: str, with_constant: str) -> Formula:
    """A constant is compared whole with the extended part."""
    bits = BYTE if size == "b" else HALF
    is_signed = relation == "gt" or (relation == "eq" and size == "h")

    def part(value: Value) -> Value:
        return value.trunc(bits).extend(WORD, is_signed)

    return Formula(
        lambda left, right: predicate(RELATIONS[relation](part(left), right if with_constant else part(right)))
    )


@SEMANTICS.family(r"A4_rcmp(eq|neq)i?")
def compare_into_register(relation: str) -> Formula:
    return Formula(lambda left, right: RELATIONS[relation](left, right).zext(WORD))


@SEMANTICS.family(r"C[24]_(n?)bits(clr|set)i?")
def compare_under_mask(negated: str, wanted: str) -> Formula:
    return Formula(lambda value, mask: predicate(((~value if wanted == "set" else value) & mask).eq(0), negated))


@SEMANTICS.family(r"S[24]_(n?)tstbit_([ir])")
def one_bit(negated: str, position_kind: str) -> Formula:
    if position_kind == "r":
        return Formula(lambda value, position: predicate((value & bit_mask(position)).ne(0), negated))
    return Formula(lambda value, position: predicate(value.bit(position), negated), positions=1)


@SEMANTICS.family(r"C2_(andn?|orn?|xor)")
def logic(operation: str) -> Formula:
    return Formula(OPERATIONS[operation])


define("C2_not", lambda bits: ~bits)
define("C2_any8", lambda bits: predicate(bits.ne(0)))
define("C2_all8", lambda bits: predicate(bits.eq(-1)))
define("C2_tfrpr", lambda bits: bits.zext(WORD))
define("C2_tfrrp", lambda value: value.trunc(BYTE))
define("C2_mask", lambda bits: join([bit.sext(BYTE) for bit in bits.split(1)]))
define(
    "C2_mux C2_muxii C2_muxir C2_muxri PS_pselect",
    lambda bits, if_set, if_clear: bits.bit(0).select(if_set, if_clear),
)


@SEMANTICS.opcode("PS_true", "PS_false")
def constant_predicate(state: State, inst: Instruction) -> None:
    write(state, inst, 0, state.constant(-1 if inst.opcode == "PS_true" else 0, BYTE))
