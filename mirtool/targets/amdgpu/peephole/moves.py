"""Rules for the moves that remain: fewer of them, and shorter ones."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..legality import INLINE_INTEGERS, OperandType, is_inline, signed
from .constants import MOVES
from .forms import with_sources
from .held import Held, neighbour, number
from .recipes import Recipe, derivations, pair_recipe, word_recipe
from .site import HIGH_HALF, LOW_HALF, WORD, Draft, Site, Source, joined, reversed_bits, words

_WORD_MOVES = re.compile(r"S_(MOV|BREV)_B32|S_MOVK_I32|V_(MOV|BFREV|NOT)_B32_e32")
_FIRST_WITH_DELAYS = 11  # where a new dependence costs an s_delay_alu, and a plain move may issue beside another


@rule(MOVES)
def held_constant(at: Site) -> Replacement:
    """r = K; ...; r = K: the second move changes nothing"""
    value, parts = at.moved_constant(at.inst), words(at.result.name)
    if value is None or not parts or at.moved_words[value & WORD] < 2:
        return None
    held = Held(at, at.inst)
    if at.result.name not in held.holders(value, len(parts)):
        return None
    held.keep(at.result.name)
    return at.erase()


@rule(re.compile(r"V_(FMAC|MAC)_F(32|64)_e(32|64)"))
def copied_addend(at: Site) -> Replacement:
    """d = c; d += a * b  is  d = a * b + c"""
    parts = words(at.result.name)
    copies = [at.definition(word) for word in parts]
    origins = []
    for word, copy in zip(parts, copies, strict=True):
        origin = copy and at.copied_word(copy, word)
        if not (copy and origin and at.is_only_reader(copy) and at.holds(origin, copy)):
            return None
        origins.append(origin)
    if not origins or any(at.cells_of(at.inst.named(name)) & at.cells_of(at.result) for name in ("src0", "src1")):
        return None
    return at.put(with_sources(at, at.inst, {"src2": Reg(joined(*origins))}), keep_flags=True)


@rule(_WORD_MOVES)
def paired_moves(at: Site) -> Replacement:
    """The moves into the two halves of a pair are one 64-bit move"""
    second, word = at.inst, at.result.name
    if len(words(word)) != 1:
        return None
    is_high = number(word) % 2
    other = neighbour(word, -1 if is_high else 1)
    first = at.producer(other)
    if first is None or not _WORD_MOVES.fullmatch(first.opcode):
        return None
    low, high = (first, second) if is_high else (second, first)
    pair = joined(low.reg(0).name, high.reg(0).name)
    early, late = at.effects(first), at.effects(second)
    reads, writes = at.between(first, second)
    places = []
    if not (reads & early.writes or writes & early.reads):
        places.append((second, first))
    if not ((reads | writes) & late.writes or writes & late.reads):
        places.append((first, second))
    if late.reads & early.writes:
        return None
    values = at.moved_constant(low), at.moved_constant(high)
    value = None if values[0] is None or values[1] is None else values[1] << 32 | values[0]
    for kept, gone in places:
        drafts = _vector_pair(at, pair, low, high, value) if at.is_vector(word) else _scalar_pair(at, pair, value, kept)
        draft = min(filter(None, drafts), key=at.size, default=None)
        if draft and draft.size <= at.size(first) + at.size(second):
            at.forget_debug_values(first)
            at.put_all({kept: draft, gone: None})
            at.remember(kept, value)
            return IN_PLACE
    return None


def _cooked(at: Site, result: Source, recipe: Recipe | None, place: Instruction) -> Draft | None:
    if recipe is None or (recipe.sets_scc and not at.is_dead("$scc", place)):
        return None
    return at.draft(recipe.opcode, result, *recipe.sources)


def _scalar_pair(at: Site, pair: str, value: int | None, place: Instruction) -> Iterator[Draft | None]:
    if value is not None:
        yield _cooked(at, pair, pair_recipe(at.machine, value), place)


def _vector_pair(at: Site, pair: str, low: Instruction, high: Instruction, value: int | None) -> Iterator[Draft | None]:
    if at.machine.generation >= _FIRST_WITH_DELAYS:
        return
    origins = [at.copied_word(move, move.reg(0).name) for move in (low, high)]
    if origins[0] and origins[1]:
        yield at.draft("V_MOV_B64_e32", pair, joined(origins[0], origins[1]))
    if value is not None:
        yield at.draft("V_MOV_B64_e32", pair, value)
    halves: dict[str, Source] = {}
    for name, move, origin in zip(("src0", "src1"), (low, high), origins, strict=True):
        source = move.operands[1]
        if origin:
            start = neighbour(origin, -(number(origin) % 2))
            halves[name] = joined(start, neighbour(start, 1))
            halves[f"{name}_modifiers"] = LOW_HALF if origin == start else HIGH_HALF
        elif "_MOV_" in move.opcode and isinstance(source, Imm) and _is_inline_word(at, source.value):
            halves |= {name: source, f"{name}_modifiers": LOW_HALF}
        else:
            return
    yield at.draft("V_PK_MOV_B32", pair, **halves)


def _is_inline_word(at: Site, value: int) -> bool:
    return is_inline(at.machine, signed(value, 32), OperandType("int", 32))


@rule("S_MOV_B32", "V_MOV_B32_e32")
def short_constant(at: Site) -> Replacement:
    """A literal is one 4-byte operation on inline constants, or on a register that holds a constant"""
    source, value = at.inst.operands[1], at.moved_constant(at.inst)
    if value is None or isinstance(source, Reg) or _is_inline_word(at, value):
        return None
    is_vector, has_delays = at.is_vector(at.result), at.machine.generation >= _FIRST_WITH_DELAYS
    if not is_vector:
        draft = _cooked(at, at.result, word_recipe(value), at.inst)
    elif reversed_bits(value) in INLINE_INTEGERS and not has_delays:
        draft = at.draft("V_BFREV_B32_e32", at.result, reversed_bits(value))
    else:
        draft = None
    if draft is None or draft.size >= at.size():
        draft = None if has_delays else _derived(at, value)
    if at.put(draft) is None:
        return None
    at.remember(at.inst, value)
    return IN_PLACE


def _derived(at: Site, value: int) -> Draft | None:
    """The answer must be used: its source is kept alive."""
    if at.is_vector(at.result) and at.moved_words[value] < 2:
        return None
    held = Held(at, at.inst)
    for register, known in held.values.items():
        if at.is_vector(at.result):
            drafts = [at.draft(at.opcode, at.result, register)] if known == value else []
        else:
            drafts = [_cooked(at, at.result, recipe, at.inst) for recipe in derivations(value, register, known)]
        for draft in filter(None, drafts):
            held.keep(register)
            return draft
    return None
