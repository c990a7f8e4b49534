"""Which two neighbours llc joins into one dual-issue instruction, by the manual's rules for VOPD."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.passes.schedule.model import Op

from ..legality import literals

_SECOND_ONLY = frozenset({"V_ADD_U32_e32", "V_LSHLREV_B32_e32", "V_AND_B32_e32"})
_EITHER = (
    *("FMAC_F32", "MUL_F32", "ADD_F32", "SUB_F32", "SUBREV_F32", "MUL_LEGACY_F32", "MAX_F32", "MIN_F32"),
    *("MOV_B32", "CNDMASK_B32", "DOT2C_F32_F16"),
)
DUAL_OPCODES = _SECOND_ONLY | {"V_FMAAK_F32", "V_FMAMK_F32", *(f"V_{name}_e32" for name in _EITHER)}
BANKS = (2, 4, 4, 2)  # of the result and of each source; the two halves may not use the same one


class Half(NamedTuple):
    is_second_only: bool
    banks: int  # four bits for each operand
    literals: frozenset[Operand]
    scalars: frozenset[str]


class IssueOp(Op):
    __slots__ = (
        *("operands", "unit", "scalar_reads", "scalar_writes"),
        *("keeps_bits", "needs", "live_after", "half", "pairs"),
    )

    operands: tuple[Operand, ...]  # the instruction's, or a draft of them
    unit: int
    scalar_reads: int  # with the implicit `vcc`
    scalar_writes: int
    keeps_bits: bool  # whether its result may hold a part of the register's old value
    needs: int  # the registers whose values matter to it
    live_after: int  # in the old order
    half: Half | None
    pairs: dict[IssueOp, IssueOp | None]  # the two as one, by the instruction above it


def half_of(inst: Instruction, operands: Sequence[Operand]) -> Half:
    banks, scalars, constants = 0, set(), set()
    for position, operand in enumerate(operands[: len(inst.info.operands)]):
        if type(operand) is not Reg:
            if position > 1 or type(operand) is not Imm or not -16 <= operand.value <= 64:
                constants = literals(inst.block.function.machine, inst.info, operands)
        elif operand.name.startswith("$vgpr"):
            banks |= 1 << 4 * position + int(operand.name[5:]) % BANKS[position]
        else:
            scalars.add(operand.name)
    if inst.opcode == "V_CNDMASK_B32_e32":
        scalars.add("$vcc_lo")
    return Half(inst.opcode in _SECOND_ONLY, banks, frozenset(constants), frozenset(scalars))


def may_pair(above: IssueOp, below: IssueOp) -> bool:
    """Whether the two fit one instruction, banks aside."""
    first, second = above.half, below.half
    if first is None or second is None or above.all_writes & below.all_reads:
        return False
    if first.is_second_only and second.is_second_only:
        return False
    constants = len(first.literals | second.literals)
    return constants <= 1 and constants + len(first.scalars | second.scalars) <= 2


def clashes(above: IssueOp, below: IssueOp) -> list[int]:
    """The positions of the operands that share a bank."""
    shared = above.half.banks & below.half.banks if above.half and below.half else 0
    return [position for position in range(len(BANKS)) if shared >> 4 * position & 15] if shared else []
