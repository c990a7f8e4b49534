"""The shortest of the encodings that compute the same: VOP3 or not, with the sources in either order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.machine import Opcode

from ..instructions import vcc_name
from ..legality import encoding_of, signed
from .site import Draft, Site

Named = dict[str, Operand]

_EXPONENTS = {16: 0x7C00, 32: 0x7F800000, 64: 0x7FF << 52}
_MULTIPLY_ADD = re.compile(r"V_(?P<kind>MAC|FMAC|MAD|FMA)_(?P<type>F32|F64)_e(32|64)")
_FAMILIES = {"MAC": ("MAD", "MAC"), "MAD": ("MAD", "MAC"), "FMAC": ("FMA", "FMAC"), "FMA": ("FMA", "FMAC")}


def named_operands(inst: Instruction, operands: Sequence[Operand]) -> tuple[str, Named]:
    """The opcode and the operands in the VOP3 form, if there is one, which spells out the masks."""
    info = inst.info
    named = {name: operands[position] for name, position in info.index.items()}
    if not inst.opcode.endswith("_e32") or "e64" not in info.related:
        return inst.opcode, named
    for operand in operands[len(info.operands) :]:
        if isinstance(operand, Reg) and operand.name not in ("$exec", "$mode"):
            named["sdst" if operand.is_def else "src2"] = operand
    return info.related["e64"], named


def swapped(named: Mapping[str, Operand]) -> Named:
    """With `src0` and `src1` exchanged."""
    other = {"src0": "src1", "src1": "src0", "src0_modifiers": "src1_modifiers", "src1_modifiers": "src0_modifiers"}
    return {other.get(name, name): operand for name, operand in named.items()}


def shortest(at: Site, opcode: str, named: Named, place: Instruction) -> Draft | None:
    """For an instruction at `place`. Of equals, the one with the sources in the given order."""
    return min(filter(None, _forms(at, opcode, named, place)), key=lambda draft: draft.size, default=None)


def with_sources(at: Site, inst: Instruction, changes: Named) -> Draft | None:
    """The shortest form of `inst` with other sources. A multiply-add may gain or lose its tie, or take a literal."""
    if inst.opcode.endswith("_e32") and not _is_same_when_short(inst.info):
        return at.redraft(inst, None, **changes) if changes.keys() <= inst.info.index.keys() else None
    opcode, named = named_operands(inst, at.cells.undecorated(inst))
    if len(inst.info.index) != len(inst.info.operands):
        return None
    named |= changes
    found = _MULTIPLY_ADD.fullmatch(opcode)
    if found is None:
        return shortest(at, opcode, named, inst)
    untied, tied = _FAMILIES[found["kind"]]
    drafts = [shortest(at, f"V_{family}_{found['type']}_e64", named, inst) for family in (untied, tied)]
    if found["type"] == "F32" and at.machine.supports(f"V_{untied}AK_F32"):
        drafts.append(_with_literal(at, untied, named))
        if _may_commute(at, inst.info, swapped(named), inst) or _may_commute(at, inst.info, named, inst):
            drafts.append(_with_literal(at, untied, swapped(named)))
    return min(filter(None, drafts), key=lambda draft: draft.size, default=None)


def _with_literal(at: Site, family: str, named: Named) -> Draft | None:
    """a * b + K is `AK`, and a * K + c is `MK`."""
    for suffix, literal, other in ("AK", "src2", "src1"), ("MK", "src1", "src2"):
        if isinstance(value := named[literal], Imm):
            rest = {name: each for name, each in named.items() if name not in ("src1", "src2")}
            return at.draft(f"V_{family}{suffix}_F32", **rest, src1=named[other], imm=signed(value.value, 32))
    return None


def _forms(at: Site, opcode: str, named: Named, place: Instruction) -> Iterator[Draft | None]:
    info = at.machine.opcode(opcode)
    if info is None:
        return
    if (short := _short(at, info, named)) is not None:
        yield short
        return
    yield at.draft(opcode, **named)
    other = at.machine.opcode(info.related["commuted"]) if "commuted" in info.related else None
    if other is not None and "e32" in other.related and _may_commute(at, info, named, place):
        yield _short(at, other, swapped(named))


def _short(at: Site, info: Opcode, named: Named) -> Draft | None:
    short = at.machine.opcode(info.related["e32"]) if "e32" in info.related else None
    second = named.get("src1")
    if short is None or not _is_same_when_short(info):
        return None
    if second is not None and not (isinstance(second, Reg) and at.is_vector(second)):
        return None
    kept = dict(named)
    for name, implied in (("sdst", short.implicit_defs), ("src2", short.implicit_uses)):
        if "$vcc" in implied and not at.same(kept.pop(name, None), vcc_name(at.machine.wave_size)):
            return None
    return at.draft(short.name, **kept)


def _is_same_when_short(info: Opcode) -> bool:
    """The forms of a 16-bit operation may differ in the other half of the result, and in how they name a half."""
    return "16" not in info.name or (info.name.startswith("V_CMP_") and "op_sel" not in info.index)


def _may_commute(at: Site, info: Opcode, named: Named, place: Instruction) -> bool:
    """Of two NaNs, arithmetic gives the first."""
    source = encoding_of(at.machine, info).slots[info.index["src1"]].type
    if source is None or source.element == "int" or info.name.startswith("V_CMP_"):
        return True
    second = named["src1"]
    if isinstance(second, Imm) and -16 <= second.value < 0:
        return False
    value, exponent = at.constant(second, place), _EXPONENTS[source.bits]
    return value is not None and value & exponent != exponent
