"""Which AMDGPU instructions may pass each other: address spaces, barriers, hints, and the offsets of accesses."""

from __future__ import annotations

import re
from collections.abc import Sequence

from mirtool.analysis.aliasing import Span, size_of
from mirtool.analysis.dependences import DependenceRules, Reach
from mirtool.ir import Imm, Instruction, Operand, TargetFlagged

from .instructions import may_write_exec

_HINTS = ("SCHED_BARRIER", "SCHED_GROUP_BARRIER", "IGLP_OPT", "S_SETPRIO")
_FENCES = re.compile(r"ATOMIC_FENCE|(WAVE|S)_BARRIER(_WAIT|_SIGNAL_IMM)?|(WAIT_)?ASYNCMARK|S_WAIT\w+_soft")
_FLAT, _GDS, _LDS, _PRIVATE = 0, 2, 3, 5
_MEMORIES = {_GDS: "gds", _LDS: "lds", _PRIVATE: "private"} | dict.fromkeys((1, 4, 6, 7, 8, 9), "global")
_SHARED = re.compile(r"DS_(?:READ|WRITE)(?P<pair>2(?P<wide>ST64)?)?_[BIU](?P<bits>\d+)(_D16)?(_HI)?(_gfx9|_t16)?")
_PLAIN = re.compile(r"(BUFFER|GLOBAL|FLAT|SCRATCH)_(LOAD|STORE)_(DWORD(X\d)?|[SU]?BYTE|[SU]?SHORT)(?!\w*LDS)(_\w+)?")
_BASES = ("vaddr", "saddr", "srsrc", "soffset", "swz")


class _Rules(DependenceRules):
    constant_spaces = (4, 6)
    opaque_spaces = (7, 8, 9)  # the pointer is a buffer's descriptor
    has_timing_check = True

    def reach(self, inst: Instruction) -> Reach | None:
        if inst.opcode in _HINTS:
            return Reach.NOTHING
        if _FENCES.fullmatch(inst.opcode):
            return Reach.MEMORY
        # Other effects may change any mode or register, and an address from the program counter counts bytes.
        info = inst.info
        if info.has_side_effects and (not inst.memory or may_write_exec(inst)):
            return Reach.EVERYTHING
        if inst.opcode.startswith(("S_GETPC", "S_NOP", "V_NOP", "ENTER_", "EXIT_")) or "MOVREL" in inst.opcode:
            return Reach.EVERYTHING
        if inst.opcode != "SI_PC_ADD_REL_OFFSET" and any(map(_is_relative, inst.operands)):
            return Reach.EVERYTHING
        if info.has_side_effects and not (info.is_opaque or info.is_generic):
            # An asynchronous load into LDS has no other effect than to count for the next mark, which is a fence.
            is_plain = "is_async" in info.index and not any(access.is_ordered for access in inst.memory)
            return Reach.ACCESSES if is_plain else Reach.MEMORY
        return None

    def spans(self, inst: Instruction) -> tuple[Sequence[Operand], list[Span]] | None:
        base: list[Operand | None]
        if form := _SHARED.fullmatch(inst.opcode):
            size = int(form["bits"]) // 8
            base = [Imm(_LDS), inst.named("addr"), inst.named("gds")]
            scale = size * (64 if form["wide"] else 1) if form["pair"] else 1
            offsets = [inst.named(name) for name in (("offset0", "offset1") if form["pair"] else ("offset",))]
        elif _PLAIN.fullmatch(inst.opcode) and len(inst.memory) == 1:
            size, scale = size_of(inst.block.function, inst.memory[0]) or 0, 1
            # The same operands mean the same address only under the same way of addressing.
            ways = ("BUFFER", "GLOBAL", "SCRATCH", "OFFEN", "IDXEN", "BOTHEN", "ADDR64", "SADDR")
            way = sum(1 << bit for bit, word in enumerate(ways) if word in inst.opcode)
            base, offsets = [Imm(way), *map(inst.named, _BASES), inst.named("cpol")], [inst.named("offset")]
        else:
            return None
        spans = [Span(offset.value * scale, size) for offset in offsets if isinstance(offset, Imm)]
        return ([each or Imm(0) for each in base], spans) if size and len(spans) == len(offsets) else None

    def are_apart(self, space: int, other: int) -> bool:
        if _FLAT in (space, other):
            return _GDS in (space, other)
        return space in _MEMORIES and other in _MEMORIES and _MEMORIES[space] != _MEMORIES[other]


def _is_relative(operand: Operand) -> bool:
    return type(operand) is TargetFlagged and any("rel" in flag for flag in operand.flags)


DEPENDENCES = _Rules()
