"""The condition that almost every instruction carries: a code, and the register of the flags."""

from mirtool.ir import NO_REGISTER, Imm, Instruction, Reg

ALWAYS = (Imm(14), Reg(NO_REGISTER))


def is_conditional(inst: Instruction) -> bool:
    codes = (operand for operand, spec in zip(inst.operands, inst.info.operands, strict=False) if spec.is_predicate)
    return next(codes, ALWAYS[0]) != ALWAYS[0]


def opens_block(inst: Instruction) -> bool:
    """IT and VPT give their condition to the next few instructions, whichever those are."""
    return inst.opcode.startswith(("t2IT", "MVE_VPT", "MVE_VPST"))
