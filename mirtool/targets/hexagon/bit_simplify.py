"""`bit-simplify` on Hexagon: values that one instruction can build out of fields of others, bit tests and stores."""

from __future__ import annotations

import re

from mirtool.analysis.bits import Ref
from mirtool.ir import Builder, Function, Imm, Instruction, OperandLike, Reg
from mirtool.passes.bit_simplify import (
    Bits,
    BitSimplifying,
    BitSite,
    Field,
    constant_of,
    forward,
    sole_result,
    without_leading,
)
from mirtool.semantics.value import ones, signed
from mirtool.targets.hexagon.semantics.operands import BYTE, HALF, PAIR, PREDICATE_CLASS, WORD
from mirtool.transform.rewrite import IN_PLACE, Edit, Rules, rule

WORDS, PAIRS = "intregs", "doubleregs"
HALVES = ("isub_lo", "isub_hi")
_SHORT_MASK = 9  # the widest mask that A2_andir holds without a constant extender
_FREE = frozenset({"PHI", "COPY", "REG_SEQUENCE", "INSERT_SUBREG"})  # the allocator usually removes them
_EXTENSIONS = {(BYTE, False): "A2_zxtb", (HALF, False): "A2_zxth", (BYTE, True): "A2_sxtb", (HALF, True): "A2_sxth"}
_CONSTANT_MOVES = frozenset(
    {"A2_tfrsi", "A2_tfrpi", "A2_combineii", "A4_combineii", "CONST32", "CONST64", "PS_true", "PS_false"}
)
_JUMP = re.compile(r"J2_jump([tf](new)?(pt)?)?")
_STORE = re.compile(r"S[24]_p?storer([bhi])[tf]?_(io|pi|rr|ur)")
_STORED_BITS = {"b": BYTE, "h": HALF, "i": WORD}
_PLAIN_STORES = {f"S2_storer{letter}_io": letter for letter in _STORED_BITS}
_STORE_OFFSETS = 64  # a store of a constant has six bits for its offset, in units of its size
_BIT_TESTS = ("S2_tstbit_i", "S4_ntstbit_i")
_ZERO_TESTS = {"C2_cmpeqi": "S4_ntstbit_i", "C4_cmpneqi": "S2_tstbit_i", "C2_cmpgtui": "S2_tstbit_i"}


def class_of(at: BitSite, register: Reg) -> str:
    whole = at.registers.classes[register.name]
    if register.sub is None:
        return whole
    return WORDS if whole == PAIRS else ""


def can_be_part(at: BitSite, name: str) -> bool:
    """Whether every reader of a word could read half of a pair instead."""
    return at.can_edit_readers(name) and not any(_needs_whole(reader, name) for reader in at.registers.uses(name))


def _needs_whole(reader: Instruction, name: str) -> bool:
    if reader.opcode.startswith("INLINEASM"):
        return True
    return any(
        isinstance(operand, Reg) and operand.name == name and (operand.implicit or reader.tied_def(index) is not None)
        for index, operand in enumerate(reader.operands)
    )


def word_field(at: BitSite, bits: Bits) -> Field | None:
    """A word, or half of a pair, that has these bits in a row."""
    for register, offset in at.fields(bits):
        kind = class_of(at, register)
        if kind == WORDS:
            return Field(register, offset)
        if kind == PAIRS and offset % WORD + len(bits) <= WORD:
            return Field(Reg(register.name, HALVES[offset // WORD]), offset % WORD)
    return None


def _pair_field(at: BitSite, bits: Bits) -> Field | None:
    return next((found for found in at.fields(bits) if class_of(at, found.register) == PAIRS), None)


def _computes(at: BitSite, kind: str) -> bool:
    return at.registers.classes[at.result] == kind and at.inst.opcode not in _FREE


def _bypass(at: BitSite, opcode: str, *sources: OperandLike) -> Edit | None:
    """Rewrite, if the instruction then no longer needs one of its inputs."""
    kept = {source.name for source in sources if isinstance(source, Reg)}
    return at.become(opcode, *sources) if any(source.name not in kept for source in at.sources) else None


def _shorten(at: BitSite, opcode: str, *sources: OperandLike) -> Edit | None:
    """Rewrite, if one of the inputs then has no reader."""
    kept = {source.name for source in sources if isinstance(source, Reg)}
    freed = (source.name not in kept and len(at.registers.uses(source.name)) == 1 for source in at.sources)
    return at.become(opcode, *sources) if any(freed) else None


def _extended(bits: Bits) -> tuple[Bits, bool]:
    """The shortest field of which the bits are an extension, and whether that is by its sign."""
    top = bits[-1]
    if isinstance(top, Ref):
        return (*without_leading(bits, top), top), True
    return without_leading(bits), False


@rule()
def extract(at: BitSite) -> Edit | None:
    """One field, extended with zeros or with its sign."""
    field, is_signed = _extended(at.cell)
    width = len(field)
    if width == len(at.cell):
        return None
    if _computes(at, PAIRS):
        return _extract_pair(at, field, is_signed)
    found = word_field(at, field) if _computes(at, WORDS) else None
    if found is None:
        return None
    source, offset = found
    if offset == 0 and (width, is_signed) in _EXTENSIONS:
        return _bypass(at, _EXTENSIONS[width, is_signed], source)
    if offset == 0 and width <= _SHORT_MASK and not is_signed:
        return _bypass(at, "A2_andir", source, ones(width))
    if offset + width == WORD:
        return _bypass(at, "S2_asr_i_r" if is_signed else "S2_lsr_i_r", source, offset)
    return _bypass(at, "S4_extract" if is_signed else "S2_extractu", source, width, offset)


def _extract_pair(at: BitSite, field: Bits, is_signed: bool) -> Edit | None:
    if len(field) == WORD and (found := word_field(at, field)):
        return _bypass(at, "A2_sxtw", found.register) if is_signed else _bypass(at, "A4_combineir", 0, found.register)
    found = _pair_field(at, field)
    opcode = "S4_extractp" if is_signed else "S2_extractup"
    return _bypass(at, opcode, found.register, len(field), found.offset) if found is not None else None


@rule()
def shift(at: BitSite) -> Edit | None:
    """The low bits of one register, moved to the top."""
    field = without_leading(at.cell[::-1])[::-1]
    amount = len(at.cell) - len(field)
    if amount and _computes(at, WORDS):
        opcode, found = "S2_asl_i_r", word_field(at, field)
    elif amount and _computes(at, PAIRS):
        opcode, found = "S2_asl_i_p", _pair_field(at, field)
    else:
        return None
    return _bypass(at, opcode, found.register, amount) if found is not None and found.offset == 0 else None


@rule()
def combine(at: BitSite) -> Edit | None:
    """A word out of two half-words, or a pair out of two words."""
    if _computes(at, PAIRS):
        return _combine_words(at)
    if not _computes(at, WORDS):
        return None
    high, low = word_field(at, at.cell[HALF:]), word_field(at, at.cell[:HALF])
    if high is None or low is None or high.offset % HALF or low.offset % HALF:
        return None
    which = "".join("h" if half.offset else "l" for half in (high, low))
    return _bypass(at, f"A2_combine_{which}", high.register, low.register)


def _word_operand(at: BitSite, bits: Bits) -> Reg | int | None:
    value = constant_of(bits)
    if value is not None:
        return signed(value, WORD)
    return next((held for held in at.holders(bits) if class_of(at, held) == WORDS), None)


def _combine_words(at: BitSite) -> Edit | None:
    high, low = _word_operand(at, at.cell[WORD:]), _word_operand(at, at.cell[:WORD])
    if high is None or low is None:
        return None
    if isinstance(high, int):
        return _shorten(at, "A4_combineir", high, low) if isinstance(low, Reg) else None
    return _shorten(at, "A4_combineri" if isinstance(low, int) else "A2_combinew", high, low)


@rule()
def insert(at: BitSite) -> Edit | None:
    """One register, with a field replaced by the low bits of another."""
    is_pair = _computes(at, PAIRS)
    if not is_pair and not _computes(at, WORDS):
        return None
    ends = [Reg(bit.register) for bit in (at.cell[0], at.cell[-1]) if isinstance(bit, Ref)]
    for base in dict.fromkeys([*ends, *at.sources]):
        if base.sub or class_of(at, base) != at.registers.classes[at.result] or not at.is_available(base.name):
            continue
        changed = [index for index, (old, new) in enumerate(zip(at.bits_of(base), at.cell, strict=False)) if old != new]
        field = at.cell[changed[0] : changed[-1] + 1] if changed else ()
        found = (_pair_field if is_pair else word_field)(at, field) if len(field) < len(at.cell) else None
        opcode = "S2_insertp" if is_pair else "S2_insert"
        if found and found.offset == 0 and _shorten(at, opcode, base, found.register, len(field), changed[0]):
            return IN_PLACE
    return None


def _padded(bits: Bits) -> Bits:
    return bits + (0,) * (WORD - len(bits))


@rule()
def bit_split(at: BitSite) -> Edit | None:
    """The bits of a word below some position, and those from there up, in one instruction."""
    field = without_leading(at.cell)
    found = word_field(at, field) if _computes(at, WORDS) and len(field) < WORD else None
    if found is None or found.offset not in (0, WORD - len(field)) or not can_be_part(at, at.result):
        return None
    source, cut = found.register, found.offset or len(field)
    whole = at.bits_of(source)
    halves = _padded(whole[:cut]), _padded(whole[cut:])
    own, other = (1, 0) if found.offset else (0, 1)
    for held in at.holders(halves[other]):
        earlier = at.registers.definition(held.name)
        if earlier is None or not _can_join_split(at, earlier, held, source):
            continue
        pair = at.new_holding(PAIRS, halves[0] + halves[1])
        Builder.before(earlier).emit("A4_bitspliti", pair, source, cut)
        at.offer(pair, HALVES)
        forward(earlier, held.name, Reg(pair, HALVES[other]))
        forward(at.inst, at.result, Reg(pair, HALVES[own]))
        return IN_PLACE
    return None


def _can_join_split(at: BitSite, earlier: Instruction, held: Reg, source: Reg) -> bool:
    if held.sub or class_of(at, held) != WORDS or earlier.opcode in _FREE or sole_result(earlier) != held.name:
        return False
    reads_source = any(operand.as_use() == source for operand in earlier.uses)
    return reads_source and can_be_part(at, held.name)


def _parts(function: Function, name: str) -> tuple[str, ...]:
    return HALVES if function.registers.classes[name] == PAIRS else ()


def _may_reuse(at: BitSite, held: Reg) -> bool:
    wanted = at.registers.classes[at.result]
    if class_of(at, held) != wanted:
        return False
    if wanted not in (WORDS, PAIRS, PREDICATE_CLASS):
        return at.inst.opcode == "COPY" and wanted.startswith("hvx") and held in at.sources
    if constant_of(at.cell) is not None and not _is_near(at, held):
        return False
    return held.sub is None or can_be_part(at, at.result)


def _is_near(at: BitSite, held: Reg) -> bool:
    """A constant is cheaper to make again than to keep in a register from block to block."""
    made = at.registers.definition(held.name)
    return held in at.sources or (made is not None and made.block is at.inst.block)


def _is_byte(value: int) -> bool:
    return -128 <= value < 128


def _materialize(at: BitSite, value: int) -> Edit | None:
    kind = at.registers.classes[at.result]
    if at.inst.opcode in _CONSTANT_MOVES:
        return None
    if kind == WORDS:
        return at.become("A2_tfrsi", signed(value, WORD))
    if kind == PREDICATE_CLASS:
        return at.become("PS_true" if value else "PS_false") if value in (0, 0xFF) else None
    if kind != PAIRS:
        return None
    high, low = (signed(word, WORD) for word in divmod(value, 1 << WORD))
    if _is_byte(signed(value, PAIR)):
        return at.become("A2_tfrpi", low)
    if _is_byte(low):
        return at.become("A2_combineii", high, low)
    if _is_byte(high):
        return at.become("A4_combineii", high, low)
    return at.become("CONST64", signed(value, PAIR))


def _jump_for(branch: Instruction) -> str | None:
    return "J2_jump" if _JUMP.fullmatch(branch.opcode) else None


@rule(*_BIT_TESTS, *_ZERO_TESTS)
def bit_test(at: BitSite) -> Edit | None:
    """Test a bit where it was made; a comparison of one bit with zero is such a test."""
    inst = at.inst
    if inst.opcode in _BIT_TESTS and isinstance(position := inst.operands[2], Imm):
        opcode, tested = inst.opcode, at.bits_of(inst.operands[1])[position.value : position.value + 1]
    elif inst.opcode in _ZERO_TESTS and inst.operands[2] == Imm(0):
        opcode, tested = _ZERO_TESTS[inst.opcode], tuple(bit for bit in at.bits_of(inst.operands[1]) if bit != 0)
    else:
        return None
    found = word_field(at, tested) if len(tested) == 1 else None
    return at.become(opcode, *found) if found is not None and found.register not in at.sources else None


@rule(*_PLAIN_STORES)
def store_immediate(at: BitSite) -> Edit | None:
    """Store a small constant without a register."""
    inst = at.inst
    size = _PLAIN_STORES[inst.opcode]
    base, offset, source = inst.operands[:3]
    width = _STORED_BITS[size]
    value = constant_of(at.bits_of(source)[:width])
    if value is None or not _is_byte(signed(value, width)) or not isinstance(base, Reg) or not isinstance(offset, Imm):
        return None
    steps, misaligned = divmod(offset.value, width // BYTE)
    if misaligned or not 0 <= steps < _STORE_OFFSETS:
        return None
    inst.rewrite(f"S4_storeir{size}_io", [base, offset, Imm(signed(value, width)), *inst.operands[3:]])
    return IN_PLACE


@rule(_STORE)
def store_part(at: BitSite) -> Edit | None:
    """Store a low byte or either half-word straight from the register that it comes from."""
    inst = at.inst
    size = _STORE.sub(r"\1", inst.opcode)
    position = len(inst.info.operands) - 1
    found = word_field(at, at.bits_of(inst.operands[position])[: _STORED_BITS[size]])
    if found is None or found.register == inst.reg(position).as_use():
        return None
    is_high_half = size == "h" and found.offset == HALF
    if found.offset and not is_high_half:
        return None
    opcode = inst.opcode.replace("storerh", "storerf") if is_high_half else inst.opcode
    inst.rewrite(opcode, [*inst.operands[:position], found.register, *inst.operands[position + 1 :]])
    return IN_PLACE


BIT_SIMPLIFY = BitSimplifying(
    may_reuse=_may_reuse,
    materialize=_materialize,
    parts=_parts,
    rules=Rules(bit_test, bit_split, extract, shift, combine, insert),
    effect_rules=Rules(store_immediate, store_part),
    jump_for=_jump_for,
)
