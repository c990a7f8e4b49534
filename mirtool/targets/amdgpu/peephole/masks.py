"""Which lane mask lives in vcc, and which way round.

A compare is half as long if it writes vcc, and so is a select that reads vcc and has a VGPR as its second source; only
such a select can be half of a dual issue. So a mask takes vcc where that is free, or where the masks that it drives
out lose less than it gains. A compare that only selects read may also be inverted, which exchanges their sources.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from mirtool.ir import Instruction, Reg
from mirtool.machine import Opcode
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..instructions import vcc_name
from .forms import named_operands, shortest, swapped
from .lives import Life, Renaming, first_maker, is_vacant, life_of, replace_all, span
from .site import Draft, Site, words

_COMPARE = re.compile(r"V_CMP_(\w+?)(_([FIU])\d\d\w*)")
_INTEGER_OPPOSITES = {"LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT", "EQ": "NE", "NE": "EQ"}
_FLOAT_OPPOSITES = {"O": "U", "U": "O"} | {
    first: second
    for name in ("LT", "LE", "GT", "GE", "EQ", "LG")
    for first, second in ((name, f"N{name}"), (f"N{name}", name))
}
_MOST_DRIVEN_OUT = 3


class _Plan(NamedTuple):
    gain: int  # in bytes
    drafts: dict[Instruction, Draft]


@cache
def _opposite(opcode: str) -> str | None:
    found = _COMPARE.fullmatch(opcode)
    other = found and (_FLOAT_OPPOSITES if found[3] == "F" else _INTEGER_OPPOSITES).get(found[1])
    return f"V_CMP_{other}{found[2]}" if found and other else None


def _may_invert(at: Site, life: Life) -> bool:
    """Lanes that were off at the compare are zero either way, so the selects must have the same lanes."""
    maker = life.makers[0]
    if not life.readers or _opposite(maker.opcode) is None or len(life.makers) > 1:
        return False
    if maker.info.may_raise_fp_exception and "nofpexcept" not in maker.flags:
        return False
    cells = at.cells_of(life.register)
    for reader in life.readers:
        sources = at.cells_of(reader.named("src0")) | at.cells_of(reader.named("src1"))
        if not reader.opcode.startswith("V_CNDMASK_B32_e") or sources & cells:
            return False
    return not at.between(maker, life.last)[1] & at.cells.exec


def _plan(at: Site, life: Life, register: str, *, invert: bool) -> _Plan | None:
    renaming, drafts, gain = Renaming(at).move(life, register), {}, 0
    for inst in dict.fromkeys((*life.makers, *life.readers)):
        operands = renaming.operands(inst)
        draft = None
        if at.effects(inst).is_plain and inst.opcode.endswith(("_e32", "_e64")) and "FMAS" not in inst.opcode:
            opcode, named = named_operands(inst, operands)
            if invert:
                is_compare = inst is life.makers[0]
                opcode, named = (_opposite(opcode) or "", named) if is_compare else (opcode, swapped(named))
            draft = shortest(at, opcode, named, inst)
        elif not invert and not inst.in_bundle and renaming.fits(inst, operands):
            draft = Draft(inst.info, tuple(operands), at.size(inst))
        if draft is None:
            return None
        drafts[inst] = draft
        gain += at.size(inst) - draft.size
    return _Plan(gain, drafts)


def _best_plan(at: Site, life: Life, register: str) -> _Plan | None:
    plans = [_plan(at, life, register, invert=False)] if register != life.register else []
    if _may_invert(at, life) and any(not at.is_vector(reader.named("src1")) for reader in life.readers):
        plans.append(_plan(at, life, register, invert=True))
    return max(filter(None, plans), key=lambda plan: plan.gain, default=None)


def _makes_mask(info: Opcode) -> bool:
    return info.name.startswith(("V_CMP_", "V_ADD_CO_", "V_SUB_CO_", "V_SUBREV_CO_")) or bool(
        re.fullmatch(r"S_(AND|OR|XOR|ANDN2|ORN2|XNOR|NAND|NOR|CSELECT)_B(32|64)", info.name)
    )


@rule(_makes_mask)
def mask_in_vcc(at: Site) -> Replacement:
    """A mask moves to vcc, or is inverted there, if the code gets shorter."""
    vcc = vcc_name(at.machine.wave_size)
    mask = named_operands(at.inst, at.inst.operands)[1].get("sdst")
    if not isinstance(mask, Reg) or not (mask.name == vcc or len(words(mask.name)) * 32 == at.machine.wave_size):
        return None
    life = life_of(at, at.inst, mask.name)
    if life is None or not any("VALU" in inst.info.traits for inst in (at.inst, *life.readers)):
        return None
    plan = _best_plan(at, life, vcc)
    if plan is None or plan.gain <= 0:
        return None
    is_free = mask.name == vcc or (is_vacant(at, vcc, life) and _may_take_vcc(at))
    if not (is_free or _drive_out(at, life, plan.gain)):
        return None
    replace_all(at, plan.drafts)
    return IN_PLACE


def _may_take_vcc(at: Site) -> bool:
    """Before gfx10, vcc counts among a function's SGPRs if it is used at all."""
    vcc = at.cells_of("$vcc")
    return at.machine.generation >= 10 or any(at.effects(inst).writes & vcc for inst in (*at.above(), *at.below()))


def _rivals(at: Site, life: Life) -> list[Life] | None:
    """The lives in vcc that overlap this one; None if one of them is not known in full."""
    vcc, first = vcc_name(at.machine.wave_size), life.makers[0]
    cells, code = at.cells_of(vcc), span(at, life)
    if code is None or at.effects(first).writes & cells:
        return None
    makers = [] if at.is_dead(vcc, first) else [first_maker(at, vcc, first)]
    makers += [
        inst for inst in code if at.effects(inst).writes & cells and (inst is not life.last or inst in life.makers)
    ]
    found: list[Life] = []
    for maker in makers:
        if any(maker in rival.makers for rival in found):
            continue
        if maker is None or len(found) == _MOST_DRIVEN_OUT or at.effects(maker).ends & at.cells_of("$vcc") != cells:
            return None
        if (rival := life_of(at, maker, vcc)) is None:
            return None
        found.append(rival)
    return found


def _drive_out(at: Site, life: Life, gain: int) -> bool:
    """Moves the rivals to free SGPRs, if they lose less than `gain`."""
    drafts: dict[Instruction, Draft] = {}
    members, taken = {*life.makers, *life.readers}, 0
    for rival in _rivals(at, life) or ():
        candidates = at.room.candidates("sgpr", at.machine.wave_size // 32)
        plan = _best_plan(at, rival, life.register)  # any SGPR costs the same
        if plan is None or (gain := gain + plan.gain) <= 0 or not members.isdisjoint(plan.drafts):
            return False
        free = next((name for name, cells in candidates if not cells & taken and is_vacant(at, name, rival)), None)
        if free is None or (plan := _best_plan(at, rival, free)) is None:
            return False
        taken |= at.cells_of(free)
        members.update(plan.drafts)
        drafts |= plan.drafts
    replace_all(at, drafts)
    return bool(drafts)
