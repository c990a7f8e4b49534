"""`lower-cf`: turns AMDGPU's structured control-flow pseudos into code that edits the exec mask."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Property

from ..base import Log, Pass
from .context import Lowering
from .layout import remove_branches_to_next
from .redundant import remove_redundant_restores
from .skips import drop_short_skips
from .structured import STRUCTURED, lower_structured


@dataclass(frozen=True)
class LowerCf(Pass):
    """Lower SI_IF, SI_ELSE, SI_IF_BREAK, SI_LOOP and SI_END_CF to exec-mask code."""

    name = "lower-cf"
    targets = ("amdgpu",)
    needs = (Property.NO_PHIS,)
    rules = ("simple-if", "merged-mask", "masked-break", "redundant-end-cf", "empty-block", "branch-to-next")

    skip_threshold: int = 0

    def run(self, function: Function, log: Log) -> None:
        pseudos = [inst for block in function.blocks for inst in block if inst.opcode in STRUCTURED]
        if pseudos:
            lowering = Lowering(function, log, self.disabled)
            lower_structured(lowering, pseudos)
            remove_redundant_restores(lowering)
            if self.skip_threshold > 0:
                drop_short_skips(lowering, self.skip_threshold)
            if lowering.allows("branch-to-next"):
                remove_branches_to_next(lowering)
