"""`peephole`: cheaper forms of short sequences, in the code that llc has allocated and scheduled.

The rules run in stages, each one walk of the function. Those that simplify come first, while constants are still
plain moves. Then constants find their cheapest place, and last each instruction its shortest encoding.
"""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function
from mirtool.transform.base import Log, Pass
from mirtool.transform.rewrite import Rules

from ..instructions import INSTRUCTIONS
from . import (
    addresses,
    bases,
    clamps,
    constants,
    copies,
    encodings,
    floats,
    integers,
    masks,
    moves,
    products,
    restores,
    scalars,
    selects,
)
from .site import Site

STAGES = (
    Rules(copies, clamps, selects, floats, integers, products, scalars),
    Rules(moves.held_constant, constants),
    Rules(moves.held_constant, moves.copied_addend),
    Rules(masks, encodings),
    Rules(moves.paired_moves),
    Rules(moves.short_constant),
)
# These also see instructions that are not plain. A scalar base is often held only once its address has moved up.
LAST_STAGES = (Rules(addresses, restores), Rules(bases))
_MOST_REWRITES = 4  # of one instruction in one stage


@dataclass(frozen=True)
class Peephole(Pass):
    """Replace short sequences of AMDGPU instructions with cheaper ones, after register allocation."""

    name = "peephole"
    llc_places = ("after postmisched",)
    targets = ("amdgpu",)
    rules = tuple(dict.fromkeys(name for stage in (*STAGES, *LAST_STAGES) for name in stage.names))

    def run(self, function: Function, log: Log) -> None:
        if not function.machine.wave_size or INSTRUCTIONS.counts_on_distances(function):
            return
        at = Site(function, log)
        for stage in STAGES:
            _walk(at, stage.without(self.disabled))
        for stage in LAST_STAGES:
            _walk(at, stage.without(self.disabled), only_plain=False)
        at.finish()


def _walk(at: Site, rules: Rules, *, only_plain: bool = True) -> None:
    for inst in list(at.function.instructions()):
        left = _MOST_REWRITES
        while (found := rules[inst.info]) and left and inst.placed and (not only_plain or at.effects(inst).is_plain):
            at.move_to(inst)
            left = left - 1 if at.apply(found) else 0
