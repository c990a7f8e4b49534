"""Comparisons, which give a bit for each lane. They are said in the algebra, floats too, so that they can be proved."""

from __future__ import annotations

from functools import partial

from mirtool.semantics import floats
from mirtool.semantics.generic.float_bits import is_nan, magnitude
from mirtool.semantics.value import Value

from .operation import Compute, define

ORDERED: dict[str, Compute] = {
    "F": lambda first, _: first.constant(0, 1),
    "LT": Value.slt,
    "EQ": Value.eq,
    "LE": Value.sle,
    "GT": Value.sgt,
    "LG": Value.ne,
    "GE": Value.sge,
    "O": lambda first, _: first.constant(1, 1),
}
OPPOSITES = {"F": "TRU", "LT": "NLT", "EQ": "NEQ", "LE": "NLE", "GT": "NGT", "LG": "NLG", "GE": "NGE", "O": "U"}
SIGNED = {{"LG": "NE", "O": "T"}.get(name, name): relation for name, relation in ORDERED.items()}
UNSIGNED = {**SIGNED, "LT": Value.ult, "LE": Value.ule, "GT": Value.ugt, "GE": Value.uge}

# The bits of a class mask. The negative classes mirror the positive ones, which start at zero.
SIGNALLING_NAN, QUIET_NAN, NEGATIVE_ZERO, POSITIVE_ZERO = 0, 1, 5, 6


def rank(value: Value) -> Value:
    """A signed integer that is ordered as the float is. Both zeros give 0."""
    size = magnitude(value)
    return value.sign().select(-size, size)


def holds(relation: Compute, first: Value, second: Value) -> Value:
    return relation(rank(first), rank(second)) & ~(is_nan(first) | is_nan(second))


def fails(relation: Compute, first: Value, second: Value) -> Value:
    return ~holds(relation, first, second)


def is_in_class(value: Value, mask: Value) -> Value:
    format, size = floats.format_of(value.bits), magnitude(value)
    least_denormal, least_normal = 1, 1 << format.fraction_bits
    steps = mask.constant(0)
    for bound in (least_denormal, least_normal, format.infinity):
        steps += size.uge(bound).zext(mask.bits)
    number = value.sign().select(NEGATIVE_ZERO - steps, steps + POSITIVE_ZERO)
    nan = size.uge(format.nan).select(mask.constant(QUIET_NAN), SIGNALLING_NAN)
    return mask.lshr(is_nan(value).select(nan, number)).bit(0)


def define_width(bits: int) -> None:
    for kind, relations in {"i": SIGNED, "u": UNSIGNED}.items():
        for name, relation in relations.items():
            define(f"CMP_{name}_{kind.upper()}{bits}", f"{kind}{bits} {kind}{bits} -> m1", relation)
    for name, relation in ORDERED.items():
        define(f"CMP_{name}_F{bits}", f"f{bits} f{bits} -> m1", partial(holds, relation))
        define(f"CMP_{OPPOSITES[name]}_F{bits}", f"f{bits} f{bits} -> m1", partial(fails, relation))
    define(f"CMP_T_F{bits}", f"f{bits} f{bits} -> m1", SIGNED["T"])
    define(f"CMP_CLASS_F{bits}", f"r{bits} u16 -> m1", is_in_class)


for _bits in (16, 32, 64):
    define_width(_bits)
