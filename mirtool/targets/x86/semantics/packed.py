"""SSE and AVX logic, and arithmetic on packed integers."""

from __future__ import annotations

import operator
from functools import partial, reduce

from mirtool.semantics.value import Value, join, ones

from .encodings import LANE, Compute, all_or_none, define, each
from .vectors import INTEGER_BITS

_LOGIC: dict[str, Compute] = {
    "AND": lambda _, left, right: left & right,
    "ANDN": lambda _, left, right: ~left & right,
    "OR": lambda _, left, right: left | right,
    "XOR": lambda _, left, right: left ^ right,
}


def _saturated(value: Value, bits: int, is_signed: bool) -> Value:
    """Of a wider, signed number."""
    lowest, highest = (-(1 << bits - 1), ones(bits - 1)) if is_signed else (0, ones(bits))
    return value.smax(lowest).smin(highest).trunc(bits)


def _saturating(function: Compute, is_signed: bool, left: Value, right: Value) -> Value:
    wide = left.bits + 2
    return _saturated(function(left.extend(wide, is_signed), right.extend(wide, is_signed)), left.bits, is_signed)


# The opcode adds the letter of its elements.
_ELEMENTWISE: dict[str, Compute] = {
    "PADD": operator.add,
    "PSUB": operator.sub,
    "PMULL": operator.mul,
    "PMULH": lambda left, right: left.mul_high(right, True),
    "PMULHU": lambda left, right: left.mul_high(right, False),
    "PADDS": partial(_saturating, operator.add, True),
    "PADDUS": partial(_saturating, operator.add, False),
    "PSUBS": partial(_saturating, operator.sub, True),
    "PSUBUS": partial(_saturating, operator.sub, False),
    "PAVG": lambda left, right: (left | right) - (left ^ right).lshr(1),
    "PMINS": Value.smin,
    "PMINU": Value.umin,
    "PMAXS": Value.smax,
    "PMAXU": Value.umax,
    "PABS": Value.abs,
    "PCMPEQ": lambda left, right: all_or_none(left.eq(right), left.bits),
    "PCMPGT": lambda left, right: all_or_none(left.sgt(right), left.bits),
    "PSLLV": Value.shl,
    "PSRLV": Value.lshr,
    "PSRAV": Value.ashr,
}


def _shift(function: Compute, element: int, _: int, value: Value, count: Value | int) -> Value:
    amount = count if isinstance(count, int) else count.trunc(64)
    return join([function(part, amount) for part in value.split(element)])


def _extend(source: int, target: int, is_signed: bool, bits: int, value: Value) -> Value:
    return join([value.extract(source * index, source).extend(target, is_signed) for index in range(bits // target)])


def _pack(source: int, is_signed: bool, first: Value, second: Value) -> Value:
    return join([_saturated(part, source // 2, is_signed) for part in first.concat(second).split(source)])


def _multiply_and_add(left: Value, right: Value) -> Value:
    low, high = (a.sext(32) * b.sext(32) for a, b in zip(left.split(16), right.split(16), strict=True))
    return low + high


def _sum_of_distances(left: Value, right: Value) -> Value:
    pairs = zip(left.split(8), right.split(8), strict=True)
    return reduce(Value.__add__, ((a.umax(b) - a.umin(b)).zext(64) for a, b in pairs))


def _test(_: int, left: Value, right: Value) -> Value:
    return join([(left & right).eq(0), left.constant(0, 1), (~left & right).eq(0)])


for _stem, _function in _LOGIC.items():
    define(f"P{_stem} P{_stem}D {_stem}PS", _function, element=32)
    define(f"P{_stem}Q {_stem}PD", _function, element=64)
for _letter, _bits in INTEGER_BITS.items():
    for _stem, _function in _ELEMENTWISE.items():
        define(_stem + _letter, each(_bits, _function), element=_bits)
    for _stem, _function in {"PSLL": Value.shl, "PSRL": Value.lshr, "PSRA": Value.ashr}.items():
        define(_stem + _letter, partial(_shift, _function, _bits), has_count=True)
    for _wider, _target in INTEGER_BITS.items():
        for _sign in "SZ" * (_target > _bits):
            _function = partial(_extend, _bits, _target, _sign == "S")
            define(f"PMOV{_sign}X{_letter}{_wider}", _function, memory_divisor=_target // _bits)
for _sign in "SU":
    define(f"PACK{_sign}SWB", each(LANE, partial(_pack, 16, _sign == "S")))
    define(f"PACK{_sign}SDW", each(LANE, partial(_pack, 32, _sign == "S")))
define("PMULUDQ", each(64, lambda left, right: left.trunc(32).zext(64) * right.trunc(32).zext(64)), element=64)
define("PMULDQ", each(64, lambda left, right: left.trunc(32).sext(64) * right.trunc(32).sext(64)), element=64)
define("PMADDWD", each(32, _multiply_and_add))
define("PSADBW", each(64, _sum_of_distances))
define("PTEST", _test, sets_flags=True)
