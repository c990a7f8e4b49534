"""The two halves of a product as one multiply, whose result needs a pair of registers."""

from __future__ import annotations

from itertools import islice, pairwise
from typing import NamedTuple

from mirtool.ir import Instruction, Reg
from mirtool.transform.rewrite import Replacement, rule

from .site import Draft, Site, joined

_OTHER_HALF = {"V_MUL_LO_U32_e64": "V_MUL_HI_U32_e64", "V_MUL_HI_U32_e64": "V_MUL_LO_U32_e64"}
_PARTNER_DISTANCE = 16


class _Half(NamedTuple):
    inst: Instruction
    readers: list[Instruction]


@rule(*_OTHER_HALF)
def whole_product(at: Site) -> Replacement:
    """mul_lo(x, y) and mul_hi(x, y) are the two words of mad_u64_u32(x, y, 0), which takes as long as either"""
    first, second = at.inst, _other_half(at)
    if second is None or not at.result.is_physical or at.has_hidden_lanes:
        return None
    halves = [
        _Half(inst, at.readers(inst) or []) for inst in ((first, second) if "LO" in at.opcode else (second, first))
    ]
    waiting = {second, *halves[0].readers, *halves[1].readers}
    span = list(at.below())
    while span and span[-1] not in waiting:
        span.pop()
    if not all(half.readers for half in halves) or not waiting <= set(span):
        return None
    if any(at.effects(other).writes & at.cells.exec for other in span):
        return None
    span.remove(second)
    borrowed = [name for name, _ in at.room.candidates("vgpr", 1)]
    for pair in pairwise(borrowed):
        if all(_may_hold(at, word, half, halves, span) for word, half in zip(pair, halves, strict=True)):
            product, drafts = _wide_product(at, joined(*pair)), _renamed_readers(at, halves, pair)
            if product and drafts is not None:
                at.forget_debug_values(first)
                at.forget_debug_values(second)
                second.erase()
                edit = at.put(product)
                for reader, draft in drafts.items():
                    at.put(draft, reader, keep_flags=True)
                return edit
    return None


def _may_hold(at: Site, word: str, half: _Half, halves: list[_Half], span: list[Instruction]) -> bool:
    """Whether the register is free for one half, from the site to its last reader, once both multiplies are gone."""
    cells, waiting = at.cells_of(word), set(half.readers)
    owners = [each for each in halves if at.same(each.inst.operands[0], word)]
    for other in span:
        waiting.discard(other)
        found = at.effects(other)
        if found.reads & cells and not any(other in owner.readers for owner in owners):
            return False
        if found.writes & cells:
            return not waiting and found.ends & cells == cells
    return bool(owners) or at.is_dead(word, span[-1])


def _renamed_readers(at: Site, halves: list[_Half], pair: tuple[str, str]) -> dict[Instruction, Draft] | None:
    moves: dict[Instruction, list[tuple[Reg, str]]] = {}
    for half, word in zip(halves, pair, strict=True):
        if not at.same(half.inst.operands[0], word):
            for reader in half.readers:
                moves.setdefault(reader, []).append((half.inst.reg(0), word))
    drafts = {reader: draft for reader, moved in moves.items() if (draft := _reading(at, reader, moved))}
    return drafts if len(drafts) == len(moves) else None


def _other_half(at: Site) -> Instruction | None:
    factors = at.inst.operands[1:3]
    for other in islice(at.below(), _PARTNER_DISTANCE):
        if other.opcode == _OTHER_HALF[at.opcode] and at.effects(other).is_plain:
            orders = (other.operands[1:3], other.operands[2:0:-1])
            if any(all(map(at.same, factors, order)) for order in orders) and at.sources_hold(at.inst, other):
                return other
    return None


def _wide_product(at: Site, pair: str) -> Draft | None:
    """Its carry goes to the null register, or else to a dead one."""
    inst, wave_size = at.inst, at.machine.wave_size
    if at.machine.generation >= 10:
        carry: str | None = "$sgpr_null" if wave_size == 32 else "$sgpr_null64"
    else:
        carry = at.free("sgpr", 2, inst, inst)
    # Where the hardware forwards it wrongly, the result must not overlap a source.
    opcode = "V_MAD_U64_U32_gfx11_e64" if at.machine.has("mad-intra-fwd-bug") else "V_MAD_U64_U32_e64"
    return None if carry is None else at.draft(opcode, pair, carry, *inst.operands[1:3], 0)


def _reading(at: Site, reader: Instruction, moved: list[tuple[Reg, str]]) -> Draft | None:
    """`reader` with other registers for some of its sources, if it names them only as whole sources."""
    renamed, kept = {}, 0
    names = {position: name for name, position in reader.info.index.items()}
    for position, operand in enumerate(reader.operands):
        if isinstance(operand, Reg) and not operand.is_def:
            new = next((word for old, word in moved if at.same(old, operand)), None)
            if new and position in names:
                renamed[names[position]] = new
            else:
                kept |= at.cells_of(operand)
    if not at.effects(reader).is_plain or any(kept & at.cells_of(old) for old, _ in moved):
        return None
    return at.redraft(reader, **renamed)
