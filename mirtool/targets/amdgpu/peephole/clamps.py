"""Selects that only clamp a number while it is narrowed, as the conversions that saturate by themselves.

A float-to-integer conversion truncates, saturates and turns a NaN into 0. So on each span of its source (see
`conditions.py`), a tree of selects and conversions is `clamp(trunc(x), a, b)`, where `a` and `b` are its values at the
span's ends. Two such trees are equal if they agree at the ends of all spans.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mirtool.ir import Imm, Instruction, Operand, Reg
from mirtool.semantics.floats import format_of
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..legality import signed
from .conditions import (
    EQUAL,
    GREATER,
    LESS,
    SELECT,
    WIDE_COMPARE,
    Condition,
    Place,
    Span,
    arms_of,
    condition_of,
    is_unmodified,
    maker_of,
    mask_of,
    parts,
    place_of,
    places_of,
    spans,
)
from .site import Draft, Site, words

TO_INTEGER = re.compile(r"V_CVT_(?P<kind>[IU])(?P<bits>16|32)_F(?P<source>16|32|64)(_t16|_fake16)?_e(32|64)")
WIDEN_HALF = re.compile(r"V_CVT_F32_F16(_t16|_fake16)?_e(32|64)")
BOUND = re.compile(r"V_(?P<which>MIN|MAX)_(?P<kind>[IU])32_e32")
FLOAT_COMPARE = re.compile(r"V_CMP_[A-Z]+_F")
MOST_INSTRUCTIONS = 24  # in one tree

Ends = tuple[int, int]


class NoClampError(Exception):
    """The code computes something else."""


class Outlet(NamedTuple):
    """A 32-bit register that may be given the low `bits` of the site's result, extended."""

    register: Reg
    bits: int
    is_signed: bool
    extension: Instruction | None = None  # the instruction that extends it now


def limits(bits: int, is_signed: bool) -> Ends:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def saturated(number: float, low: int, high: int) -> int:
    return int(max(low, min(high, 0 if math.isnan(number) else number)))


def wrapped(ends: Ends, bits: int, is_signed: bool) -> Ends:
    """The ends as a reader of their low bits sees them. Only a constant may change: a slope would break."""
    first, last = (signed(end, bits) if is_signed else end % (1 << bits) for end in ends)
    if ends[0] != ends[1] and (first, last) != ends:
        raise NoClampError
    return first, last


def _moves(at: Site, operand: Operand, reader: Instruction) -> list[Instruction]:
    """The moves that put a constant into the operand."""
    found = (at.definition(word, reader) for word in (words(operand.name) if isinstance(operand, Reg) else ()))
    return [move for move in found if move and at.moved_constant(move) is not None]


class Tree:
    """Reads the code above an instruction as a function of the spans of one condition's subject."""

    def __init__(self, at: Site, root: Condition) -> None:
        self.at, self.root = at, root
        self.conditions: list[Condition] = []
        self.members: list[Instruction] = []

    def integer(self, inst: Instruction, bits: int) -> Callable[[Span], Ends]:
        """Only the low `bits` of the answer count."""
        self._enter(inst)
        if name := TO_INTEGER.fullmatch(inst.opcode):
            if int(name["bits"]) < bits:
                raise NoClampError
            source, ends = self._float(inst, int(name["source"])), limits(int(name["bits"]), name["kind"] == "I")
            return lambda span: (saturated(source(span)[0], *ends), saturated(source(span)[1], *ends))
        if name := BOUND.fullmatch(inst.opcode):
            return self._bounded(inst, min if name["which"] == "MIN" else max, name["kind"] == "I")
        condition = self._condition(inst)
        arms = [self._integer_arm(arm, inst, bits) for arm in arms_of(inst)]
        return lambda span: arms[condition.holds(span)](span)

    def _bounded(self, inst: Instruction, choose: Callable[[int, int], int], is_signed: bool) -> Callable[[Span], Ends]:
        constant = self._constant(inst.operands[1], inst)
        if constant is None:
            raise NoClampError
        bound, value = wrapped((constant, constant), 32, is_signed)[0], self._integer_arm(inst.operands[2], inst, 32)

        def ends(span: Span) -> Ends:
            first, last = wrapped(value(span), 32, is_signed)
            return choose(first, bound), choose(last, bound)

        return ends

    def _integer_arm(self, arm: Operand, select: Instruction, bits: int) -> Callable[[Span], Ends]:
        if (constant := self._constant(arm, select)) is not None:
            return lambda span: (constant, constant)
        return self.integer(self._maker(self._places(arm, 16 if bits <= 16 else 32, select)[0]), bits)

    def _float(self, reader: Instruction, bits: int) -> Callable[[Span], tuple[float, float]]:
        places = self._places(reader.named("src0"), bits, reader)
        if bits != self.root.bits:
            widening = self._maker(places[0])
            if bits != 32 or not WIDEN_HALF.fullmatch(widening.opcode):
                raise NoClampError
            self._enter(widening)
            return self._float(widening, 16)
        pieces = [self._word(place, own) for place, own in zip(places, self.root.places, strict=True)]
        decode = format_of(bits).decode

        def ends(span: Span) -> tuple[float, float]:
            found = [piece(span) for piece in pieces]
            constants = [word % (1 << min(bits, 32)) for word in found if word is not None]
            if not constants:
                return decode(span.first), decode(span.last)
            if len(constants) < len(found):
                raise NoClampError
            number = decode(sum(word << 32 * position for position, word in enumerate(constants)))
            return number, number

        return ends

    def _word(self, place: Place, own: Place) -> Callable[[Span], int | None]:
        """A constant, or None for the subject's `own` word."""
        if place == own:
            return lambda span: None
        select = self._maker(place)
        self._enter(select)
        condition = self._condition(select)
        arms = [self._word_arm(arm, select, own) for arm in arms_of(select)]
        return lambda span: arms[condition.holds(span)](span)

    def _word_arm(self, arm: Operand, select: Instruction, own: Place) -> Callable[[Span], int | None]:
        if (constant := self._constant(arm, select)) is not None:
            return lambda span: constant
        return self._word(self._places(arm, min(self.root.bits, 32), select)[0], own)

    def _constant(self, arm: Operand, select: Instruction) -> int | None:
        self.members += _moves(self.at, arm, select)
        return self.at.constant(arm, select)

    def _condition(self, select: Instruction) -> Condition:
        found = condition_of(self.at, select)
        if found is None or found.places != self.root.places:
            raise NoClampError
        self.conditions.append(found)
        self.members += [found.inst, *_moves(self.at, found.constant_operand, found.inst)]
        return found

    def _places(self, operand: Operand | None, bits: int, reader: Instruction) -> tuple[Place, ...]:
        if not isinstance(operand, Reg) or operand.undef or self.at.cells_of(operand).bit_count() * 16 < bits:
            raise NoClampError
        return places_of(self.at, operand, bits, reader)

    def _maker(self, place: Place) -> Instruction:
        if (found := maker_of(self.at, place)) is None:
            raise NoClampError
        return found

    def _enter(self, inst: Instruction) -> None:
        if len(self.members) > MOST_INSTRUCTIONS or not is_unmodified(inst):
            raise NoClampError
        self.members.append(inst)


@rule(SELECT, TO_INTEGER)
def saturating_conversion(at: Site) -> Replacement:
    """x >= 127.0 ? 127 : int(x <= -128.0 ? -128.0 : x) = min(max(int(x), -128), 127)"""
    root = _root(at)
    if root is None or at.mode is None:
        return None
    for outlet in _outlets(at):
        tree = Tree(at, root)
        try:
            ends = _clamp_of(tree, tree.integer(at.inst, outlet.bits), outlet)
        except NoClampError:
            continue
        is_signed = ends[0] < 0
        steps = _conversion(at, root, outlet.register, is_signed)
        steps += _clamp(at, outlet.register, ends, limits(32, is_signed))
        if _replace(at, outlet, steps, root, tree.members):
            return IN_PLACE
    return None


def _root(at: Site) -> Condition | None:
    """The condition nearest to the site, if a conversion is involved."""
    if SELECT.fullmatch(at.opcode):
        makers = (_low_maker(at, arm, at.inst) for arm in arms_of(at.inst))
        converts = any(maker and (TO_INTEGER.match(maker.opcode) or BOUND.match(maker.opcode)) for maker in makers)
        return condition_of(at, at.inst, FLOAT_COMPARE) if converts else None
    maker = _low_maker(at, at.inst.named("src0"), at.inst)
    if maker and WIDEN_HALF.match(maker.opcode):
        maker = _low_maker(at, maker.named("src0"), maker)
    return condition_of(at, maker, FLOAT_COMPARE) if maker else None


def _low_maker(at: Site, operand: Operand | None, reader: Instruction) -> Instruction | None:
    cells = at.cells_of(operand)
    return maker_of(at, place_of(at, cells & -cells, reader)) if cells else None


def _clamp_of(tree: Tree, value: Callable[[Span], Ends], outlet: Outlet) -> Ends:
    """The bounds of the one clamp that the tree amounts to."""
    decode = format_of(tree.root.bits).decode
    samples: list[tuple[float, int]] = []
    for span in spans(tree.conditions, tree.root.bits):
        seen = wrapped(value(span), outlet.bits, outlet.is_signed)
        samples += zip((decode(span.first), decode(span.last)), seen, strict=True)
    low, high = min(result for _, result in samples), max(result for _, result in samples)
    if any(saturated(number, low, high) != result for number, result in samples):
        raise NoClampError
    return low, high


def _conversion(at: Site, root: Condition, result: Reg, is_signed: bool) -> list[Draft | None]:
    steps, source = [], root.subject
    if root.bits == 16:
        form = next((form for form in ("_t16", "_fake16") if form in root.inst.opcode), "")
        short = at.draft(f"V_CVT_F32_F16{form}_e32", result, source)
        steps.append(short or at.draft(f"V_CVT_F32_F16{form}_e64", result, src0=source))
        source = result
    return [*steps, at.draft(f"V_CVT_{'I' if is_signed else 'U'}32_F{max(root.bits, 32)}_e32", result, source)]


@rule(SELECT)
def saturating_truncation(at: Site) -> Replacement:
    """clamp(high:low, a, b) = clamp(saturate16(high):saturate16(low), a, b), for bounds of 16 bits"""
    upper = condition_of(at, at.inst, WIDE_COMPARE)
    if upper is None or not words(upper.subject.name):
        return None
    is_signed, high = upper.kind == "I", int(upper.number(upper.constant))
    if not 0 < high <= limits(16, is_signed)[1] or not _is_bound(at, at.inst, upper, 0, GREATER):
        return None
    source, low, selects = upper, 0, []
    if is_signed:
        selects = [select for place in upper.places if (select := maker_of(at, place))]
        lower = condition_of(at, selects[0]) if len(selects) == 2 else None
        if lower is None or (lower.kind, lower.bits) != ("I", 64) or not words(lower.subject.name):
            return None
        source, low = lower, signed(lower.constant, 64)
        if not limits(16, True)[0] <= low <= 0:
            return None
        for word, select in enumerate(selects):
            if "B32" not in select.opcode or at.producer(mask_of(select), before=select) is not lower.inst:
                return None
            if not _is_bound(at, select, lower, word, LESS):
                return None
    members = [upper.inst, source.inst, *selects]
    members += [move for select in (at.inst, *selects) for arm in arms_of(select) for move in _moves(at, arm, select)]
    members += [move for each in (upper, source) for move in _moves(at, each.constant_operand, each.inst)]
    first, second = words(source.subject.name)
    for outlet in _outlets(at):
        least, most = limits(outlet.bits, outlet.is_signed)
        pack = at.draft(f"V_CVT_PK_{upper.kind}16_{upper.kind}32_e64", outlet.register, src0=first, src1=second)
        steps = [pack, *_clamp(at, outlet.register, (low, high), limits(32, is_signed))]
        if least <= low and high <= most and _replace(at, outlet, steps, source, members):
            return IN_PLACE
    return None


def _is_bound(at: Site, select: Instruction, condition: Condition, word: int, beyond: int) -> bool:
    """Whether it gives a word of the constant where the subject lies `beyond` that, and else the subject's."""
    side = condition.outcomes & ~EQUAL
    if side not in (LESS, GREATER):
        return False
    own, bound = arms_of(select)[:: 1 if side == beyond else -1]
    bits, constant = 32 if "B32" in select.opcode else 16, at.constant(bound, select)
    if constant is None or (constant - (condition.constant >> 32 * word)) % (1 << bits):
        return False
    wanted = condition.places[word]
    if parts(at.cells_of(own), bits) != parts(wanted.cells, bits):
        return False
    return place_of(at, wanted.cells, select) == wanted


def _survives(at: Site, condition: Condition, erased: set[Instruction]) -> bool:
    """Whether the subject reaches the site once these have gone."""
    cells = at.cells_of(condition.subject) | at.cells.exec
    for other in at.above():
        if other is condition.inst:
            return True
        if at.effects(other).writes & cells and other not in erased:
            break
    return False


def _outlets(at: Site) -> Iterator[Outlet]:
    """The best first."""
    result = at.result
    cells = at.cells_of(result)
    bits = 16 if "_B16" in at.opcode or "16_F16" in at.opcode else 32
    readers = at.readers(at.inst) or []
    if len(readers) == 1 and (outlet := _extension(at, readers[0], cells)) and outlet.bits <= bits:
        reads, writes = at.between(at.inst, readers[0])
        if not (reads | writes) & at.cells_of(outlet.register) and not writes & at.cells.exec:
            yield outlet
    if bits == 32:
        yield from (Outlet(result, 32, is_signed) for is_signed in (True, False))
    elif result.name.endswith("_lo16"):
        whole = Reg(result.name.removesuffix("_lo16"))
        rest = at.cells_of(whole) & ~cells
        if not at.live_cells(rest, at.inst):
            yield from (Outlet(whole, 16, is_signed) for is_signed in (True, False))
        elif move := _zeroing(at, rest):
            yield Outlet(whole, 16, False, move)


def _zeroing(at: Site, half: int) -> Instruction | None:
    """The move that has put 0 into a register's other half, which nothing has read yet."""
    move = maker_of(at, place_of(at, half, at.inst))
    if move is None or not move.opcode.startswith("V_MOV_B16_t16") or move.named("src0") != Imm(0):
        return None
    reads = at.between(move, at.inst)[0] | at.effects(at.inst).reads
    return move if is_unmodified(move) and not reads & half else None


def _extension(at: Site, reader: Instruction, cells: int) -> Outlet | None:
    if not at.effects(reader).is_plain:
        return None
    if reader.opcode == "V_AND_B32_e32" and isinstance(mask := reader.operands[1], Imm):
        source, bits = reader.operands[2], mask.value.bit_length()
        if mask.value != (1 << bits) - 1:
            return None
    elif reader.opcode in ("V_BFE_I32_e64", "V_BFE_U32_e64") and reader.operands[2] == Imm(0):
        source, bits = reader.operands[1], width.value if isinstance(width := reader.operands[3], Imm) else 0
    else:
        return None
    if not 0 < bits < 32 or parts(at.cells_of(source), 16) != parts(cells, 16) or not reader.reg(0).is_physical:
        return None
    return Outlet(reader.reg(0), bits, "_I32" in reader.opcode, reader)


def _clamp(at: Site, register: Reg, ends: Ends, given: Ends) -> list[Draft | None]:
    """Narrows a register's range from `given` to `ends`."""
    kind = "I" if given[0] else "U"
    needed = [(name, end) for name, end, old in zip(("MAX", "MIN"), ends, given, strict=True) if end != old]
    if len(needed) == 2 and (both := at.draft(f"V_MED3_{kind}32_e64", register, register, *ends)):
        return [both]
    return [at.draft(f"V_{name}_{kind}32_e32", register, end, register) for name, end in needed]


def _replace(
    at: Site, outlet: Outlet, steps: Sequence[Draft | None], root: Condition, members: Sequence[Instruction]
) -> bool:
    """Puts the steps, which read the root's subject, in the site's place, if more instructions than these then go."""
    inst, drafts = at.inst, [step for step in steps if step]
    following = inst.next
    if len(drafts) < len(steps) or following is None or (len(drafts) > 1 and outlet.register.is_virtual):
        return False
    gone = {inst, outlet.extension or inst}
    readers = {member: at.readers(member) for member in members}
    while more := {member for member, found in readers.items() if found and gone.issuperset(found)} - gone:
        gone |= more
    if len(gone) <= len(drafts) or sum("VALU" in member.info.traits for member in gone) < len(drafts):
        return False
    # A virtual register may need its definition. `put` sweeps away those that do not.
    erased = gone - {inst} if all(member.defs[0].is_physical for member in gone) else set()
    if not _survives(at, root, erased):
        return False
    if outlet.extension:
        at.forget_debug_values(inst)
    for draft in drafts[1:]:
        at.insert(draft, following).attributes = tuple(pair for pair in inst.attributes if pair[0] == "debug-location")
    # All at once: while one of them still hides the subject, the subject's own maker would seem unread.
    for member in erased - {outlet.extension}:
        at.forget_debug_values(member)
    for member in erased:
        member.erase()
    at.put(drafts[0])
    at.sweep(at.cells_of(outlet.register), inst)
    if outlet.extension:
        at.erase(outlet.extension)
    return True
