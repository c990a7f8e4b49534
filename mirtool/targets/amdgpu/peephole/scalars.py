"""Scalar code and the logic of lane masks."""

from __future__ import annotations

import re

from mirtool.ir import Imm, Instruction, Reg
from mirtool.transform.rewrite import IN_PLACE, Replacement, rule

from ..instructions import exec_name
from .rejoin import balanced_region
from .site import Site, Source

_NEGATED = {"AND": "ANDN2", "OR": "ORN2", "XOR": "XNOR"}
# These set $scc to whether their result is not zero.
_TESTS_RESULT = re.compile(
    r"S_(AND|OR|XOR|ANDN2|ORN2|NAND|NOR|XNOR|NOT|LSHL|LSHR|ASHR|BFE|ABS|BCNT[01]_I32)_[BIU](32|64)"
)
_MASK_DEPTH = 4


def _is_exec(at: Site, source: Source | None) -> bool:
    return at.same(source, exec_name(at.machine.wave_size))


def _copy(at: Site, source: Source) -> Replacement:
    if at.same(at.result, source):
        return at.erase()
    return at.put(at.draft(f"S_MOV_B{at.opcode[-2:]}", at.result, source))


@rule("S_XOR_B32", "S_XOR_B64", commutative=True)
def keep_whole_mask(at: Site, active: Source, saved: Source) -> Replacement:
    """An `if` need not take its own lanes out of the saved mask, if they are all active again wherever it is read.

    With `then` within exec: exec | (saved ^ then) = exec | saved, and (saved ^ then) & ~exec = saved & ~exec.
    """
    if not _is_exec(at, active) or not at.is_dead("$scc") or not at.result.is_physical:
        return None
    maker = at.definition(saved)
    if maker is None or not (at.same(at.result, saved) or _may_save_into_result(at, maker, saved)):
        return None
    if balanced_region(at, at.result, at.inst) is None:
        return None
    if not at.same(at.result, saved):
        maker.set_operand(0, Reg(at.result.name, is_def=True))
    at.changed[at.inst.block] = None
    at.inst.erase()
    return IN_PLACE


def _may_save_into_result(at: Site, maker: Instruction, saved: Source) -> bool:
    if not (maker.opcode.startswith(("S_AND_SAVEEXEC_", "S_MOV_B")) and at.same(maker.operands[0], saved)):
        return False
    reads, writes = at.between(maker, at.inst)
    is_free = not (reads | writes) & at.cells_of(at.result) and not maker.in_bundle
    return is_free and at.readers(maker, saved) == [at.inst]


def _is_within_exec(at: Site, mask: Source | None, before: Instruction, depth: int = _MASK_DEPTH) -> bool:
    """Whether the mask has no bit outside the exec of the site."""
    maker = at.producer(mask, before=before) if depth else None
    if maker is None or at.between(maker, at.inst)[1] & at.cells.exec:
        return False
    if maker.opcode.startswith("V_CMP_"):
        return True
    kind = maker.opcode.removesuffix(f"_B{at.machine.wave_size}")
    if kind not in ("S_AND", "S_OR", "S_XOR", "S_ANDN2"):
        return False
    within = (_is_exec(at, each) or _is_within_exec(at, each, maker, depth - 1) for each in maker.operands[1:3])
    return next(within) if kind == "S_ANDN2" else any(within) if kind == "S_AND" else all(within)


@rule("S_AND_B32", "S_AND_B64", commutative=True)
def mask_within_exec(at: Site, active: Source, mask: Source) -> Replacement:
    """exec & m = m, where m comes of compares under this exec."""
    if not (_is_exec(at, active) and at.is_dead("$scc") and _is_within_exec(at, mask, at.inst)):
        return None
    # A branch on vcc tests a flag that the old GPUs do not keep up to date without this write.
    return None if at.result.name.startswith("$vcc") and at.machine.generation < 9 else _copy(at, mask)


@rule(re.compile(r"S_(AND|OR|XOR)_B(32|64)"), commutative=True)
def fold_negation(at: Site, kept: Source, negated: Source) -> Replacement:
    """a & ~b = andn2(a, b), and likewise for | and ^."""
    _, kind, bits = at.opcode.split("_")
    maker = at.producer(negated, f"S_NOT_{bits}", f"S_XOR_{bits}")
    if maker is None or at.cells_of(kept) & at.cells_of(negated):
        return None
    if maker.opcode.startswith("S_XOR") and maker.operands[2] != Imm(-1):
        return None
    if not (at.is_only_reader(maker) and at.sources_hold(maker, erased=True)):
        return None
    draft = at.draft(f"S_{_NEGATED[kind]}_{bits}", at.result, kept, maker.operands[1])
    if draft is None:
        return None
    at.forget_debug_values(maker)
    maker.erase()
    return at.put(draft)


@rule("S_CMP_LG_U32", "S_CMP_LG_I32", "S_CMP_LG_U64", commutative=True)
def compare_already_made(at: Site, value: Source, zero: Source) -> Replacement:
    """x != 0 is in $scc after the logic or shift that made x, and after x = scc ? nonzero : 0."""
    maker = at.producer(value) if zero == Imm(0) else None
    if maker is None or at.between(maker, at.inst)[1] & at.cells_of("$scc"):
        return None
    if maker.opcode in ("S_CSELECT_B32", "S_CSELECT_B64"):
        chosen = maker.operands[1]
        is_same = isinstance(chosen, Imm) and chosen.value != 0 and maker.operands[2] == Imm(0)
        return at.erase() if is_same else None
    return at.erase() if _TESTS_RESULT.fullmatch(maker.opcode) else None
