"""The ranges of x86's immediates, scales and displacements."""

from functools import cache

from mirtool.checks.immediates import Field, Fields, either_sign, look_up, one_of, signed, unsigned
from mirtool.ir import NO_REGISTER, Instruction, Reg
from mirtool.machine import Opcode

_ADDRESS = ["memory"] * 5  # base, scale, index, displacement and segment
_SCALE, _DISPLACEMENT = one_of(1, 2, 4, 8), signed(32)
_ARITHMETIC = r"(LOCK_)?(ADD|ADC|SUB|SBB|AND|OR|XOR|CMP|TEST|IMUL|MOV)"
_SUFFIX = r"(_(ND|NF|NF_ND|EVEX|DB))?"
_TABLE: dict[str, list[Field]] = {
    r"JCC_[124]|SETCC[rm]|CMOV(16|32|64)r[rm](_ND)?": [unsigned(4)],
    rf"{_ARITHMETIC}(16|32|64)[rm]+i8{_SUFFIX}": [signed(8)],
    rf"{_ARITHMETIC}64[rm]*i32{_SUFFIX}": [signed(32)],
    **{rf"{_ARITHMETIC}{bits}[rm]*i({bits})?{_SUFFIX}": [either_sign(bits)] for bits in (8, 16, 32)},
    r"MOV32ri64": [either_sign(32)],
    rf"(SH[LR]D?|SAR|RO[LR]|RC[LR]|RORX|BT[CRS]?)\d+[rm]+i8?{_SUFFIX}": [either_sign(8)],
}
_VECTOR_TABLE = {r"\w+[rm]b?i(k|kz)?(_Int)?": [either_sign(8)]}


@cache
def _fixed_fields(info: Opcode) -> tuple[Fields, int | None]:
    """Those of the immediates, and where the address starts."""
    is_vector = any((spec.register_class or "").startswith(("vr", "fr")) for spec in info.operands)
    fields = look_up(_VECTOR_TABLE if is_vector else _TABLE, info)
    if info.name in ("LEA64r", "LEA64_32r"):
        return {}, 1
    kinds = [spec.kind for spec in info.operands]
    return fields, next((at for at in range(len(kinds)) if kinds[at : at + len(_ADDRESS)] == _ADDRESS), None)


def fields_of(inst: Instruction) -> Fields:
    fields, address = _fixed_fields(inst.info)
    if address is None:
        return fields
    index = inst.operands[address + 2]
    scale = {address + 1: _SCALE} if isinstance(index, Reg) and index.name != NO_REGISTER else {}
    return {**fields, **scale, address + 3: _DISPLACEMENT}
