"""What a GPU cannot encode or run, beyond the operands' classes."""

from __future__ import annotations

import re

from mirtool.ir import Function, Imm, Instruction, Reg
from mirtool.targets.amdgpu.legality import FREE_SCALARS, IMPLICIT_BUS_READS, is_scalar, operands_problem

from .common import Problems, error_at, tables_apply

_FIRST_WITHOUT_GDS = 12
_DUAL_BUS_LIMIT = 2
_SCALAR_STORE_WITH_OFFSET = re.compile(r"S_(BUFFER_|SCRATCH_)?STORE_\w+_SGPR")


def check_amdgpu(function: Function) -> Problems:
    machine = function.machine
    if machine.arch != "amdgpu" or not tables_apply(function) or not machine.cpu or machine.unknown_cpu:
        return
    for inst in function.instructions():
        if inst.info.is_opaque or inst.info.is_generic:
            continue
        if problem := operands_problem(function, inst.info, inst.operands):
            yield inst.error(problem)
        if inst.opcode.startswith("V_DUAL_"):
            yield from _check_dual_issue(function, inst)
        if machine.generation >= _FIRST_WITHOUT_GDS and inst.named("gds") not in (None, Imm(0)):
            yield inst.error(f"{machine.cpu} has no GDS")
        if _SCALAR_STORE_WITH_OFFSET.fullmatch(inst.opcode):
            offset = inst.named("soffset")
            if isinstance(offset, Reg) and offset.name != "$m0":
                yield error_at(inst, offset.name, "a scalar store takes its offset from $m0")


def _check_dual_issue(function: Function, inst: Instruction) -> Problems:
    """The two halves share one constant bus. The tables do not name their sources."""
    scalars = {
        ("$vcc" if use.name == "$vcc_lo" else use.name, use.sub)
        for use in inst.uses
        if (
            use.name in IMPLICIT_BUS_READS
            if use.implicit
            else use.name not in FREE_SCALARS and is_scalar(function, use)
        )
    }
    if len(scalars) > _DUAL_BUS_LIMIT:
        yield inst.error(
            f"{inst.opcode} reads {len(scalars)} scalar values, and the constant bus carries {_DUAL_BUS_LIMIT}"
        )
