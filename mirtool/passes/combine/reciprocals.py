"""Multipliers that stand in for a division by a constant.

Let m = floor(2^p / d) + 1 and e = m * d - 2^p. Then n * m / 2^p exceeds n / d by n * e / (d * 2^p). While n * e < 2^p
that is less than 1 / d, too little to reach the next integer, so both have the same floor.
"""

from __future__ import annotations

from typing import NamedTuple


class Reciprocal(NamedTuple):
    """n / d = (n * multiplier) >> (width + shift)"""

    multiplier: int
    shift: int


def reciprocal_at(divisor: int, width: int, shift: int) -> Reciprocal:
    return Reciprocal((1 << width + shift) // divisor + 1, shift)


def shortest_reciprocal(divisor: int, width: int, largest: int) -> Reciprocal:
    """For dividends up to `largest`. The multiplier can need one bit more than they do.

    Since it errs upwards, a negative dividend down to `-largest` gives one less than the quotient rounded to zero.
    """
    shift = 0
    while True:
        found = reciprocal_at(divisor, width, shift)
        scale = 1 << width + shift
        if (found.multiplier * divisor - scale) * largest < scale:
            return found
        shift += 1
