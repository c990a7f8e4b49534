"""Hexagon's rules that build a value out of fields of other registers in one instruction."""

from __future__ import annotations

from mirtool.analysis.bits import Ref
from mirtool.ir import Builder, Instruction, OperandLike, Reg
from mirtool.semantics.value import ones, signed
from mirtool.targets.hexagon.semantics.operands import BYTE, HALF, WORD

from .site import Bits, Field, Site, constant_of, forward, sole_result, without_leading

WORDS, PAIRS = "intregs", "doubleregs"
HALVES = ("isub_lo", "isub_hi")
_SHORT_MASK = 9  # the widest mask that A2_andir holds without a constant extender
_FREE = frozenset({"PHI", "COPY", "REG_SEQUENCE", "INSERT_SUBREG"})  # the allocator usually removes them
_EXTENSIONS = {(BYTE, False): "A2_zxtb", (HALF, False): "A2_zxth", (BYTE, True): "A2_sxtb", (HALF, True): "A2_sxth"}


def class_of(at: Site, register: Reg) -> str:
    whole = at.registers.classes[register.name]
    if register.sub is None:
        return whole
    return WORDS if whole == PAIRS else ""


def can_be_part(at: Site, name: str) -> bool:
    """Whether every reader of a word could read half of a pair instead."""
    return at.can_edit_readers(name) and not any(_needs_whole(reader, name) for reader in at.registers.uses(name))


def _needs_whole(reader: Instruction, name: str) -> bool:
    if reader.opcode.startswith("INLINEASM"):
        return True
    return any(
        isinstance(operand, Reg) and operand.name == name and (operand.implicit or reader.tied_def(index) is not None)
        for index, operand in enumerate(reader.operands)
    )


def word_field(at: Site, bits: Bits) -> Field | None:
    """A word, or half of a pair, that has these bits in a row."""
    for register, offset in at.fields(bits):
        kind = class_of(at, register)
        if kind == WORDS:
            return Field(register, offset)
        if kind == PAIRS and offset % WORD + len(bits) <= WORD:
            return Field(Reg(register.name, HALVES[offset // WORD]), offset % WORD)
    return None


def _pair_field(at: Site, bits: Bits) -> Field | None:
    return next((found for found in at.fields(bits) if class_of(at, found.register) == PAIRS), None)


def _computes(at: Site, kind: str) -> bool:
    return at.registers.classes[at.result] == kind and at.inst.opcode not in _FREE


def _bypass(at: Site, opcode: str, *sources: OperandLike) -> bool:
    """Rewrite, if the instruction then no longer needs one of its inputs."""
    kept = {source.name for source in sources if isinstance(source, Reg)}
    return any(source.name not in kept for source in at.sources) and at.replace(opcode, *sources)


def _shorten(at: Site, opcode: str, *sources: OperandLike) -> bool:
    """Rewrite, if one of the inputs then has no reader."""
    kept = {source.name for source in sources if isinstance(source, Reg)}
    freed = (source.name not in kept and len(at.registers.uses(source.name)) == 1 for source in at.sources)
    return any(freed) and at.replace(opcode, *sources)


def _extended(bits: Bits) -> tuple[Bits, bool]:
    """The shortest field of which the bits are an extension, and whether that is by its sign."""
    top = bits[-1]
    if isinstance(top, Ref):
        return (*without_leading(bits, top), top), True
    return without_leading(bits), False


def extract(at: Site) -> bool:
    """One field, extended with zeros or with its sign."""
    field, is_signed = _extended(at.bits)
    width = len(field)
    if width == len(at.bits):
        return False
    if _computes(at, PAIRS):
        return _extract_pair(at, field, is_signed)
    found = word_field(at, field) if _computes(at, WORDS) else None
    if found is None:
        return False
    source, offset = found
    if offset == 0 and (width, is_signed) in _EXTENSIONS:
        return _bypass(at, _EXTENSIONS[width, is_signed], source)
    if offset == 0 and width <= _SHORT_MASK and not is_signed:
        return _bypass(at, "A2_andir", source, ones(width))
    if offset + width == WORD:
        return _bypass(at, "S2_asr_i_r" if is_signed else "S2_lsr_i_r", source, offset)
    return _bypass(at, "S4_extract" if is_signed else "S2_extractu", source, width, offset)


def _extract_pair(at: Site, field: Bits, is_signed: bool) -> bool:
    if len(field) == WORD and (found := word_field(at, field)):
        return _bypass(at, "A2_sxtw", found.register) if is_signed else _bypass(at, "A4_combineir", 0, found.register)
    found = _pair_field(at, field)
    opcode = "S4_extractp" if is_signed else "S2_extractup"
    return found is not None and _bypass(at, opcode, found.register, len(field), found.offset)


def shift(at: Site) -> bool:
    """The low bits of one register, moved to the top."""
    field = without_leading(at.bits[::-1])[::-1]
    amount = len(at.bits) - len(field)
    if amount and _computes(at, WORDS):
        opcode, found = "S2_asl_i_r", word_field(at, field)
    elif amount and _computes(at, PAIRS):
        opcode, found = "S2_asl_i_p", _pair_field(at, field)
    else:
        return False
    return found is not None and found.offset == 0 and _bypass(at, opcode, found.register, amount)


def combine(at: Site) -> bool:
    """A word out of two half-words, or a pair out of two words."""
    if _computes(at, PAIRS):
        return _combine_words(at)
    if not _computes(at, WORDS):
        return False
    high, low = word_field(at, at.bits[HALF:]), word_field(at, at.bits[:HALF])
    if high is None or low is None or high.offset % HALF or low.offset % HALF:
        return False
    which = "".join("h" if half.offset else "l" for half in (high, low))
    return _bypass(at, f"A2_combine_{which}", high.register, low.register)


def _word_operand(at: Site, bits: Bits) -> Reg | int | None:
    value = constant_of(bits)
    if value is not None:
        return signed(value, WORD)
    return next((held for held in at.holders(bits) if class_of(at, held) == WORDS), None)


def _combine_words(at: Site) -> bool:
    high, low = _word_operand(at, at.bits[WORD:]), _word_operand(at, at.bits[:WORD])
    if high is None or low is None:
        return False
    if isinstance(high, int):
        return isinstance(low, Reg) and _shorten(at, "A4_combineir", high, low)
    return _shorten(at, "A4_combineri" if isinstance(low, int) else "A2_combinew", high, low)


def insert(at: Site) -> bool:
    """One register, with a field replaced by the low bits of another."""
    is_pair = _computes(at, PAIRS)
    if not is_pair and not _computes(at, WORDS):
        return False
    ends = [Reg(bit.register) for bit in (at.bits[0], at.bits[-1]) if isinstance(bit, Ref)]
    for base in dict.fromkeys([*ends, *at.sources]):
        if base.sub or class_of(at, base) != at.registers.classes[at.result] or not at.is_available(base.name):
            continue
        changed = [index for index, (old, new) in enumerate(zip(at.bits_of(base), at.bits, strict=False)) if old != new]
        field = at.bits[changed[0] : changed[-1] + 1] if changed else ()
        found = (_pair_field if is_pair else word_field)(at, field) if len(field) < len(at.bits) else None
        opcode = "S2_insertp" if is_pair else "S2_insert"
        if found and found.offset == 0 and _shorten(at, opcode, base, found.register, len(field), changed[0]):
            return True
    return False


def _padded(bits: Bits) -> Bits:
    return bits + (0,) * (WORD - len(bits))


def bit_split(at: Site) -> bool:
    """The bits of a word below some position, and those from there up, in one instruction."""
    field = without_leading(at.bits)
    found = word_field(at, field) if _computes(at, WORDS) and len(field) < WORD else None
    if found is None or found.offset not in (0, WORD - len(field)) or not can_be_part(at, at.result):
        return False
    source, cut = found.register, found.offset or len(field)
    whole = at.bits_of(source)
    halves = _padded(whole[:cut]), _padded(whole[cut:])
    own, other = (1, 0) if found.offset else (0, 1)
    for held in at.holders(halves[other]):
        earlier = at.registers.definition(held.name)
        if earlier is None or not _can_join_split(at, earlier, held, source):
            continue
        pair = at.new(PAIRS, halves[0] + halves[1])
        Builder.before(earlier).emit("A4_bitspliti", pair, source, cut)
        at.offer(pair, HALVES)
        forward(earlier, held.name, Reg(pair, HALVES[other]))
        forward(at.inst, at.result, Reg(pair, HALVES[own]))
        return True
    return False


def _can_join_split(at: Site, earlier: Instruction, held: Reg, source: Reg) -> bool:
    if held.sub or class_of(at, held) != WORDS or earlier.opcode in _FREE or sole_result(earlier) != held.name:
        return False
    reads_source = any(operand.as_use() == source for operand in earlier.uses)
    return reads_source and can_be_part(at, held.name)
