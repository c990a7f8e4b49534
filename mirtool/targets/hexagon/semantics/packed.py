"""The simple operations on bytes, half-words and words that share a general register or a pair."""

from __future__ import annotations

from mirtool.semantics.value import Value, join

from .operands import BYTE, HALF, PAIR, WORD
from .shifts import BY_CONSTANT
from .table import OPERATIONS, SEMANTICS, Formula, define

_BITS = {"b": BYTE, "h": HALF, "w": WORD}


def _alternate(even: list[Value], odd: list[Value]) -> Value:
    return join([part for pair in zip(even, odd, strict=True) for part in pair])


@SEMANTICS.family(r"A2_s?v(add|sub)(?:u(?=b))?((?<=u)b|h|w)")
def add_elements(operation: str, size: str) -> Formula:
    bits = _BITS[size]
    return Formula(lambda left, right: join(list(map(OPERATIONS[operation], left.split(bits), right.split(bits)))))


@SEMANTICS.family(r"S2_(asl|asr|lsr)_i_v([hw])")
def shift_elements(kind: str, size: str) -> Formula:
    return Formula(
        lambda value, amount: join([BY_CONSTANT[kind](part, amount) for part in value.split(_BITS[size])]), 1
    )


@SEMANTICS.family(r"S2_v([sz])xt([bh])[hw]")
def extend_elements(kind: str, size: str) -> Formula:
    bits = _BITS[size]
    return Formula(lambda value: join([part.extend(2 * bits, kind == "s") for part in value.split(bits)]))


@SEMANTICS.family(r"S2_vtrun([eo])(hb|wh)")
def truncate_elements(parity: str, sizes: str) -> Formula:
    """Of two sources, the first gives the high part."""
    return Formula(lambda *sources: join(join(sources[::-1]).split(_BITS[sizes[1]])[parity == "o" :: 2]))


define("S2_vsplatrb", lambda value: join([value.trunc(BYTE)] * (WORD // BYTE)))
define("S2_vsplatrh", lambda value: join([value.trunc(HALF)] * (PAIR // HALF)))
define("S2_packhl", lambda odd, even: _alternate(even.split(HALF), odd.split(HALF)))


@SEMANTICS.family(r"S2_shuff([eo])([bh])")
def shuffle(parity: str, size: str) -> Formula:
    def chosen(value: Value) -> list[Value]:
        return value.split(_BITS[size])[parity == "o" :: 2]

    return Formula(lambda odd, even: _alternate(chosen(even), chosen(odd)))
