"""Compares and the selects that they steer."""

from __future__ import annotations

import re
from itertools import product

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from .conditions import (
    ABS,
    COMPARE,
    EQUAL,
    GREATER,
    LESS,
    WIDE_COMPARE,
    WORD_SELECTS,
    arms_of,
    condition_of,
    decode,
    draft_select,
    field,
    is_unmodified,
    mask_of,
    mirrored,
    place_of,
    places_of,
    relations,
    spans,
)
from .drafts import LITERAL_BYTES
from .site import WORD, Draft, Site, Source, words

_EQUALITY = re.compile(r"V_CMP_(EQ|NE)_[IU](32|64)")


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
        draft = draft_select(at, at.result, chosen[0], chosen[1], mask_of(at.inst))
        if draft and at.is_only_reader(inner) and _outlasts(at, chosen[side], inner):
            return _put_without(at, draft, inner)
    return None


def _implied_arm(at: Site, inner: Instruction, side: int) -> int | None:
    """The arm that `inner` takes whenever the site takes its `side`."""
    if at.same(mask_of(inner), mask_of(at.inst)) and at.holds(mask_of(inner), inner):
        return side
    compares = at.definition(mask_of(at.inst)), at.definition(mask_of(inner), inner)
    first, second = (at.effects(compare).reads & at.cells.vector if compare else 0 for compare in compares)
    outer = condition_of(at, at.inst) if first & second else None
    other = outer and condition_of(at, inner)
    if outer is None or other is None or outer.places != other.places or at.mode is None:
        return None
    taken = {other.holds(span) for span in spans((outer, other), outer.bits) if outer.holds(span) == side}
    return int(taken.pop()) if len(taken) == 1 else None


@rule(*WORD_SELECTS)
def shared_arm(at: Site) -> Replacement:
    """c ? k : (d ? k : x) = (c | d) ? k : x"""
    if at.machine.generation == 12 and not at.machine.has("gfx1250-insts"):
        return None  # the select would need an `s_wait_alu` for the scalar logic, so the code would grow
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
            draft = draft_select(at, at.result, *((rest, shared) if side else (shared, rest)), joint)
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
    condition = condition_of(at, at.inst, _EQUALITY)
    if condition is None:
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


@rule(WIDE_COMPARE)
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
        draft = draft_select(at, reader.reg(0), true, false, mask_of(reader))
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


@rule(re.compile(r"S_(AND|OR)_B(32|64)"))
def merge_compares(at: Site, left: Source, right: Source) -> Replacement:
    """(x < k) & (x > -k) = |x| < k, and any other two compares of one value that amount to one"""
    if not at.opcode.endswith(str(at.machine.wave_size)):
        return None
    compares = [found for mask in (left, right) if (found := at.producer(mask))]
    conditions = [decoded for compare in compares if (decoded := decode(at, compare))]
    if len(conditions) < 2 or at.mode is None or not at.is_dead("$scc") or not all(map(at.is_only_reader, compares)):
        return None
    first, second = conditions
    if not first.places == second.places == places_of(at, first.subject, first.bits, at.inst):
        return None
    join = all if "AND" in at.opcode else any
    wanted = {span: join(each.holds(span) for each in conditions) for span in spans(conditions, first.bits)}
    for model in conditions:
        bound = model.constant_operand if at.holds(model.constant_operand, model.inst) else model.constant
        form = model.inst.opcode.split("_", 3)[3][:-4]
        for modifiers, (outcomes, relation) in product(
            (0, ABS)[: 1 + (model.kind == "F")], enumerate(relations(model.kind))
        ):
            merged = model._replace(modifiers=modifiers, outcomes=outcomes)
            if all(merged.holds(span) == truth for span, truth in wanted.items()):
                sources: dict[str, Source] = {"src0_modifiers": modifiers, "src0": model.subject, "src1": bound}
                if draft := at.draft(f"V_CMP_{relation}_{form}_e64", at.result, **sources):
                    at.put(draft)
                    for compare in compares:
                        at.erase(compare)
                    return IN_PLACE
    return None


@rule("V_CMP_EQ_U32_e32", "V_CMP_EQ_U32_e64", "V_CMP_NE_U32_e32", "V_CMP_NE_U32_e64")
def select_by_bit(at: Site, zero: Source, tested: Source) -> Replacement:
    """x & 1 << n ? a : b = bfi(the bit in all places, a, b)"""
    masking = at.producer(tested, "V_AND_B32_e32") if zero == Imm(0) else None
    bit = (at.constant(masking.operands[1], masking) or 0) & WORD if masking else 0
    if (
        masking is None
        or bit.bit_count() != 1
        or not at.is_only_reader(masking)
        or not (readers := at.readers(at.inst))
    ):
        return None
    spread = at.draft("V_BFE_I32_e64", tested, masking.operands[2], bit.bit_length() - 1, 1)
    blends = []
    for reader in readers:
        if reader.opcode not in WORD_SELECTS or not (at.effects(reader).is_plain and is_unmodified(reader)):
            return None
        if at.producer(mask_of(reader), before=reader) is not at.inst or not at.holds(tested, at.inst, reader):
            return None
        if any(at.cells_of(arm) & at.effects(at.inst).writes for arm in arms_of(reader)):
            return None
        ones, zeros = arms_of(reader)[:: 1 if "EQ" in at.opcode else -1]
        if (blend := at.draft("V_BFI_B32_e64", reader.reg(0), tested, ones, zeros)) is None:
            return None
        blends.append(blend)
    before = sum(map(at.size, (masking, at.inst, *readers)))
    if spread is None or spread.size + sum(blend.size for blend in blends) > before + LITERAL_BYTES:
        return None
    at.forget_debug_values(masking)
    at.put(spread, masking)
    for reader, blend in zip(readers, blends, strict=True):
        at.put(blend, reader)
    return at.erase()
