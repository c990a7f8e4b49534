"""Which bits of a 32-bit source an AMDGPU instruction looks at."""

import re

from mirtool.ir import Imm

from .site import Site

WORD = 32
ALL_BITS = (1 << WORD) - 1
_SHIFT = re.compile(r"[SV]_(?P<direction>LSHL|LSHR|ASHR)(?P<reversed>REV)?_[BI](?P<width>32|64)(_e32|_e64)?")
_LOGIC = re.compile(r"[SV]_(?P<operation>AND|OR)_B32(_e32|_e64)?")
_FIXED = (
    (re.compile(r"V_(MUL|MAD|MUL_HI)_[IU]32_[IU]24(_e32|_e64)?"), {"src0": 0xFFFFFF, "src1": 0xFFFFFF}),
    (re.compile(r"V_LSHL_(OR_B|ADD_U)32_e64"), {"src1": WORD - 1}),
    (re.compile(r"V_ALIGNBIT_B32_e64"), {"src2": WORD - 1}),
    (re.compile(r"V_BFE_[IU]32_e64"), {"src1": WORD - 1, "src2": WORD - 1}),
)


def bits_read(at: Site, source: str) -> int:
    """The mask for the operand named `source`, such as `src0`, while the other operands keep their values."""
    opcode = at.inst.opcode
    other = "src1" if source == "src0" else "src0"
    if shift := _SHIFT.fullmatch(opcode):
        if (source == "src0") == bool(shift["reversed"]):
            return int(shift["width"]) - 1
        amount = _amount(at, other)
        if amount is None or int(shift["width"]) != WORD:
            return ALL_BITS
        return ALL_BITS >> amount if shift["direction"] == "LSHL" else ALL_BITS >> amount << amount
    if logic := _LOGIC.fullmatch(opcode):
        return ALL_BITS & ~_known(at, other, 0 if logic["operation"] == "AND" else 1)
    if opcode in ("V_BFE_U32_e64", "V_BFE_I32_e64") and source == "src0":
        offset, width = _amount(at, "src1"), _amount(at, "src2")
        return ALL_BITS if offset is None or width is None else ((1 << width) - 1) << offset & ALL_BITS
    return next((masks.get(source, ALL_BITS) for pattern, masks in _FIXED if pattern.fullmatch(opcode)), ALL_BITS)


def _known(at: Site, source: str, bit: int) -> int:
    """The places at which a source is known to have this bit."""
    operand = at.inst.named(source)
    if isinstance(operand, Imm):
        return (operand.value if bit else ~operand.value) & ALL_BITS
    return sum(1 << place for place, held in enumerate(at.bits_of(operand)) if held == bit)


def _amount(at: Site, source: str) -> int | None:
    ones = _known(at, source, 1)
    return ones % WORD if (ones | _known(at, source, 0)) % WORD == WORD - 1 else None
