"""`bit-simplify` on AMDGPU. What is known of a vector register holds only in the lanes that wrote it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mirtool.analysis.bits import Ref
from mirtool.ir import Function, Imm, Instruction, OperandLike, Reg, complete_operands
from mirtool.passes.bit_simplify import Bits, BitSimplifying, BitSite, sole_result, without_leading
from mirtool.targets.amdgpu.cse import LaneReach
from mirtool.targets.amdgpu.lanes import reads_other_lanes
from mirtool.targets.amdgpu.legality import (
    INLINE_INTEGERS,
    LANE_MASK_CLASS,
    SCALAR,
    class_for_slot,
    draft_fits,
    register_files,
    signed,
)
from mirtool.transform.rewrite import IN_PLACE, Edit, Rules, rule

WORD = 32
ALL_BITS = (1 << WORD) - 1
_SHIFT = re.compile(r"[SV]_(?P<direction>LSHL|LSHR|ASHR)(?P<reversed>REV)?_[BI](?P<width>32|64)(_e32|_e64)?")
_LOGIC = re.compile(r"[SV]_(?P<operation>AND|OR)_B32(_e32|_e64)?")
_FIXED = (
    (re.compile(r"V_(MUL|MAD|MUL_HI)_[IU]32_[IU]24(_e32|_e64)?"), {"src0": 0xFFFFFF, "src1": 0xFFFFFF}),
    (re.compile(r"V_LSHL_(OR_B|ADD_U)32_e64"), {"src1": WORD - 1}),
    (re.compile(r"V_ALIGNBIT_B32_e64"), {"src2": WORD - 1}),
    (re.compile(r"V_BFE_[IU]32_e64"), {"src1": WORD - 1, "src2": WORD - 1}),
)
_SCALAR_WIDTH_SHIFT = 16  # S_BFE takes the offset and the width in one operand
_PLUMBING = frozenset({"COPY", "PHI", "REG_SEQUENCE", "INSERT_SUBREG", "IMPLICIT_DEF"})

Form = tuple[str, tuple[OperandLike, ...]]
"""An opcode and its sources."""


def _bits_read(at: BitSite, source: str) -> int:
    """Which bits of the 32-bit operand named `source`, such as `src0`, matter while the others keep their values."""
    opcode = at.inst.opcode
    other = "src1" if source == "src0" else "src0"
    if shift := _SHIFT.fullmatch(opcode):
        if (source == "src0") == bool(shift["reversed"]):
            return int(shift["width"]) - 1
        amount = _amount(at, other)
        if amount is None or int(shift["width"]) != WORD:
            return ALL_BITS
        return ALL_BITS >> amount if shift["direction"] == "LSHL" else ALL_BITS >> amount << amount
    if logic := _LOGIC.fullmatch(opcode):
        return ALL_BITS & ~_known(at, other, 0 if logic["operation"] == "AND" else 1)
    if opcode in ("V_BFE_U32_e64", "V_BFE_I32_e64") and source == "src0":
        offset, width = _amount(at, "src1"), _amount(at, "src2")
        return ALL_BITS if offset is None or width is None else ((1 << width) - 1) << offset & ALL_BITS
    return next((masks.get(source, ALL_BITS) for pattern, masks in _FIXED if pattern.fullmatch(opcode)), ALL_BITS)


def _known(at: BitSite, source: str, bit: int) -> int:
    """The places at which a source is known to have this bit."""
    operand = at.inst.named(source)
    if isinstance(operand, Imm):
        return (operand.value if bit else ~operand.value) & ALL_BITS
    return sum(1 << place for place, held in enumerate(at.bits_of(operand)) if held == bit)


def _amount(at: BitSite, source: str) -> int | None:
    ones = _known(at, source, 1)
    return ones % WORD if (ones | _known(at, source, 0)) % WORD == WORD - 1 else None


def _files(at: BitSite, name: str) -> frozenset[str]:
    return frozenset() if at.registers.classes[name] == LANE_MASK_CLASS else register_files(at.function, name)


def _is_ordinary(at: BitSite) -> bool:
    """Whether the instruction works within each lane, or on scalars alone."""
    files = _files(at, at.result)
    if not files or reads_other_lanes(at.inst):
        return False
    if files != SCALAR:
        return True
    return "VALU" not in at.inst.info.traits and all(_files(at, source.name) == SCALAR for source in at.sources)


def _can_read(at: BitSite, held: Reg) -> bool:
    """Whether the bits that the tracker gives a dominating register are there in every lane of the instruction."""
    made = at.registers.definition(held.name)
    if made is None or not _files(at, held.name) or reads_other_lanes(made):
        return False
    if _files(at, at.result) == SCALAR:
        return _files(at, held.name) == SCALAR
    return at.memo(LaneReach).has_same_lanes(made, at.inst)


def _may_reuse(at: BitSite, held: Reg) -> bool:
    """Constants are left to `cse`, which knows when one is worth a register."""
    if at.inst.is_phi or not any(isinstance(bit, Ref) for bit in at.cell):
        return False
    if not _is_ordinary(at) or not _can_read(at, held):
        return False
    have, wanted = at.registers.classes[held.name], at.registers.classes[at.result]
    if _files(at, held.name) != _files(at, at.result) or class_for_slot(at.machine, have, held.sub, wanted) != have:
        return False
    return all(_takes(reader, at.result, held) for reader in at.registers.uses(at.result))


def _takes(reader: Instruction, old: str, held: Reg) -> bool:
    if reader.info.is_opaque or reader.in_bundle or reads_other_lanes(reader):
        return False
    if held.sub is None:
        return True
    if reader.is_phi or reader.info.is_terminator or reader.opcode.startswith("INLINEASM"):
        return False
    places = [(place, use) for place, use in enumerate(reader.operands) if type(use) is Reg and use.name == old]
    return not any(use.implicit or use.sub or reader.tied_def(place) is not None for place, use in places)


def _parts(function: Function, name: str) -> tuple[str, ...]:
    found = function.registers.register_class(name)
    return ("sub0", "sub1") if found and found.bits == 2 * WORD else ()


def _become(at: BitSite, opcode: str, sources: tuple[OperandLike, ...]) -> Edit | None:
    """Rewrite the instruction, if the GPU can encode the new one with the registers' classes as they are."""
    info, current = at.machine.opcode(opcode), at.registers.classes[at.result]
    if info is None or not at.machine.supports(opcode):
        return None
    if class_for_slot(at.machine, current, None, info.operands[0].register_class) != current:
        return None
    if not {*info.implicit_defs} <= {written.name for written in at.inst.defs}:
        return None
    operands = complete_operands(at.machine, opcode, (at.result, *sources), dead=info.implicit_defs)
    if not draft_fits(at.function, info, operands):
        return None
    at.inst.operand_comments = ()
    return at.become(opcode, *sources, dead=info.implicit_defs)


def _is_arithmetic(inst: Instruction) -> bool:
    return inst.opcode not in _PLUMBING and not inst.info.is_move_immediate and "_MOV_" not in inst.opcode


def _materialize(at: BitSite, value: int) -> Edit | None:
    if not _is_arithmetic(at.inst) or not _is_ordinary(at):
        return None
    files, number = _files(at, at.result), signed(value, len(at.cell))
    if len(at.cell) == WORD:
        return _become(at, "S_MOV_B32" if files == SCALAR else "V_MOV_B32_e32", (number,))
    is_short_pair = len(at.cell) == 2 * WORD and files == SCALAR and number in INLINE_INTEGERS
    return _become(at, "S_MOV_B64", (number,)) if is_short_pair else None


def _inputs_behind(at: BitSite, source: Reg) -> Iterator[Reg]:
    """The inputs of the instruction that made `source` for this one alone. Reading one directly saves it."""
    made = at.registers.definition(source.name)
    if made and _is_arithmetic(made) and sole_result(made) and len(at.registers.uses(source.name)) == 1:
        for inner in made.uses:
            if len(at.bits_of(inner)) == WORD and at.is_available(inner.name) and _can_read(at, inner):
                yield inner.as_use()


def _skipped_inputs(at: BitSite) -> Iterator[Reg]:
    if len(at.cell) == WORD and _is_arithmetic(at.inst) and _is_ordinary(at):
        for source in at.sources:
            yield from _inputs_behind(at, source)


def _shifts_and_extracts(bits: Bits, source: Reg, held: Bits, is_scalar: bool) -> Iterator[Form]:
    """The single instructions that make `bits` from `source`, which holds `held`; the shorter encodings first."""

    def shift(name: str, kind: str, amount: int) -> Form:
        return (
            (f"S_{name}_{kind}32", (source, amount)) if is_scalar else (f"V_{name}REV_{kind}32_e64", (amount, source))
        )

    for amount in range(1, WORD):
        if bits == held[amount:] + (0,) * amount:
            yield shift("LSHR", "B", amount)
        elif bits == held[amount:] + held[-1:] * amount:
            yield shift("ASHR", "I", amount)
        elif bits == (0,) * amount + held[:-amount]:
            yield shift("LSHL", "B", amount)
    for kind, field in (("U", without_leading(bits)), ("I", without_leading(bits, bits[-1]) + bits[-1:])):
        width = len(field)
        for offset in range(WORD - width + 1 if 0 < width < WORD else 0):
            if held[offset : offset + width] == field:
                if is_scalar:
                    yield f"S_BFE_{kind}32", (source, width << _SCALAR_WIDTH_SHIFT | offset)
                else:
                    yield f"V_BFE_{kind}32_e64", (source, offset, width)


@rule()
def merge_masks(at: BitSite) -> Edit | None:
    """Two instructions that only clear bits of x, or only set them, are one AND or OR."""
    is_scalar = _files(at, at.result) == SCALAR
    for source in _skipped_inputs(at):
        changed = {place: new for place, new in enumerate(at.cell) if new != at.bits_of(source)[place]}
        mask = sum(1 << place for place in changed)
        for filler, name, constant in ((0, "AND", ~mask), (1, "OR", mask)):
            opcode = f"S_{name}_B32" if is_scalar else f"V_{name}_B32_e32"
            if set(changed.values()) == {filler} and _become(at, opcode, (signed(constant, WORD), source)):
                return IN_PLACE
    return None


@rule()
def extract(at: BitSite) -> Edit | None:
    """Two instructions that move one field of x are one shift or bit-field extract."""
    is_scalar = _files(at, at.result) == SCALAR
    for source in _skipped_inputs(at):
        if any(_become(at, *form) for form in _shifts_and_extracts(at.cell, source, at.bits_of(source), is_scalar)):
            return IN_PLACE
    return None


@rule()
def unread_input(at: BitSite) -> Edit | None:
    """A source is read from before an instruction that changed only bits which this one ignores."""
    inst = at.inst
    for name in ("src0", "src1", "src2"):
        source = inst.named(name)
        if type(source) is not Reg or len(at.bits_of(source)) != WORD or (mask := _bits_read(at, name)) == ALL_BITS:
            continue
        for inner in _inputs_behind(at, source) if _is_ordinary(at) else ():
            pairs = enumerate(zip(at.bits_of(source), at.bits_of(inner), strict=True))
            operands = list(inst.operands)
            operands[inst.info.index[name]] = inner
            is_same = all(old == new for place, (old, new) in pairs if mask >> place & 1)
            if is_same and draft_fits(at.function, inst.info, operands):
                inst.rewrite(operands=operands, flags=())
                return IN_PLACE
    return None


def _jump_for(branch: Instruction) -> str | None:
    """Only a branch on `$scc` is sure to take the whole wave one way."""
    return "S_BRANCH" if branch.opcode in ("S_BRANCH", "S_CBRANCH_SCC0", "S_CBRANCH_SCC1") else None


BIT_SIMPLIFY = BitSimplifying(
    may_reuse=_may_reuse,
    materialize=_materialize,
    parts=_parts,
    rules=Rules(unread_input, merge_masks, extract),
    jump_for=_jump_for,
)
