"""The forms of multiply-add and matrix instructions whose addend need not be their result's register."""

from __future__ import annotations

import re

from mirtool.ir import Imm, Instruction, Operand
from mirtool.machine import Opcode

from .legality import draft_fits

# The 16-bit forms are left out: they differ in what becomes of the other half of the result.
_ACCUMULATING = re.compile(r"V_(?P<kind>MAC|FMAC)(?P<type>(_LEGACY)?_F(32|64))_e(32|64)")
_UNTIED = {"MAC": "MAD", "FMAC": "FMA"}


def convert(inst: Instruction) -> bool:
    """False, with no change, if the GPU has no such form or it cannot take these operands."""
    function = inst.block.function
    info = _untied(inst)
    if info is None:
        return False
    operands: list[Operand]
    if len(info.operands) == len(inst.info.operands):
        operands = list(inst.operands)
    else:
        operands = [*[Imm(0)] * len(info.operands), *inst.operands[len(inst.info.operands) :]]
        for name, position in inst.info.index.items():
            operands[info.index[name]] = inst.operands[position]
    if not draft_fits(function, info, operands):
        return False
    result = inst.reg(0)
    if info.operands[0].early_clobber and any(use.name == result.name for use in inst.uses):
        return False
    operands[0] = result._replace(early_clobber=result.early_clobber or info.operands[0].early_clobber)
    inst.rewrite(info.name, operands)
    return True


def _untied(inst: Instruction) -> Opcode | None:
    machine = inst.block.function.machine
    if form := _ACCUMULATING.fullmatch(inst.opcode):
        name = f"V_{_UNTIED[form['kind']]}{form['type']}_e64"
    elif "IsWMMA" in inst.info.traits:
        name = inst.opcode.replace("_twoaddr", "_threeaddr")
    else:
        name = inst.info.related.get("early_clobber", inst.opcode)
    return machine.opcode(name) if name != inst.opcode and machine.supports(name) else None
