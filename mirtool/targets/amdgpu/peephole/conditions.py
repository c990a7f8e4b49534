"""Compares of a register with a constant, and the selects that they steer.

Such a compare changes its answer only at the constant. So a few of them cut their common subject's bit patterns into
a handful of spans, in each of which every select has one known arm: what holds at both ends of every span holds always.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.semantics.floats import format_of

from ..legality import signed
from .site import Draft, Site, Source

COMPARE = re.compile(r"V_CMP_(?!CLASS)(?P<relation>[A-Z]+)_(?P<kind>[FIU])(?P<bits>\d+)(?P<form>(_t16|_fake16)?_e\d\d)")
WIDE_COMPARE = re.compile(r"V_CMP_[A-Z]+_[IU]64_e(32|64)")
SELECT = re.compile(r"V_CNDMASK_B(32|16_t16)_e(32|64)")
WORD_SELECTS = ("V_CNDMASK_B32_e32", "V_CNDMASK_B32_e64")
NEG, ABS = 1, 2
_MODIFIERS = ("src0_modifiers", "src1_modifiers", "clamp", "omod", "op_sel")

# A relation is the set of outcomes for which it is true.
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8
INTEGER_RELATIONS = ("F", "LT", "EQ", "LE", "GT", "NE", "GE", "T")
FLOAT_RELATIONS = ("F", "LT", "EQ", "LE", "GT", "LG", "GE", "O", "U", "NGE", "NLG", "NGT", "NLE", "NEQ", "NLT", "TRU")


class Place(NamedTuple):
    """Names a value: equal places hold equal bits."""

    cells: int
    writer: object  # the last instruction that wrote them or exec; the block, if there is none


class Span(NamedTuple):
    """The bit patterns from `first` to `last`, all of one sign."""

    first: int
    last: int
    flushes: bool  # whether compares take denormals for zero, which the mode may decide at run time


class Condition(NamedTuple):
    """`subject` stands in the relation `outcomes` to `constant`."""

    inst: Instruction
    kind: str  # "F", "I" or "U"
    bits: int
    subject: Reg
    modifiers: int
    outcomes: int
    constant: int
    constant_operand: Operand
    places: tuple[Place, ...]  # of the subject's words

    def number(self, pattern: int, flushes: bool = False) -> float:
        if self.kind != "F":
            return signed(pattern, self.bits) if self.kind == "I" else pattern
        format = format_of(self.bits)
        return 0.0 if flushes and not pattern & format.infinity else format.decode(pattern)

    def holds(self, span: Span) -> bool:
        value, bound = self.number(span.first, span.flushes), self.number(self.constant, span.flushes)
        value = abs(value) if self.modifiers & ABS else value
        value = -value if self.modifiers & NEG else value
        outcome = LESS if value < bound else EQUAL if value == bound else GREATER if value > bound else UNORDERED
        return bool(self.outcomes & outcome)


def relations(kind: str) -> tuple[str, ...]:
    return FLOAT_RELATIONS if kind == "F" else INTEGER_RELATIONS


def mirrored(outcomes: int) -> int:
    """The relation with its sides exchanged."""
    return outcomes & (EQUAL | UNORDERED) | (outcomes & LESS) << 2 | (outcomes & GREATER) >> 2


def field(inst: Instruction, name: str) -> int:
    found = inst.named(name)
    return found.value if type(found) is Imm else 0


def is_unmodified(inst: Instruction) -> bool:
    return inst.opcode.endswith("_e32") or not any(field(inst, name) for name in _MODIFIERS)


def parts(cells: int, bits: int) -> tuple[int, ...]:
    """The cells of each word of a register's low `bits`, lowest first."""
    found = []
    for _ in range(-(-bits // 32)):
        word = 0
        for _ in range(min(bits, 32) // 16):
            word |= cells & -cells
            cells &= cells - 1
        found.append(word)
    return tuple(found)


def place_of(at: Site, cells: int, before: Instruction) -> Place:
    writer = at.last_writer(cells | at.cells.exec, before)
    return Place(cells, object() if writer is None else writer)


def places_of(at: Site, register: Reg, bits: int, before: Instruction) -> tuple[Place, ...]:
    return tuple(place_of(at, cells, before) for cells in parts(at.cells_of(register), bits))


def maker_of(at: Site, place: Place) -> Instruction | None:
    """The plain instruction whose result begins with the place, and covers it."""
    inst = place.writer
    if not isinstance(inst, Instruction) or not at.effects(inst).is_plain or not inst.info.def_count:
        return None
    written = at.cells_of(inst.operands[0])
    return inst if written & place.cells == place.cells and written & -written & place.cells else None


def mask_of(select: Instruction) -> Operand:
    return select.named("src2") or select.operands[3]


def arms_of(select: Instruction) -> tuple[Operand, Operand]:
    """For a false and for a true condition."""
    index = select.info.index
    return select.operands[index["src0"]], select.operands[index["src1"]]


def draft_select(at: Site, result: Reg, false: Source, true: Source, mask: Source) -> Draft | None:
    """In its shortest form."""
    short = at.draft("V_CNDMASK_B32_e32", result, false, true)
    if short and at.same(short.operands[3], mask):
        return short
    return at.draft("V_CNDMASK_B32_e64", result, src0=false, src1=true, src2=mask)


def condition_of(at: Site, select: Instruction, wanted: re.Pattern[str] = COMPARE) -> Condition | None:
    """What steers a select whose arms have no modifiers, if `wanted` matches the start of its opcode."""
    if not SELECT.fullmatch(select.opcode):
        return None
    mask = mask_of(select)
    compare = at.definition(mask, select)
    if compare is None or not wanted.match(compare.opcode) or not is_unmodified(select):
        return None
    return decode(at, compare) if at.producer(mask, before=select) else None


def decode(at: Site, compare: Instruction) -> Condition | None:
    name = COMPARE.fullmatch(compare.opcode)
    if name is None or field(compare, "clamp") or field(compare, "op_sel"):
        return None
    kind, bits = name["kind"], int(name["bits"])
    outcomes = relations(kind).index(name["relation"])
    for tested, other in (("src1", "src0"), ("src0", "src1")):
        subject, operand = compare.operands[compare.info.index[tested]], compare.operands[compare.info.index[other]]
        modifiers = field(compare, f"{tested}_modifiers")
        if not isinstance(subject, Reg) or subject.undef or not at.is_vector(subject):
            continue
        if field(compare, f"{other}_modifiers") or modifiers & ~(NEG | ABS if kind == "F" else 0):
            continue
        constant = at.constant(operand, compare)
        if constant is not None and (bits < 64 or isinstance(operand, Reg) or _is_exact(constant, kind)):
            outcomes = outcomes if tested == "src0" else mirrored(outcomes)
            places = places_of(at, subject, bits, compare)
            return Condition(compare, kind, bits, subject, modifiers, outcomes, constant % (1 << bits), operand, places)
    return None


def _is_exact(immediate: int, kind: str) -> bool:
    """Whether a 64-bit operand reads just the number that is spelt."""
    return -16 <= immediate <= 64 or (immediate % (1 << 32) == 0 if kind == "F" else 0 <= immediate < 1 << 31)


def spans(conditions: Iterable[Condition], bits: int) -> Iterator[Span]:
    """Covers all patterns of the common subject, so that no condition changes within a span."""
    format = format_of(bits)
    smallest_normal = 1 << format.fraction_bits
    cuts = {0, 1, smallest_normal, format.infinity, format.infinity + 1, format.sign_bit}
    for condition in conditions:
        magnitude = condition.constant & ~format.sign_bit
        cuts |= {magnitude, magnitude + 1}
    edges = sorted(cuts | {cut + format.sign_bit for cut in cuts})
    for first, following in pairwise(edges):
        yield Span(first, following - 1, False)
        if first & ~format.sign_bit < smallest_normal:
            yield Span(first, following - 1, True)
