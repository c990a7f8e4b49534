"""`bit-simplify` on Hexagon: its classes, constants, jumps, bit tests and stores."""

from __future__ import annotations

import re

from mirtool.ir import Function, Imm, Instruction, Reg
from mirtool.semantics.value import signed
from mirtool.targets.hexagon.semantics.operands import BYTE, HALF, PAIR, PREDICATE_CLASS, WORD

from . import hexagon_fields as fields
from .hexagon_fields import HALVES, PAIRS, WORDS, class_of, word_field
from .site import Site, constant_of
from .target import Target

_CONSTANT_MOVES = frozenset(
    {"A2_tfrsi", "A2_tfrpi", "A2_combineii", "A4_combineii", "CONST32", "CONST64", "PS_true", "PS_false"}
)
_JUMP = re.compile(r"J2_jump([tf](new)?(pt)?)?")
_STORE = re.compile(r"S[24]_p?storer([bhi])[tf]?_(io|pi|rr|ur)")
_STORED_BITS = {"b": BYTE, "h": HALF, "i": WORD}
_STORE_OFFSETS = 64  # a store of a constant has six bits for its offset, in units of its size
_ZERO_TESTS = {"C2_cmpeqi": "S4_ntstbit_i", "C4_cmpneqi": "S2_tstbit_i", "C2_cmpgtui": "S2_tstbit_i"}


def _parts(function: Function, name: str) -> tuple[str, ...]:
    return HALVES if function.registers.classes[name] == PAIRS else ()


def _may_reuse(at: Site, held: Reg) -> bool:
    wanted = at.registers.classes[at.result]
    if class_of(at, held) != wanted:
        return False
    if wanted not in (WORDS, PAIRS, PREDICATE_CLASS):
        return at.inst.opcode == "COPY" and wanted.startswith("hvx") and held in at.sources
    if constant_of(at.bits) is not None and not _is_near(at, held):
        return False
    return held.sub is None or fields.can_be_part(at, at.result)


def _is_near(at: Site, held: Reg) -> bool:
    """A constant is cheaper to make again than to keep in a register from block to block."""
    made = at.registers.definition(held.name)
    return held in at.sources or (made is not None and made.block is at.inst.block)


def _is_byte(value: int) -> bool:
    return -128 <= value < 128


def _materialize(at: Site, value: int) -> bool:
    kind = at.registers.classes[at.result]
    if at.inst.opcode in _CONSTANT_MOVES:
        return False
    if kind == WORDS:
        return at.replace("A2_tfrsi", signed(value, WORD))
    if kind == PREDICATE_CLASS:
        return value in (0, 0xFF) and at.replace("PS_true" if value else "PS_false")
    if kind != PAIRS:
        return False
    high, low = (signed(word, WORD) for word in divmod(value, 1 << WORD))
    if _is_byte(signed(value, PAIR)):
        return at.replace("A2_tfrpi", low)
    if _is_byte(low):
        return at.replace("A2_combineii", high, low)
    if _is_byte(high):
        return at.replace("A4_combineii", high, low)
    return at.replace("CONST64", signed(value, PAIR))


def _jump_for(branch: Instruction) -> str | None:
    return "J2_jump" if _JUMP.fullmatch(branch.opcode) else None


def bit_test(at: Site) -> bool:
    """Test a bit where it was made; a comparison of one bit with zero is such a test."""
    inst = at.inst
    if inst.opcode in ("S2_tstbit_i", "S4_ntstbit_i") and isinstance(position := inst.operands[2], Imm):
        opcode, tested = inst.opcode, at.bits_of(inst.operands[1])[position.value : position.value + 1]
    elif inst.opcode in _ZERO_TESTS and inst.operands[2] == Imm(0):
        opcode, tested = _ZERO_TESTS[inst.opcode], tuple(bit for bit in at.bits_of(inst.operands[1]) if bit != 0)
    else:
        return False
    found = word_field(at, tested) if len(tested) == 1 else None
    return found is not None and found.register not in at.sources and at.replace(opcode, *found)


def store_immediate(at: Site) -> bool:
    """Store a small constant without a register."""
    inst = at.inst
    store = _STORE.fullmatch(inst.opcode)
    if store is None or inst.opcode != f"S2_storer{store[1]}_io":
        return False
    base, offset, source = inst.operands[:3]
    width = _STORED_BITS[store[1]]
    value = constant_of(at.bits_of(source)[:width])
    if value is None or not _is_byte(signed(value, width)) or not isinstance(base, Reg) or not isinstance(offset, Imm):
        return False
    steps, misaligned = divmod(offset.value, width // BYTE)
    if misaligned or not 0 <= steps < _STORE_OFFSETS:
        return False
    inst.rewrite(f"S4_storeir{store[1]}_io", [base, offset, Imm(signed(value, width)), *inst.operands[3:]])
    return True


def store_part(at: Site) -> bool:
    """Store a low byte or either half-word straight from the register that it comes from."""
    inst = at.inst
    store = _STORE.fullmatch(inst.opcode)
    if store is None:
        return False
    position = len(inst.info.operands) - 1
    found = word_field(at, at.bits_of(inst.operands[position])[: _STORED_BITS[store[1]]])
    if found is None or found.register == inst.reg(position).as_use():
        return False
    is_high_half = store[1] == "h" and found.offset == HALF
    if found.offset and not is_high_half:
        return False
    opcode = inst.opcode.replace("storerh", "storerf") if is_high_half else inst.opcode
    inst.rewrite(opcode, [*inst.operands[:position], found.register, *inst.operands[position + 1 :]])
    return True


TARGET = Target(
    may_reuse=_may_reuse,
    materialize=_materialize,
    parts=_parts,
    rules=(bit_test, fields.bit_split, fields.extract, fields.shift, fields.combine, fields.insert),
    effect_rules=(store_immediate, store_part),
    jump_for=_jump_for,
)
