"""`bit-simplify` on AMDGPU. What is known of a vector register holds only in the lanes that wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from mirtool.analysis.bits import Ref
from mirtool.ir import Function, Instruction, OperandLike, Reg, complete_operands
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

from ..cse.reach import Reach
from .amdgpu_reads import ALL_BITS, WORD, bits_read
from .site import Bits, Site, sole_result, without_leading
from .target import Target

_SCALAR_WIDTH_SHIFT = 16  # S_BFE takes the offset and the width in one operand
_PLUMBING = frozenset({"COPY", "PHI", "REG_SEQUENCE", "INSERT_SUBREG", "IMPLICIT_DEF"})

Form = tuple[str, tuple[OperandLike, ...]]
"""An opcode and its sources."""

_reaches: WeakKeyDictionary[Site, Reach] = WeakKeyDictionary()


def _reach(at: Site) -> Reach:
    if at not in _reaches:
        _reaches[at] = Reach(at.function)
    return _reaches[at]


def _files(at: Site, name: str) -> frozenset[str]:
    return frozenset() if at.registers.classes[name] == LANE_MASK_CLASS else register_files(at.function, name)


def _is_ordinary(at: Site) -> bool:
    """Whether the instruction works within each lane, or on scalars alone."""
    files = _files(at, at.result)
    if not files or reads_other_lanes(at.inst):
        return False
    if files != SCALAR:
        return True
    return "VALU" not in at.inst.info.traits and all(_files(at, source.name) == SCALAR for source in at.sources)


def _can_read(at: Site, held: Reg) -> bool:
    """Whether the bits that the tracker gives a dominating register are there in every lane of the instruction."""
    made = at.registers.definition(held.name)
    if made is None or not _files(at, held.name) or reads_other_lanes(made):
        return False
    if _files(at, at.result) == SCALAR:
        return _files(at, held.name) == SCALAR
    return _reach(at).has_same_lanes(made, at.inst)


def _may_reuse(at: Site, held: Reg) -> bool:
    """Constants are left to `cse`, which knows when one is worth a register."""
    if at.inst.is_phi or not any(isinstance(bit, Ref) for bit in at.bits):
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


def _become(at: Site, opcode: str, sources: tuple[OperandLike, ...]) -> bool:
    """Rewrite the instruction, if the GPU can encode the new one with the registers' classes as they are."""
    info, current = at.machine.opcode(opcode), at.registers.classes[at.result]
    if info is None or not at.machine.supports(opcode):
        return False
    if class_for_slot(at.machine, current, None, info.operands[0].register_class) != current:
        return False
    if not {*info.implicit_defs} <= {written.name for written in at.inst.defs}:
        return False
    operands = complete_operands(at.machine, opcode, (at.result, *sources), dead=info.implicit_defs)
    if not draft_fits(at.function, info, operands):
        return False
    at.inst.operand_comments = ()
    at.inst.rewrite(opcode, operands, flags=(), memory=())
    return True


def _is_arithmetic(inst: Instruction) -> bool:
    return inst.opcode not in _PLUMBING and not inst.info.is_move_immediate and "_MOV_" not in inst.opcode


def _materialize(at: Site, value: int) -> bool:
    if not _is_arithmetic(at.inst) or not _is_ordinary(at):
        return False
    files, number = _files(at, at.result), signed(value, len(at.bits))
    if len(at.bits) == WORD:
        return _become(at, "S_MOV_B32" if files == SCALAR else "V_MOV_B32_e32", (number,))
    is_short_pair = len(at.bits) == 2 * WORD and files == SCALAR and number in INLINE_INTEGERS
    return is_short_pair and _become(at, "S_MOV_B64", (number,))


def _inputs_behind(at: Site, source: Reg) -> Iterator[Reg]:
    """The inputs of the instruction that made `source` for this one alone. Reading one directly saves it."""
    made = at.registers.definition(source.name)
    if made and _is_arithmetic(made) and sole_result(made) and len(at.registers.uses(source.name)) == 1:
        for inner in made.uses:
            if len(at.bits_of(inner)) == WORD and at.is_available(inner.name) and _can_read(at, inner):
                yield inner.as_use()


def _skipped_inputs(at: Site) -> Iterator[Reg]:
    if len(at.bits) == WORD and _is_arithmetic(at.inst) and _is_ordinary(at):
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


def merge_masks(at: Site) -> bool:
    """Two instructions that only clear bits of x, or only set them, are one AND or OR."""
    is_scalar = _files(at, at.result) == SCALAR
    for source in _skipped_inputs(at):
        changed = {place: new for place, new in enumerate(at.bits) if new != at.bits_of(source)[place]}
        mask = sum(1 << place for place in changed)
        for filler, name, constant in ((0, "AND", ~mask), (1, "OR", mask)):
            opcode = f"S_{name}_B32" if is_scalar else f"V_{name}_B32_e32"
            if set(changed.values()) == {filler} and _become(at, opcode, (signed(constant, WORD), source)):
                return True
    return False


def extract(at: Site) -> bool:
    """Two instructions that move one field of x are one shift or bit-field extract."""
    is_scalar = _files(at, at.result) == SCALAR
    for source in _skipped_inputs(at):
        if any(_become(at, *form) for form in _shifts_and_extracts(at.bits, source, at.bits_of(source), is_scalar)):
            return True
    return False


def unread_input(at: Site) -> bool:
    """A source is read from before an instruction that changed only bits which this one ignores."""
    inst = at.inst
    for name in ("src0", "src1", "src2"):
        source = inst.named(name)
        if type(source) is not Reg or len(at.bits_of(source)) != WORD or (mask := bits_read(at, name)) == ALL_BITS:
            continue
        for inner in _inputs_behind(at, source) if _is_ordinary(at) else ():
            pairs = enumerate(zip(at.bits_of(source), at.bits_of(inner), strict=True))
            operands = list(inst.operands)
            operands[inst.info.index[name]] = inner
            is_same = all(old == new for place, (old, new) in pairs if mask >> place & 1)
            if is_same and draft_fits(at.function, inst.info, operands):
                inst.rewrite(operands=operands, flags=())
                return True
    return False


def _jump_for(branch: Instruction) -> str | None:
    """Only a branch on `$scc` is sure to take the whole wave one way."""
    return "S_BRANCH" if branch.opcode in ("S_BRANCH", "S_CBRANCH_SCC0", "S_CBRANCH_SCC1") else None


TARGET = Target(
    may_reuse=_may_reuse,
    materialize=_materialize,
    parts=_parts,
    rules=(unread_input, merge_masks, extract),
    jump_for=_jump_for,
)
