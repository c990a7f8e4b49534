"""Gives each constant its cheapest place.

llc moves many constants into a register that the readers could do without. For each such move, every reader is
offered the constant inline, as a literal, in a register that holds it anyway, and in a spare scalar register. If all
of them take one of these, and that costs less than the moves that then go, the plan is carried out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..legality import Slot, encoding_of, is_inline, signed
from .forms import Named, with_sources
from .held import Held, neighbour, number
from .recipes import pair_recipe, word_recipe
from .site import WORD, Draft, Site, joined, words

MOVES = re.compile(r"S_(MOV|BREV)_B32|S_MOVK_I32|S_MOV_B64|V_(MOV|BFREV|NOT)_B32_e32|V_MOV_B64_e32|V_PK_MOV_B32")

# Prices, in bytes. A vector instruction keeps its SIMD busy for four cycles, while scalar ones issue beside it.
_INSTRUCTION = 8
_VECTOR = 5
_MOST_READERS = 8
_FIRST_WITH_LONG_LITERALS = 10  # from here on a new scalar move gains nothing, and may need a wait
_NEG, _ABS = 1, 2


class _Use(NamedTuple):
    """How one instruction reads the constant."""

    reader: Instruction
    register: Reg
    names: tuple[str, ...]  # of its operands
    value: int
    length: int  # in words


class _Choice(NamedTuple):
    use: _Use
    draft: Draft
    held: Held | None = None
    holder: str = ""


class _Spare(NamedTuple):
    """A scalar register for the constant, and the words to move into it."""

    register: str
    moves: dict[str, int]
    held: Held


@rule(MOVES)
def constant_operand(at: Site) -> Replacement:
    """r = K; f(r) = f(K), where K is inline, a literal, or in another register"""
    uses = _uses(at)
    if not uses:
        return None
    moves = _freed_moves(at, uses)
    going = 0
    for move in moves:
        going |= at.effects(move).writes
    choices, left = [], []
    for use in uses:
        if choice := _without_move(at, use, going):
            choices.append(choice)
        else:
            left.append(use)
    gain, spare = sum(_price(at, move) for move in moves), None
    if left:
        spare = _spare_scalar(at, left, [choice.holder for choice in choices])
        if spare is None or len(spare.moves) > len(moves):
            return None
        for use in left:
            draft = _reading(at, use, spare.register)
            if draft is None:
                return None
            choices.append(_Choice(use, draft))
        gain -= _spare_price(at, spare, left[0].value)
    if gain <= sum(choice.draft.size - at.size(choice.use.reader) for choice in choices):
        return None
    for choice in choices:
        if choice.held:
            choice.held.keep(choice.holder)
    if spare:
        _fill(at, spare, left[0].reader)
    at.put_all({choice.use.reader: choice.draft for choice in choices})
    return IN_PLACE


def _uses(at: Site) -> list[_Use] | None:
    """None unless every reader takes a known constant as a source of its arithmetic."""
    if at.moved_constant(at.inst) is None or at.result.sub:
        return None
    readers, cells = at.readers(at.inst), at.cells_of(at.result)
    if not readers or len(readers) > _MOST_READERS:
        return None
    uses = []
    for reader in readers:
        if not at.effects(reader).is_plain:
            return None
        read = {
            position: operand
            for position, operand in enumerate(reader.operands)
            if type(operand) is Reg and not operand.is_def and at.cells.of(operand) & cells
        }
        names = tuple(name for name in ("src0", "src1", "src2") if reader.info.index.get(name) in read)
        if len(names) != len(read) or len({operand[:2] for operand in read.values()}) != 1:
            return None
        register = read.popitem()[1]
        value, count = at.constant(register, reader), at.word_count(register)
        if value is None or count not in (1, 2):
            return None
        uses.append(_Use(reader, register, names, value, count))
    return uses


def _freed_moves(at: Site, uses: list[_Use]) -> list[Instruction]:
    """The site's move, and those of the other halves that have no further reader."""
    moves, readers = [at.inst], {use.reader for use in uses}
    for use in uses:
        for word in words(use.register.name) if use.length == 2 else ():
            maker = at.definition(word, use.reader)
            if maker and maker not in moves and (others := at.readers(maker)) and readers.issuperset(others):
                moves.append(maker)
    return moves


def _price(at: Site, move: Instruction) -> int:
    if "VALU" in move.info.traits:
        return _INSTRUCTION + _VECTOR + at.size(move)
    value = at.moved_constant(move)
    is_word = move.opcode == "S_MOV_B32" and value is not None
    return _INSTRUCTION + (word_recipe(value or 0).size if is_word else at.size(move))


def _slot(at: Site, use: _Use) -> Slot:
    """In the long encoding, which gives every source a type. A tied addend has that of the factors."""
    info, name = use.reader.info, use.names[0]
    if info.name.endswith("_e32") and "e64" in info.related:
        info = at.machine.opcode(info.related["e64"]) or info
    if name == "src2" and re.match(r"V_F?MAC_F(32|64)", info.name):
        name = "src0"
    return encoding_of(at.machine, info).slots[info.index[name]]


def _reading(at: Site, use: _Use, source: str | int, modifiers: int | None = None) -> Draft | None:
    changes: Named = dict.fromkeys(use.names, Reg(source) if isinstance(source, str) else Imm(source))
    if modifiers is not None:
        changes[f"{use.names[0]}_modifiers"] = Imm(modifiers)
    return with_sources(at, use.reader, changes)


def _without_move(at: Site, use: _Use, going: int) -> _Choice | None:
    """The shortest form of the reader that needs no new instruction."""
    best, size = None, at.size(use.reader)
    for choice in _choices(at, use, going):
        if best is None or choice.draft.size < best.draft.size:
            best = choice
        if best.draft.size <= size:
            break
    return best


def _choices(at: Site, use: _Use, going: int) -> Iterator[_Choice]:
    slot, spellings = _slot(at, use), list(_spellings(at, use))
    for value, modifiers in spellings:
        immediate = _immediate(use, slot, value)
        if immediate is None or slot.type is None:
            break
        is_worth = modifiers is None or is_inline(at.machine, immediate, slot.type)
        if is_worth and (draft := _reading(at, use, immediate, modifiers)):
            yield _Choice(use, draft)
    tops = [value >> 32 * (use.length - 1) for value, _ in spellings]
    if use.register.is_virtual or sum(at.moved_words[top] for top in tops) < 2:
        return
    held = Held(at, use.reader, going | at.cells.of(use.register))
    for value, modifiers in spellings:
        for holder in held.holders(value, use.length):
            # A scalar constant must not keep a vector move alive.
            is_cheap = at.is_vector(use.register) or not at.is_vector(holder)
            if is_cheap and (draft := _reading(at, use, holder, modifiers)):
                yield _Choice(use, draft, held, holder)


def _spellings(at: Site, use: _Use) -> Iterator[tuple[int, int | None]]:
    """The values that give the reader the same source, each with its new modifiers: K = -(-K) = |-K|."""
    yield use.value, None
    reader, type = use.reader, _slot(at, use).type
    if type is None or type.is_packed or type.bits != 32 * use.length or len(use.names) > 1:
        return
    takes_signs = type.element == "fp" or (reader.opcode.startswith("V_CNDMASK_B32") and use.names != ("src2",))
    old = reader.named(f"{use.names[0]}_modifiers") or Imm(0)
    if takes_signs and _keeps_signs(reader.opcode) and isinstance(old, Imm) and old.value <= _NEG | _ABS:
        yield use.value ^ 1 << type.bits - 1, old.value if old.value & _ABS else old.value ^ _NEG


@cache
def _keeps_signs(opcode: str) -> bool:
    """Whether a source's `neg` is known to flip its sign and nothing else."""
    return re.match(r"V_(CNDMASK_B32|(ADD|SUB|SUBREV|MUL|FMA|FMAC|CMP_(?!CLASS)\w+)_F(32|64))_e", opcode) is not None


def _immediate(use: _Use, slot: Slot, value: int) -> int | None:
    """What stands for a register with this value. Packed operands and chosen halves read immediates differently."""
    type, reader = slot.type, use.reader
    if type is None or type.is_packed or "VOP3P" in reader.info.traits:
        return None
    if type.bits == 32 * use.length:
        return signed(value, type.bits)
    modifiers = [reader.named(f"{name}_modifiers") for name in use.names]
    if any(isinstance(each, Imm) and each.value > _NEG | _ABS for each in modifiers):
        return None
    return value & 0xFFFF if type[:2] == ("fp", 16) and use.length == 1 and value & 0xFFFF < 0xFFF0 else None


def _spare_scalar(at: Site, uses: list[_Use], holders: list[str]) -> _Spare | None:
    """One register for all these readers, if possible a pair of which one half is right already."""
    first, last = uses[0], uses[-1].reader
    if at.machine.generation >= _FIRST_WITH_LONG_LITERALS or not at.is_vector(first.register):
        return None
    if any((use.value, use.length) != (first.value, first.length) for use in uses):
        return None
    free = at.free_cells("sgpr", first.reader, last)
    for holder in filter(None, holders):
        free &= ~at.cells.of(holder)
    held, halves = Held(at, first.reader), (first.value & WORD, first.value >> 32)
    if first.length == 2:
        changed = 0 if first.reader is last else at.effects(first.reader).writes | at.between(first.reader, last)[1]
        for word, value in held.values.items():
            half = number(word) % 2
            if value == halves[half] and word.startswith("$sgpr") and not at.cells.of(word) & changed:
                other = neighbour(word, -1 if half else 1)
                if at.cells.of(other) & free:
                    pair = joined(other, word) if half else joined(word, other)
                    return _Spare(pair, {other: halves[1 - half]}, held)
    candidates = at.room.candidates("sgpr", first.length)
    register = next((name for name, cells in candidates if cells & free == cells), None)
    return _Spare(register, dict(zip(words(register), halves, strict=False)), held) if register else None


def _spare_price(at: Site, spare: _Spare, value: int) -> int:
    if len(spare.moves) == 2 and (recipe := pair_recipe(at.machine, value)):
        return _INSTRUCTION + recipe.size
    return sum(_INSTRUCTION + word_recipe(word).size for word in spare.moves.values())


def _fill(at: Site, spare: _Spare, before: Instruction) -> None:
    for word in words(spare.register):
        if word not in spare.moves:
            spare.held.keep(word)
        elif move := at.draft("S_MOV_B32", word, spare.moves[word]):
            at.insert(move, before)
