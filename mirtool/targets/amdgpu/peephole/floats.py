"""Sign changes that their readers can do for free, and float operations that change nothing."""

from __future__ import annotations

import re

from mirtool.ir import Instruction, Reg
from mirtool.semantics.floats import HALF, SINGLE, format_of
from mirtool.transform.rewrite import Replacement, rule

from ..legality import SOURCE_NAMES, OperandType, encoding_of
from .conditions import (
    ABS,
    FLOAT_RELATIONS,
    GREATER,
    NEG,
    SELECT,
    UNORDERED,
    WORD_SELECTS,
    Place,
    arms_of,
    decode,
    draft_select,
    field,
    is_unmodified,
    maker_of,
    mask_of,
    places_of,
)
from .site import WORD, Draft, Site, Source, words

MAGNITUDE = 0x7FFFFFFF
_SIGN_CHANGES = {  # the modifiers that do the same, and to a float of which width
    ("V_AND_B32_e32", MAGNITUDE): (ABS, 32),
    ("V_XOR_B32_e32", SINGLE.sign_bit): (NEG, 32),
    ("V_OR_B32_e32", SINGLE.sign_bit): (NEG | ABS, 32),
    ("V_AND_B32_e32", HALF.sign_bit - 1): (ABS, 16),
    ("V_XOR_B32_e32", HALF.sign_bit): (NEG, 16),
}
_FLOAT_READER = re.compile(r"V_(CMP_|CVT_[FIU]\d\d_F|(ADD|SUB|SUBREV|MUL|FMA|MIN|MAX|RCP|RSQ|SQRT|LOG|EXP)_F)")
_ARITHMETIC = re.compile(r"V_(ADD|SUB|SUBREV|MUL|FMA|FMAC|FMAAK|FMAMK)_F32(_e32|_e64)?")
_ROUNDING = re.compile(r"V_(TRUNC|FLOOR|CEIL|RNDNE)_F(?P<bits>32|64)_e(32|64)")
_FROM_INTEGER = re.compile(r"V_CVT_F(?P<bits>32|64)_[IU]32_e(32|64)")


@rule("V_AND_B32_e32", "V_XOR_B32_e32", "V_OR_B32_e32")
def absorb_sign(at: Site, mask: Source, value: Source) -> Replacement:
    """f(x ^ 0x80000000) = f(-x) and f(x & 0x7fffffff) = f(|x|), in all readers, so that the logic goes"""
    constant = at.constant(mask)
    change = None if constant is None else _SIGN_CHANGES.get((at.opcode, constant & WORD))
    if change is None or not isinstance(value, str) or not at.result.is_physical or at.mode is None:
        return None
    readers = at.readers(at.inst)
    if not readers:
        return None
    drafts = []
    for reader in readers:
        if not at.effects(reader).is_plain or at.between(at.inst, reader)[1] & (at.cells_of(value) | at.cells.exec):
            return None
        holders = [each for each in reader.uses if at.cells_of(each) & at.cells_of(at.result)]
        if len(holders) != 1 or not at.same(holders[0], at.result):
            return None
        draft = _with_modifiers(at, reader, value, *change)
        draft = draft or (_with_sign(at, reader, value) if change == (ABS, 32) else None)
        if draft is None:
            return None
        drafts.append(draft)
    if sum(draft.size for draft in drafts) > at.size() + sum(map(at.size, readers)):
        return None
    at.forget_debug_values(at.inst)
    for reader, draft in zip(readers, drafts, strict=True):
        at.put(draft, reader)
    return at.erase()


def _source_name(at: Site, reader: Instruction) -> str | None:
    return next((name for name in SOURCE_NAMES if at.same(reader.named(name), at.result)), None)


def _with_modifiers(at: Site, reader: Instruction, value: str, modifiers: int, bits: int) -> Draft | None:
    name = _source_name(at, reader)
    if name is None or not reader.opcode.endswith(("_e32", "_e64")) or "_t16" in reader.opcode:
        return None
    old = field(reader, f"{name}_modifiers")
    if old & ~(NEG | ABS):
        return None
    changes: dict[str, Source] = {name: value, f"{name}_modifiers": old if old & ABS else old ^ modifiers}
    long = at.machine.opcode(f"{reader.opcode[:-4]}_e64")
    if long is None or name not in long.index:
        return None
    slot = encoding_of(at.machine, long).slots[long.index[name]]
    if reader.opcode in WORD_SELECTS and bits == 32:
        changes["src2"] = mask_of(reader)
    elif slot.type != OperandType("fp", bits) or not _FLOAT_READER.match(reader.opcode):
        return None
    elif reader.opcode.startswith("V_CMP_"):
        changes["sdst"] = reader.defs[0]
    return at.redraft(reader, long.name, **changes)


def _with_sign(at: Site, reader: Instruction, value: str) -> Draft | None:
    """An integer reader of the site's magnitude, as a reader of the `value` that still has its sign."""
    name = _source_name(at, reader)
    opcode, first = reader.opcode, reader.named("src0")
    if name is None:
        return None
    if opcode.startswith("V_CMP_") and opcode[-8:-4] in ("_U32", "_I32"):
        return _float_compare(at, reader, value)
    if opcode == "V_XOR_B32_e32" and any(at.same(each, value) for each in reader.operands[1:3]):
        return at.draft("V_AND_B32_e32", reader.reg(0), SINGLE.sign_bit, value)
    if opcode == "V_AND_OR_B32_e64" and name == "src0":
        mask = at.constant(reader.named("src1"), reader)
        return None if mask is None or mask & SINGLE.sign_bit else at.redraft(reader, src0=value)
    constant = at.constant(first, reader) if name == "src1" else None
    if constant is not None and opcode == "V_AND_B32_e32":
        return at.draft(opcode, reader.reg(0), constant & MAGNITUDE, value)
    if constant is not None and opcode == "V_LSHRREV_B32_e32" and 0 < constant < 31:
        return at.draft("V_BFE_U32_e64", reader.reg(0), value, constant, 31 - constant)
    return None


def _float_compare(at: Site, compare: Instruction, value: str) -> Draft | None:
    """Magnitudes order as their bits do, with the NaNs on top. Against a normal number, flushing changes nothing."""
    condition = decode(at, compare)
    if condition is None or not at.same(condition.subject, at.result):
        return None
    if not 1 << SINGLE.fraction_bits <= condition.constant <= SINGLE.infinity:
        return None
    relation = FLOAT_RELATIONS[condition.outcomes | (UNORDERED if condition.outcomes & GREATER else 0)]
    result, bound = compare.defs[0], condition.constant_operand
    return at.draft(f"V_CMP_{relation}_F32_e64", result, src0_modifiers=ABS, src0=value, src1=bound)


@rule("V_SUB_F32_e32")
def subtract_or_keep(at: Site) -> Replacement:
    """x - (c ? k : 0.0) = c ? x - k : x, if arithmetic made x. The subtraction takes k as its literal."""
    value, amount = at.inst.operands[1:3]
    select = at.producer(amount, *WORD_SELECTS)
    if select is None or not is_unmodified(select) or not at.result.is_physical or at.same(value, amount):
        return None
    constants = [at.constant(arm, select) for arm in arms_of(select)]
    if None in constants or constants.count(0) != 1 or "nofpexcept" not in at.flags:
        return None
    side = int(constants[0] == 0)
    constant, mask = constants[side] or 0, mask_of(select)
    if SINGLE.is_nan(constant & WORD) or not (at.is_only_reader(select) and at.holds(mask, select)):
        return None
    if at.mode is None or at.mode.flushed_inputs - at.mode.flushed_outputs or not _is_canonical(at, value, at.inst):
        return None
    subtract = at.draft("V_SUBREV_F32_e32", amount, constant, value)
    choose = draft_select(at, at.result, *((value, amount) if side else (amount, value)), mask)
    move = at.producer(arms_of(select)[side], before=select)
    # The select now waits for the subtraction, which only the loss of the move pays for.
    if subtract is None or choose is None or move is None or not at.is_only_reader(move, select):
        return None
    at.insert(subtract)
    at.put(choose)
    at.forget_debug_values(select)
    return at.erase(select)


def _is_canonical(at: Site, value: Source, before: Instruction, depth: int = 2) -> bool:
    """Whether subtracting zero changes nothing: the value is quieted and flushed already, as far as the mode asks."""
    maker = at.producer(value, before=before)
    if maker and depth and maker.opcode in WORD_SELECTS:
        return all(_is_canonical(at, arm, maker, depth - 1) for arm in arms_of(maker))
    return maker is not None and _ARITHMETIC.fullmatch(maker.opcode) is not None


@rule(_ROUNDING)
def whole_already(at: Site) -> Replacement:
    """trunc(c ? 0.0 : floor(x)) = c ? 0.0 : floor(x)"""
    source, bits = at.inst.named("src0"), 64 if "F64" in at.opcode else 32
    if not (isinstance(source, Reg) and words(source.name) and at.same(source, at.result)) or source.undef:
        return None
    if is_unmodified(at.inst) and _is_whole(at, places_of(at, source, bits, at.inst), bits) and at.mode is not None:
        return at.erase()
    return None


def _is_whole(at: Site, places: tuple[Place, ...], bits: int, depth: int = 2) -> bool:
    """Whether these words make a float that rounding leaves as it is."""
    maker = maker_of(at, places[0])
    if maker is None or not is_unmodified(maker):
        return False
    if name := _ROUNDING.fullmatch(maker.opcode) or _FROM_INTEGER.fullmatch(maker.opcode):
        is_all = sum(place.cells for place in places) == at.cells_of(maker.operands[0])
        return int(name["bits"]) == bits and is_all and all(place.writer is maker for place in places)
    selects = [each for place in places if (each := maker_of(at, place)) and SELECT.fullmatch(each.opcode)]
    if not depth or len(selects) < len(places) or not all(map(is_unmodified, selects)):
        return False
    steering = {at.producer(mask_of(each), before=each) for each in selects}
    if len(steering) > 1 or None in steering:
        return False
    for side in (0, 1):
        arms = [(arms_of(select)[side], select) for select in selects]
        constants = [word for arm, select in arms if (word := at.constant(arm, select)) is not None]
        if len(constants) == len(arms):
            pattern = sum((word & WORD) << 32 * position for position, word in enumerate(constants))
            if not format_of(bits).decode(pattern).is_integer():
                return False
        else:
            inner = tuple(places_of(at, arm, 32, select)[0] for arm, select in arms if isinstance(arm, Reg))
            if len(inner) < len(arms) or not _is_whole(at, inner, bits, depth - 1):
                return False
    return True
