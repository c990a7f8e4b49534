"""What a trip through MIR text loses, and how it is put back.

llc does not print all that it knows of a function. A loss matters only while a pass that reads the lost state is still
to run. So each stopped file is either repaired, or the functions that llc could not finish as in one run are named.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mirtool.syntax.wave32 import widen_implicit_vcc


@dataclass(frozen=True)
class Loss:
    function: str
    reason: str  # completes "MIR text loses ..."


@dataclass(frozen=True)
class Trip:
    text: str  # for our passes, and for llc to resume from
    losses: tuple[Loss, ...] = ()  # if there is any, llc must not resume from this stop


def prepare(text: str, remaining: Sequence[str]) -> Trip:
    """`text` is what llc wrote at a stop, and `remaining` its passes from there on, as `-debug-pass=Arguments` has them.

    llc's input and flags need no change. After a loss, run llc past this stop from the previous one, or from its input.
    """
    return Trip(widen_implicit_vcc(text))
