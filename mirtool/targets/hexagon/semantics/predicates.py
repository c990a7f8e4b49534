"""Comparisons, which set all eight bits of a predicate alike; logic on predicates; and selection by them."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .bit_fields import bit_mask
from .operands import BYTE, HALF, WORD, write
from .table import OPERATIONS, SEMANTICS, Formula, Operation, define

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
