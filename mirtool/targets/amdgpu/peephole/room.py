"""Which registers a function must keep, and which it may borrow at no cost."""

from __future__ import annotations

from functools import cache, cached_property

from mirtool.ir import Block, Function, Property
from mirtool.machine import Machine

from ..occupancy import OCCUPANCY
from .effects import EVERYTHING, Cells, joined

_USUAL_CONVENTIONS = ("", "ccc", "fastcc", "coldcc")
# What a callee of the usual convention may clobber. So few SGPRs cost no wave on any GPU.
_CLOBBERED = {"sgpr": 30, "vgpr": 40}
_ALWAYS_RESERVED = ("$exec", "$mode", "$flat_scr", "$xnack_mask", "$sgpr_null64")
_FRAME_FIELDS = ("scratchRSrcReg", "frameOffsetReg", "stackPtrOffsetReg")
_SET_ASIDE = ("vgprForAGPRCopy", "sgprForEXECCopy", "longBranchReservedReg")
_TRAP_TEMPORARIES = 16


def _union(machine: Machine, names: tuple[str, ...]) -> int:
    table = machine.registers
    return sum(1 << unit for unit in {unit for name in names if table.has(name) for unit in table.units(name)})


_cached_union = cache(_union)


@cache
def _numbered(file: str, stop: int) -> tuple[str, ...]:
    return tuple(f"${file}{number}" for number in range(stop))


@cache
def _tuples(machine: Machine, file: str, count: int, stop: int) -> tuple[tuple[str, int], ...]:
    names = _numbered(file, stop)
    tuples = (joined(*names[start : start + count]) for start in range(0, stop - count + 1, count))
    return tuple((name, _union(machine, (name,))) for name in tuples if machine.registers.has(name))


class Room:
    def __init__(self, function: Function, cells: Cells) -> None:
        self._function, self._machine, self._cells = function, function.machine, cells
        self._is_entry = OCCUPANCY.is_kernel(function)
        self._is_usual = not self._is_entry and function.ir.calling_convention in _USUAL_CONVENTIONS
        self._tracks_liveness = function.has(Property.TRACKS_LIVENESS)
        self._clobbered = self._find_clobbered()

    @cached_property
    def reserved(self) -> int:
        """The cells that live-in lists leave out, and that are therefore always live."""
        info = self._function.info
        names = [str(info.get(field)) for field in (*_FRAME_FIELDS, *_SET_ASIDE)]
        whole_wave = info.get("wwmReservedRegs")
        names += map(str, whole_wave) if isinstance(whole_wave, list) else ()
        if not self._is_entry:
            names += ["$sgpr32", "$sgpr33", "$sgpr34"]
            names += [] if self._machine.has("architected-flat-scratch") else ["$sgpr0_sgpr1_sgpr2_sgpr3"]
        return _cached_union(self._machine, (*_ALWAYS_RESERVED, "$m0", *_numbered("ttmp", _TRAP_TEMPORARIES), *names))

    def listed_out(self, block: Block) -> int:
        cells = 0
        for successor in block.successors:
            for livein in successor.liveins:
                cells |= self._cells.of(livein.register)
        return cells

    def live_out(self, block: Block) -> int:
        if not self._tracks_liveness:
            return EVERYTHING
        return self.listed_out(block) | self._exposed | self._preserved

    @cached_property
    def _exposed(self) -> int:
        """The virtual registers that some block reads before it writes them."""
        exposed = 0
        for block in () if self._function.has(Property.NO_VIRTUAL_REGISTERS) else self._function.blocks:
            ended = 0
            for inst in block:
                found = self._cells.effects(inst)
                exposed |= found.reads if inst.is_phi else found.reads & ~ended
                ended |= found.ends
                if found.writes & self._cells.exec:
                    ended &= ~self._cells.vector
        return exposed & self._cells.virtual

    def _find_clobbered(self) -> int:
        """A caller in the same module may keep values in any register that the function does not write."""
        if self._is_entry or not self._function.ir.module.is_referred_to(self._function.name):
            return EVERYTHING
        written = 0
        for inst in self._function.instructions():
            for operand in inst.defs:
                written |= self._cells.of(operand)
        return written

    @cached_property
    def _preserved(self) -> int:
        """What the caller may count on. Where it is unsaved, no live-in list names it."""
        if self._is_entry:
            return 0
        names: tuple[str, ...] = ("$vcc", "$scc")
        if self._is_usual:
            names += (*_numbered("sgpr", _CLOBBERED["sgpr"]), *_numbered("vgpr", _CLOBBERED["vgpr"]))
        return ~(_cached_union(self._machine, names) & self._clobbered | self._cells.virtual)

    @cached_property
    def _named(self) -> dict[str, int]:
        return OCCUPANCY.named_registers(self._function)

    def _limit(self, file: str) -> int:
        """How many of a file's registers, from the first, may be borrowed where they are dead."""
        function = self._function
        if not (function.has(Property.NO_VIRTUAL_REGISTERS) and (self._is_entry or self._is_usual)):
            return 0
        if file == "sgpr" and not self._is_entry and "amdgpu-num-sgpr" not in function.ir.attributes:
            return _CLOBBERED[file]
        named = self._named[file]
        if not self._is_entry:
            return min(named, _CLOBBERED[file])
        is_limited = file == "vgpr" or "amdgpu-num-sgpr" in function.ir.attributes
        return named if is_limited else max(named, _CLOBBERED[file])

    def candidates(self, file: str, count: int) -> tuple[tuple[str, int], ...]:
        """The aligned tuples of so many words, each with its cells."""
        return _tuples(self._machine, file, count, self._limit(file))

    def pool(self, file: str) -> int:
        return _cached_union(self._machine, _numbered(file, self._limit(file))) & self._clobbered
