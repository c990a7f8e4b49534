"""Rules for integer arithmetic and bits. `tools/superopt.py` finds such rules."""

from __future__ import annotations

import re

from mirtool.ir import Imm, Reg
from mirtool.transform.rewrite import Replacement, rule

from .formulas import absorb, decode, encode, formula, has_formula, may_write_early, result_readers, take_over
from .identities import BITS, as_field, one_constant, one_field, three_sources, unchanged_source
from .site import WORD, Site, Source

_WITH_CARRY = re.compile(r"V_(ADDC|SUBB|SUBBREV)_U32_e(32|64)")
_SIGN = 1 << BITS - 1


@rule(has_formula)
def idle_operation(at: Site) -> Replacement:
    """x + 0 = x, and x & m = x where x has no bits outside m"""
    found = decode(at, at.inst, {})
    if found is None:
        return None
    source = unchanged_source(found)
    match found:
        case ("AND_B32", (int(mask), Reg() as value)) if not _possible_bits(at, value) & ~mask:
            source = value
    return None if source is None else _copy(at, source)


def _copy(at: Site, source: Source) -> Replacement:
    """Virtual registers need no move, where the source has one definition and so outlasts the readers."""
    registers, result = at.function.registers, at.result
    if isinstance(source, Reg) and source.is_virtual and result.is_virtual and not source.sub:
        is_alike = registers.classes[source.name] == registers.classes[result.name]
        if is_alike and registers.definition(source.name) not in (None, at.inst) and (readers := result_readers(at)):
            writes = at.between(at.inst, readers[-1])[1]
            if not writes & (at.cells.exec | at.cells_of(source)):
                registers.replace_uses(result.name, source.name)
                return at.erase()
    return at.erase() if at.same(source, at.result) else at.put(at.draft("V_MOV_B32_e32", at.result, source))


def _possible_bits(at: Site, value: Reg) -> int:
    maker = at.producer(value)
    found = None if maker is None else decode(at, maker, {})
    if found and (field := as_field(found)):
        return sum(1 << place for place, bit in enumerate(field[1]) if bit is not None)
    match found:
        case ("MIN_U32", (int(limit), _)):
            return (1 << limit.bit_length()) - 1
    return WORD


@rule(re.compile(r"V_(AND_B32|LSH[LR]REV_B32|ASHRREV_I32|BFE_[IU]32)_e(32|64)"))
def merge_fields(at: Site) -> Replacement:
    """(x & 0x7fffffff) >> 23 = bfe(x, 23, 8), and any other two shifts, masks or extractions that one can do"""
    return absorb(at, one_field)


@rule(has_formula)
def merge_constants(at: Site) -> Replacement:
    """(x + a) + b = x + (a + b)"""
    return absorb(at, one_constant)


@rule(has_formula)
def fuse_integers(at: Site) -> Replacement:
    """(x << s) + y = lshl_add(x, s, y), and the other operations of three sources"""
    return absorb(at, three_sources)


@rule("V_AND_B32_e32", "V_AND_B32_e64")
def mask_before_shift(at: Site) -> Replacement:
    """(x << s) & m = (x & (m >> s)) << s, so that the sum or union that reads it can take the shift"""
    match decode(at, at.inst, {}):
        case (_, (int(mask), Reg() as shifted)):
            shift = at.producer(shifted, "V_LSHLREV_B32_e32", "V_LSHLREV_B32_e64")
        case _:
            return None
    readers = at.readers(at.inst) if shift and at.is_only_reader(shift) else None
    if shift is None or not readers or len(readers) > 1:
        return None
    reader = readers[0]
    match decode(at, shift, {}), decode(at, reader, {}):
        case (_, (int(steps), value)), ("ADD_U32" | "OR_B32" | "XOR_B32" as name, (Reg() as left, Reg() as right)):
            if (
                steps >= BITS
                or (name == "XOR_B32" and mask != _SIGN)
                or at.definition(at.result, reader) is not at.inst
            ):
                return None
            masking = encode(at, shift.reg(0), formula("AND_B32", mask >> steps, value), {})
            shifting = encode(at, at.result, formula("LSHLREV_B32", steps, shifted), {})
            # To flip the top bit is to add it.
            joining = encode(at, reader.reg(0), formula(name.replace("XOR_B32", "ADD_U32"), left, right), {})
            if masking and shifting and joining and masking.size <= at.size():
                at.forget_debug_values(shift)
                at.put(masking, shift)
                at.put(joining, reader)
                return at.put(shifting)
    return None


@rule(_WITH_CARRY)
def constant_into_carry(at: Site) -> Replacement:
    """(x - 0 - borrow) + k = x - (-k) - borrow, and likewise with a carry"""
    inst = at.inst
    readers = at.readers(inst, at.result)
    if not readers or len(readers) > 1 or inst.named("clamp") not in (None, Imm(0)):
        return None
    reader, constant = readers[0], "src1" if "SUBB_" in at.opcode else "src0"
    match decode(at, reader, {}), inst.named(constant):
        case ("ADD_U32", (int(step), Reg() as value)), Imm(value=old) if at.producer(value, before=reader) is inst:
            if at.is_dead(inst.defs[1]) and may_write_early(at, reader):
                new = old + step if "ADDC" in at.opcode else old - step
                return take_over(at, reader, at.redraft(inst, None, vdst=reader.reg(0), **{constant: new}))
    return None


@rule(re.compile(r"V_MED3_[IU]32_e64"))
def clamp_once(at: Site) -> Replacement:
    """med3(med3(x, a, b), a, b) = med3(x, a, b)"""
    inst = at.inst
    value, *bounds = (inst.named(name) for name in ("src0", "src1", "src2"))
    inner = at.producer(value, at.opcode)
    if inner is None or value is None:
        return None
    for name, bound in zip(("src1", "src2"), bounds, strict=True):
        if not (at.same(inner.named(name), bound) and at.holds(bound, inner)):
            return None
    return _copy(at, value)
