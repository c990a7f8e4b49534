"""`lower-indirect`: the indexed register accesses of `lower-cf` alone, so that SSA code stays SSA."""

from __future__ import annotations

from dataclasses import dataclass

from mirtool.ir import Function, Instruction, Property
from mirtool.transform.base import Log, Pass

from .lower_cf.context import Lowering
from .lower_cf.indirect import INDIRECT, is_divergent, lower_indirect

_ACT_AT_BLOCK_TOP = ("SI_END_CF", "SI_ELSE")


@dataclass(frozen=True)
class LowerIndirect(Pass):
    """Lower SI_INDIRECT_SRC and SI_INDIRECT_DST, and keep SSA form."""

    name = "lower-indirect"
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
