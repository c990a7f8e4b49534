"""Shorter encodings: no literal where inline constants make the value, and no VOP3 where VOP2 or VOPC will do."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache

from mirtool.ir import Imm, Reg
from mirtool.machine import Opcode
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..instructions import vcc_name
from ..legality import INLINE_FLOATS, INLINE_INTEGERS, signed
from .forms import named_operands, shortest
from .lives import Renaming, first_maker, is_vacant, life_of, replace
from .site import WORD, Site, reversed_bits

_SHORT = 4
_ACCUMULATING = {"V_FMA_F32_e64": "V_FMAC_F32_e64", "V_FMA_F64_e64": "V_FMAC_F64_e64"}


def _float_bits(number: float) -> int:
    return int.from_bytes(struct.pack(">f", number))


_INLINE = (*(number & WORD for number in INLINE_INTEGERS), *map(_float_bits, INLINE_FLOATS))
_COUNTS = tuple(range(32))
# Those that leave $scc alone come first.
_SCALAR_RECIPES: tuple[tuple[str, tuple[int, ...], tuple[int, ...], Callable[[int, int], int]], ...] = (
    ("S_BFM_B32", _COUNTS, _COUNTS, lambda width, offset: (1 << width) - 1 << offset),
    ("S_MUL_I32", _INLINE[-8:], _INLINE, lambda a, b: a * b),
    ("S_LSHL_B32", _INLINE, _COUNTS, lambda a, count: a << count),
    ("S_LSHR_B32", _INLINE, _COUNTS, lambda a, count: a >> count),
    ("S_XOR_B32", _INLINE[-8:], _INLINE, lambda a, b: a ^ b),
    ("S_ADD_U32", _INLINE[-8:], _INLINE, lambda a, b: a + b),
    ("S_SUB_U32", _INLINE[-8:], _INLINE, lambda a, b: a - b),
)


@cache
def scalar_recipes() -> dict[int, tuple[str, *tuple[int, ...]]]:
    """For each word that one scalar instruction makes of inline constants: its opcode and its sources."""
    found: dict[int, tuple[str, *tuple[int, ...]]] = {reversed_bits(word): ("S_BREV_B32", word) for word in _INLINE}
    for opcode, firsts, seconds, compute in _SCALAR_RECIPES:
        for first in firsts:
            for second in seconds:
                found.setdefault(compute(first, second) & WORD, (opcode, first, second))
    return found


@cache
def vector_recipes() -> dict[int, tuple[str, int]]:
    """Likewise for vectors. A conversion would do for more, but is slower than a move."""
    found = {~word & WORD: ("V_NOT_B32_e32", word) for word in _INLINE}
    return found | {reversed_bits(word): ("V_BFREV_B32_e32", word) for word in _INLINE}


@rule("S_MOV_B32")
def scalar_without_literal(at: Site, source: object) -> Replacement:
    """0x7ff00000 = bfm(11, 20), 0x42000000 = 33 << 25, and so on."""
    if not isinstance(source, Imm) or at.size() == _SHORT:
        return None
    value = signed(source.value, 32)
    if value == signed(value, 16):
        return at.put(at.draft("S_MOVK_I32", at.result, value))
    recipe = scalar_recipes().get(value & WORD)
    draft = recipe and at.draft(recipe[0], at.result, *recipe[1:])
    return at.put(draft) if draft and (not draft.info.implicit_defs or at.is_dead("$scc")) else None


@rule("V_MOV_B32_e32")
def vector_without_literal(at: Site, source: object) -> Replacement:
    """0x80000000 = bfrev(1), -65 = not(64). Not where the move might be half of a dual issue."""
    if not isinstance(source, Imm) or at.size() == _SHORT or at.machine.has("vopd"):
        return None
    recipe = vector_recipes().get(source.value & WORD)
    return at.put(at.draft(recipe[0], at.result, recipe[1])) if recipe else None


def _has_short_form(info: Opcode) -> bool:
    return "VOP3" in info.traits and "e32" in info.related


@rule(_has_short_form)
def short_encoding(at: Site) -> Replacement:
    """VOP2 or VOPC for VOP3, perhaps with the sources exchanged, or with an unread carry in a dead vcc."""
    opcode, named = named_operands(at.inst, at.inst.operands)
    carry, vcc = named.get("sdst"), vcc_name(at.machine.wave_size)
    takes_carry = "vdst" in named and isinstance(carry, Reg) and at.same(named.get("src2"), vcc)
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
