"""The ranges of RISC-V's immediates, from the unprivileged specification."""

from functools import cache

from mirtool.checks.immediates import Field, Fields, look_up, one_of, signed, unsigned
from mirtool.machine import Opcode

_TABLE: dict[str, list[Field]] = {
    r"ADDIW?|SLTIU?|ANDI|ORI|XORI|JALR|PseudoBRIND\w*": [signed(12)],
    r"L[BHW]U?|LD|S[BHWD]|F[LS][HWDQ]": [signed(12)],
    r"LUI|AUIPC": [unsigned(20)],
    r"S(LL|RL|RA)IW|RORIW": [unsigned(5)],
    r"S(LL|RL|RA)I|SLLI_UW|RORI|B(CLR|SET|INV|EXT)I": [unsigned(6)],
    r"CSRR[WSC]": [unsigned(12)],
    r"CSRR[WSC]I": [unsigned(12), unsigned(5)],
    r"FENCE": [unsigned(4), unsigned(4)],
    r"F(ADD|SUB|MUL|DIV|SQRT|N?MADD|N?MSUB|CVT)_\w+": [one_of(0, 1, 2, 3, 4, 7)],  # the rounding mode
    r"(Pseudo)?VSETIVLI": [unsigned(5), unsigned(10)],
}


@cache
def fields_of(info: Opcode) -> Fields:
    return look_up(_TABLE, info)
