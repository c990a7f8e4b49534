"""Compares and the selects that they steer."""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Operand, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .conditions import (
    COMPARE,
    EQUAL,
    GREATER,
    LESS,
    ORDERED,
    arms_of,
    condition_of,
    decode,
    field,
    is_unmodified,
    mask_of,
    mirrored,
    place_of,
    relations,
    spans,
)
from .site import WORD, Draft, Site, Source, words

WORD_SELECTS = ("V_CNDMASK_B32_e32", "V_CNDMASK_B32_e64")
_WIDE_COMPARE = re.compile(r"V_CMP_[A-Z]+_[IU]64_e(32|64)")


def _select(at: Site, result: Reg, false: Source, true: Source, mask: Source) -> Draft | None:
    """In its shortest form."""
    short = at.draft("V_CNDMASK_B32_e32", result, false, true)
    if short and at.same(short.operands[3], mask):
        return short
    return at.draft("V_CNDMASK_B32_e64", result, src0=false, src1=true, src2=mask)


def _inner_select(at: Site, arm: Operand) -> Instruction | None:
    inner = at.producer(arm, *WORD_SELECTS)
    return inner if inner and is_unmodified(inner) and is_unmodified(at.inst) else None


def _outlasts(at: Site, source: Operand, inner: Instruction) -> bool:
    """Whether a source of `inner` reaches the site once `inner` has gone."""
    return not at.between(inner, at.inst)[1] & at.cells_of(source)


def _put_without(at: Site, draft: Draft, inner: Instruction) -> Replacement:
    at.forget_debug_values(inner)
    at.put(draft)
    return at.erase(inner)


@rule(*WORD_SELECTS)
def implied_select(at: Site) -> Replacement:
    """c ? (d ? x : y) : z = c ? x : z, if c implies d"""
    for side, arm in enumerate(arms := arms_of(at.inst)):
        inner = _inner_select(at, arm)
        if inner is None or at.same(*arms) or (taken := _implied_arm(at, inner, side)) is None:
            continue
        chosen = [*arms]
        chosen[side] = arms_of(inner)[taken]
        draft = _select(at, at.result, chosen[0], chosen[1], mask_of(at.inst))
        if draft and at.is_only_reader(inner) and _outlasts(at, chosen[side], inner):
            return _put_without(at, draft, inner)
    return None


def _implied_arm(at: Site, inner: Instruction, side: int) -> int | None:
    """The arm that `inner` takes whenever the site takes its `side`."""
    if at.same(mask_of(inner), mask_of(at.inst)) and at.holds(mask_of(inner), inner):
        return side
    outer = condition_of(at, at.inst)
    other = outer and condition_of(at, inner)
    if outer is None or other is None or outer.places != other.places or at.mode is None:
        return None
    taken = {other.holds(span) for span in spans((outer, other), outer.bits) if outer.holds(span) == side}
    return int(taken.pop()) if len(taken) == 1 else None


@rule(*WORD_SELECTS)
def shared_arm(at: Site) -> Replacement:
    """c ? k : (d ? k : x) = (c | d) ? k : x"""
    arms, mask = arms_of(at.inst), mask_of(at.inst)
    for side, shared in enumerate(arms):
        inner = _inner_select(at, arms[1 - side])
        if inner is None or at.same(*arms) or not at.result.is_physical:
            continue
        inner_side = next((each for each in (0, 1) if _is_same_value(at, arms_of(inner)[each], inner, shared)), None)
        if inner_side is None:
            continue
        rest, inner_mask = arms_of(inner)[1 - inner_side], mask_of(inner)
        if not (_outlasts(at, rest, inner) and _outlasts(at, inner_mask, inner)):
            continue
        if not (at.is_only_reader(inner) and at.is_dead("$scc")):
            continue
        logic = (("AND", "ANDN2"), ("ORN2", "OR"))[side][inner_side]
        for joint in (mask, inner_mask):
            if not (isinstance(joint, Reg) and joint.is_physical and at.is_dead(joint)):
                continue
            join = at.draft(f"S_{logic}_B{at.machine.wave_size}", joint, mask, inner_mask)
            draft = _select(at, at.result, *((rest, shared) if side else (shared, rest)), joint)
            if join is None or draft is None or (at.cells_of(shared) | at.cells_of(rest)) & at.cells_of(joint):
                continue
            if join.size + draft.size <= at.size() + at.size(inner):
                at.insert(join)
                return _put_without(at, draft, inner)
    return None


def _is_same_value(at: Site, earlier: Operand, reader: Instruction, now: Operand) -> bool:
    if at.same(earlier, now) and at.holds(now, reader):
        return True
    first, second = at.constant(earlier, reader), at.constant(now)
    return first is not None and second is not None and (first - second) & WORD == 0


@rule(*WORD_SELECTS)
def equal_arm(at: Site) -> Replacement:
    """x == k ? k : y = x == k ? x : y, so that k needs no register"""
    condition = condition_of(at, at.inst)
    if condition is None or condition.kind == "F" or condition.bits < 32:
        return None
    if condition.outcomes not in (EQUAL, ORDERED - EQUAL):
        return None
    side, arms = int(condition.outcomes == EQUAL), [*arms_of(at.inst)]
    move = at.producer(arms[side])
    if move is None or not at.is_only_reader(move):
        return None
    constant = at.moved_constant(move)
    for position, (word, place) in enumerate(zip(words(condition.subject.name), condition.places, strict=False)):
        is_equal = constant == condition.constant >> 32 * position & WORD
        if is_equal and place_of(at, place.cells, at.inst) == place and not at.same(word, arms[side]):
            return at.put(at.redraft(at.inst, **{f"src{side}": word}))
    return None


@rule(_WIDE_COMPARE)
def narrow_compare(at: Site) -> Replacement:
    """high:low < k:0 = high < k, and k:low < k:j = low < j"""
    condition = decode(at, at.inst)
    if condition is None or not words(condition.subject.name):
        return None
    low, high = words(condition.subject.name)
    outcomes, (high_bound, low_bound) = condition.outcomes, divmod(condition.constant, 1 << 32)
    is_split_at = {0: (LESS, EQUAL | GREATER), WORD: (GREATER, EQUAL | LESS)}
    if at.constant(high) == high_bound:
        kind, word, bound = "U", low, low_bound
    elif outcomes in is_split_at.get(low_bound, ()) or at.constant(low) == low_bound:
        kind, word, bound = condition.kind, high, high_bound
    else:
        return None
    opcode = f"V_CMP_{relations(kind)[mirrored(outcomes)]}_{kind}32{at.opcode[-4:]}"
    draft = at.redraft(at.inst, opcode, src0=bound, src1=word)
    operand = condition.constant_operand
    if draft is None or draft.size > at.size():
        # The constant's registers may serve other compares, and then a literal would only add bytes.
        held = words(operand.name) if isinstance(operand, Reg) else ()
        draft = at.redraft(at.inst, opcode, src0=held[word == high], src1=word) if held else None
    return at.put(draft)


@rule(COMPARE)
def invert_compare(at: Site) -> Replacement:
    """c ? k : x = !c ? x : k, where only the second has a short form"""
    name = COMPARE.fullmatch(at.opcode)
    readers = at.readers(at.inst) if at.effects(at.inst).writes & at.cells_of("$vcc") else None
    if name is None or not readers or not any(reader.opcode == "V_CNDMASK_B32_e64" for reader in readers):
        return None
    written, swapped = at.effects(at.inst).writes, []
    for reader in readers:
        if reader.opcode not in WORD_SELECTS or not (at.effects(reader).is_plain and is_unmodified(reader)):
            return None
        false, true = arms_of(reader)
        draft = _select(at, reader.reg(0), true, false, mask_of(reader))
        if draft is None or (at.cells_of(false) | at.cells_of(true)) & written:
            return None
        if at.producer(mask_of(reader), before=reader) is not at.inst:
            return None
        swapped.append(draft)
    names = relations(name["kind"])
    opposite = names[-1 - names.index(name["relation"])]
    inverse = at.redraft(at.inst, f"V_CMP_{opposite}_{name['kind']}{name['bits']}{name['form']}")
    if inverse is None or field(at.inst, "clamp") or at.mode is None:
        return None
    if sum(draft.size for draft in swapped) >= sum(map(at.size, readers)):
        return None
    at.put(inverse)
    for reader, draft in zip(readers, swapped, strict=True):
        at.put(draft, reader)
    return IN_PLACE
