"""The ranges of AArch64's immediates as MIR holds them: offsets are scaled, and masks and shifts are encoded."""

from functools import cache

from mirtool.checks.immediates import Field, Fields, between, look_up, one_of, signed, unsigned
from mirtool.machine import Opcode

_CONDITION = _FLAGS = unsigned(4)
_SHIFT_KINDS = ("lsl", "lsr", "asr", "ror")
_EXTENSION = Field({kind << 3 | shift for kind in range(8) for shift in range(5)}, "8 times an extension, plus 0 to 4")


def _shift(bits: int, kinds: int) -> Field:
    values = {kind << 6 | amount for kind in range(kinds) for amount in range(bits)}
    starts = ", ".join(f"{kind << 6} ({name})" for kind, name in enumerate(_SHIFT_KINDS[:kinds]))
    return Field(values, f"a shift of 0 to {bits - 1}, added to one of {starts}")


def _mask(bits: int) -> Field:
    """N:immr:imms. N and the leading ones of imms give the element's size, and its run of ones must not fill it."""
    sizes = [size for size in (2, 4, 8, 16, 32, 64) if size <= bits]
    runs = [size // 64 << 12 | -2 * size & 63 | length for size in sizes for length in range(size - 1)]
    return Field({run | rotation << 6 for run in runs for rotation in range(64)}, f"an encoded mask of {bits} bits")


@cache
def _table() -> dict[str, list[Field]]:
    table = {
        r"(ADD|SUB)S?[WX]ri": [unsigned(12)._replace(is_tolerated=True), one_of(0, 12)],
        r"(ADD|SUB)S?[WX]rx(64)?": [_EXTENSION],
        r"(LDRS?|STR)[BHWXSDQ]+ui": [unsigned(12)],
        r"(LDURS?|STUR)[BHWXSDQ]+i|(LDRS?|STR)[BHWXSDQ]+(pre|post)": [signed(9)],
        r"(LD|ST)N?P(SW|[WXSDQ])(i|pre|post)": [signed(7)],
        r"(LDRS?|STR)[BHWXSDQ]+ro[WX]": [one_of(0, 1), one_of(0, 1)],
        r"Bcc|CS(EL|INC|INV|NEG)[WX]r|FCSEL[HSD]rrr": [_CONDITION],
        r"CCM[PN][WX]i": [unsigned(5), _FLAGS, _CONDITION],
        r"CCM[PN][WX]r|FCCMPE?[HSD]rr": [_FLAGS, _CONDITION],
        r"FMOV[HSD]i": [unsigned(8)],
    }
    for letter, bits in (("W", 32), ("X", 64)):
        position = between(0, bits - 1)
        table |= {
            rf"(ADD|SUB)S?{letter}rs": [_shift(bits, 3)],
            rf"(ANDS?|BICS?|ORR|ORN|EOR|EON){letter}rs": [_shift(bits, 4)],
            rf"(ANDS?|ORR|EOR){letter}ri": [_mask(bits)],
            rf"MOV[ZNK]{letter}i": [unsigned(16), one_of(*range(0, bits, 16))._replace(is_tolerated=True)],
            rf"[SU]?BFM{letter}ri": [position, position],
            rf"EXTR{letter}rri": [position],
            rf"TBN?Z{letter}": [position],
        }
    for bits in (8, 16, 32, 64):
        lane = between(0, 128 // bits - 1)
        table |= {
            rf"INSvi{bits}lane": [lane, lane],
            rf"INSvi{bits}gpr|[US]MOVvi{bits}(to\d+)?|DUPi{bits}|DUPv\d+i{bits}lane": [lane],
            rf"SHLv\d+i{bits}_shift": [between(0, bits - 1)],
            rf"[SU](SHR|SRA)v\d+i{bits}_shift": [between(1, bits)],
        }
    return table


@cache
def fields_of(info: Opcode) -> Fields:
    return look_up(_table(), info)
