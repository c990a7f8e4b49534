"""Shorter encodings: no VOP3 where VOP2 or VOPC will do."""

from __future__ import annotations

from mirtool.ir import Reg
from mirtool.machine import Opcode
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..instructions import vcc_name
from .forms import named_operands, shortest
from .lives import Renaming, first_maker, is_vacant, life_of, replace
from .site import Site

_ACCUMULATING = {"V_FMA_F32_e64": "V_FMAC_F32_e64", "V_FMA_F64_e64": "V_FMAC_F64_e64"}


def _has_short_form(info: Opcode) -> bool:
    return "VOP3" in info.traits and "e32" in info.related


@rule(_has_short_form)
def short_encoding(at: Site) -> Replacement:
    """VOP2 or VOPC for VOP3, perhaps with the sources exchanged, or with an unread carry in a dead vcc."""
    opcode, named = named_operands(at.inst, at.inst.operands)
    carry, vcc = named.get("sdst"), vcc_name(at.machine.wave_size)
    # From GFX12 on, a vector instruction's write of vcc may cost a wait.
    takes_carry = (
        at.machine.generation < 12 and "vdst" in named and isinstance(carry, Reg) and at.same(named.get("src2"), vcc)
    )
    if takes_carry and at.is_dead(vcc) and (at.cells_of(carry) & at.cells_of("$sgpr_null64") or at.is_dead(carry)):
        named["sdst"] = Reg(vcc, is_def=True)
    draft = shortest(at, opcode, named, at.inst)
    return at.put(draft, keep_flags=True) if draft and draft.size < at.size() else None


@rule(*_ACCUMULATING)
def accumulate_in_place(at: Site) -> Replacement:
    """d = fma(a, b, c) is c = fmac(a, b), if d's life can move to c, or c's life to d."""
    inst, result = at.inst, at.result.name
    named = named_operands(inst, inst.operands)[1]
    addend = named["src2"]
    if not isinstance(addend, Reg) or not at.is_vector(addend) or addend.undef:
        return None
    opcode = _ACCUMULATING[inst.opcode]
    draft = shortest(at, opcode, named | {"vdst": addend._replace(is_def=True)}, inst)
    if draft is None or draft.size >= at.size():
        return None
    if not (at.same(result, addend) or _result_moves(at, addend.name) or _addend_moves(at, addend.name)):
        return None
    draft = shortest(at, opcode, named_operands(inst, inst.operands)[1], inst)
    if draft is not None:
        replace(at, inst, draft.info.name, draft.operands)
    return IN_PLACE


def _result_moves(at: Site, addend: str) -> bool:
    life = life_of(at, at.inst, at.result.name)
    return life is not None and is_vacant(at, addend, life) and Renaming(at).move(life, addend).commit()


def _addend_moves(at: Site, addend: str) -> bool:
    maker = first_maker(at, addend, at.inst)
    life = life_of(at, maker, addend) if maker else None
    if life is None or life.last is not at.inst or not is_vacant(at, at.result.name, life):
        return False
    return Renaming(at).move(life, at.result.name).commit()
