"""`lower-cf`: turns AMDGPU's structured control-flow pseudos into code that edits the exec mask.

`lower-indirect` does its part for indexed register accesses alone, so that SSA code stays SSA.
"""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Instruction, Property
from mirtool.transform.base import Log, Pass
from mirtool.transform.leave_ssa import leave_ssa

from .cleanup import drop_short_skips, remove_branches_to_next, remove_redundant_restores
from .context import Lowering
from .indirect import INDIRECT, is_divergent, lower_indirect
from .kills import KILLS, end_blocks_at_kills, lower_kills
from .older import replace_older
from .structured import STRUCTURED, lower_structured

_KILLING = ("SI_KILL", "SI_DEMOTE")
_ACT_AT_BLOCK_TOP = ("SI_END_CF", "SI_ELSE")


@dataclass(frozen=True)
class LowerCf(Pass):
    """Lower SI_IF, SI_ELSE, SI_LOOP, SI_KILL and their kin to exec-mask code."""

    name = "lower-cf"
    llc_places = ("before phi-node-elimination",)
    targets = ("amdgpu",)
    needs = (Property.NO_PHIS,)
    rules = (
        "simple-if",
        "merged-mask",
        "masked-break",
        "redundant-end-cf",
        "empty-block",
        "branch-to-next",
        "base-register",
        "kill",
    )

    skip_threshold: int = 0

    def run(self, function: Function, log: Log) -> None:
        found = _pseudos(function)
        if not found:
            return
        lowering = Lowering(function, log, self.disabled)
        found = replace_older(lowering, found)
        kills = [inst for inst in found if inst.opcode in KILLS]
        end_blocks_at_kills(lowering, kills)
        lowering.killing_blocks = {inst.block for inst in found if inst.opcode.startswith(_KILLING)}
        pseudos = [inst for inst in found if inst.opcode in STRUCTURED]
        indirect = [inst for inst in reversed(found) if inst.opcode.startswith(INDIRECT)]
        if pseudos or indirect:
            lower_structured(lowering, pseudos)
            remove_redundant_restores(lowering)
            lower_indirect(lowering, indirect)
            if self.skip_threshold > 0:
                drop_short_skips(lowering, self.skip_threshold)
            if lowering.allows("branch-to-next"):
                remove_branches_to_next(lowering)
        if kills:  # last, because the steps above look for them
            lower_kills(lowering, kills)
        if (kills or indirect) and function.header.flag(Property.SSA.value) is not False and function.ssa_violation():
            leave_ssa(function)  # their masks and results are written more than once


class LowerIndirect(Pass):
    """Lower SI_INDIRECT_SRC and SI_INDIRECT_DST, and keep SSA form."""

    name = "lower-indirect"
    llc_places = ("before finalize-isel",)
    targets = ("amdgpu",)
    rules = ("base-register",)

    def run(self, function: Function, log: Log) -> None:
        pseudos: list[Instruction] = []
        for block in function.blocks:
            joins_later = False
            for inst in reversed(block):
                joins_later |= inst.opcode in _ACT_AT_BLOCK_TOP
                if not inst.opcode.startswith(INDIRECT):
                    continue
                if joins_later and not inst.info.is_opaque and is_divergent(inst):
                    log.note(inst.line, f"{inst.opcode} is left: its loop would miss lanes that rejoin in its block")
                else:
                    pseudos.append(inst)
        if pseudos:
            lower_indirect(Lowering(function, log, self.disabled), pseudos, keep_ssa=function.has(Property.SSA))


def _pseudos(function: Function) -> list[Instruction]:
    """The SI_ instructions, without the return that nearly every function has."""
    found = []
    for block in function.blocks:
        inst = block.first
        while inst is not None:  # every instruction of a file passes here, and a generator would double the cost
            if inst.opcode[:3] == "SI_" and inst.opcode != "SI_RETURN":
                found.append(inst)
            inst = inst.next
    return found
