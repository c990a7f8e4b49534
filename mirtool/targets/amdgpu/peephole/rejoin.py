"""Follows exec through nested branches, to show that the lanes of an `if` are all back where its saved mask is read.

A set of lanes is a path in a tree. The root, (), is the exec that the walk starts with. Each instruction that narrows
exec splits the current set in two children: the lanes that stay, and the rest. Whatever else writes exec ends the
walk with "no", so kills, whole-wave code, calls and divergent loops are never taken for balanced.
"""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Block, Instruction, Property, Reg

from ..instructions import exec_name
from .site import Site

_Lanes = tuple[tuple[Instruction, bool], ...]
_Known = dict[int, _Lanes]  # by a register's cells

_MOST_STEPS = 4000


def _rest(lanes: _Lanes) -> _Lanes:
    return (*lanes[:-1], (lanes[-1][0], not lanes[-1][1]))


def _union(first: _Lanes | None, second: _Lanes | None) -> _Lanes | None:
    if first is None or second is None:
        return None
    short, long = sorted((first, second), key=len)
    if long[: len(short)] == short:
        return short
    return short[:-1] if short == _rest(long) else None


def _without(whole: _Lanes | None, part: _Lanes | None) -> _Lanes | None:
    return _rest(part) if part and whole in (part[:-1], _rest(part)) else None


def _exclusive(first: _Lanes | None, second: _Lanes | None) -> _Lanes | None:
    for whole, part in ((first, second), (second, first)):
        if part and whole == part[:-1]:
            return _rest(part)
    return None


class Region(NamedTuple):
    """Where a saved mask is live."""

    blocks: list[Block]  # those that it is live into
    readers: list[Instruction]
    touched: int  # the cells that the instructions before the readers read or write


class _Walk:
    def __init__(self, at: Site, mask: Reg) -> None:
        self._at = at
        self._mask = at.cells_of(mask)
        self._exec = at.cells_of(exec_name(at.machine.wave_size))
        self._suffix = f"_B{at.machine.wave_size}"

    def region(self, start: Instruction) -> Region | None:
        at, steps, touched = self._at, _MOST_STEPS, 0
        entries: dict[Block, _Known] = {}
        readers: dict[Instruction, None] = {}
        work: list[tuple[Block, Instruction | None, _Known]] = [(start.block, start.next, {self._exec: ()})]
        while work:
            block, inst, known = work.pop()
            while inst is not None:
                found = at.effects(inst)
                steps -= not inst.is_debug
                if found.reads & self._mask:
                    if known[self._exec] != () or not (self._adds_to_exec(inst) and self._ends(inst)):
                        return None
                    readers[inst] = None
                    break
                if not steps or found.writes & self._mask or not self._step(inst, known):
                    return None
                touched |= found.reads | found.writes
                inst = inst.next
            else:
                for successor in block.successors:
                    old = entries.get(successor)
                    new = dict(known if old is None else old.items() & known.items())
                    if new != old and any(at.cells_of(each.register) & self._mask for each in successor.liveins):
                        if self._exec not in new:
                            return None
                        entries[successor] = new
                        work.append((successor, successor.first, dict(new)))
        return Region(list(entries), list(readers), touched)

    def _ends(self, inst: Instruction) -> bool:
        """Whether this is the mask's last reader."""
        return self._at.effects(inst).ends & self._mask == self._mask or not self._at.live_cells(self._mask, inst)

    def _adds_to_exec(self, inst: Instruction) -> bool:
        """Whether the instruction ignores those lanes of the mask that are active."""
        kind = self._kind(inst)
        cells = [self._at.cells_of(operand) for operand in inst.operands[1:3]]
        if kind in ("S_OR_SAVEEXEC", "S_ANDN2_SAVEEXEC"):
            return cells[0] == self._mask
        return kind == "S_OR" and set(cells) == {self._exec, self._mask}

    def _kind(self, inst: Instruction) -> str:
        return "" if inst.info.is_opaque else inst.opcode.removesuffix("_term").removesuffix(self._suffix)

    def _step(self, inst: Instruction, known: _Known) -> bool:
        """False if exec is lost."""
        found = self._at.effects(inst)
        writes = found.writes
        may_learn = found.reads & self._exec and ("SALU" in inst.info.traits or inst.opcode.startswith("V_CMPX_"))
        if not may_learn and not any(map(writes.__and__, known)):
            return True
        learnt = self._results(inst, known)
        for cells in [cells for cells in known if cells & writes]:
            del known[cells]
        known.update((cells, lanes) for cells, lanes in learnt.items() if lanes is not None)
        return self._exec in known

    def _results(self, inst: Instruction, known: _Known) -> dict[int, _Lanes | None]:
        active = known[self._exec]
        narrowed = (*active, (inst, True))
        if inst.opcode.startswith("V_CMPX_"):
            return {self._exec: narrowed}
        if "SALU" not in inst.info.traits or not inst.info.def_count:
            return {}
        kind = self._kind(inst)
        result, *sources = (self._at.cells_of(operand) for operand in inst.explicit_operands)
        first, second = (known.get(cells) for cells in (*sources, 0, 0)[:2])
        if kind == "S_AND_SAVEEXEC":
            return {result: active, self._exec: narrowed}
        if kind in ("S_OR_SAVEEXEC", "S_ANDN2_SAVEEXEC"):
            return {result: active, self._exec: (_union if kind == "S_OR_SAVEEXEC" else _without)(first, active)}
        if kind == "S_AND" and active in (first, second):
            return {result: narrowed}
        combine = {"S_OR": _union, "S_XOR": _exclusive, "S_ANDN2": _without}.get(kind)
        return {result: combine(first, second) if combine else first if kind == "S_MOV" else None}


def balanced_region(at: Site, mask: Reg, start: Instruction) -> Region | None:
    """None unless the mask is read only to be added to an exec that is the same as after `start`."""
    if not at.function.has(Property.TRACKS_LIVENESS) or not mask.is_physical or at.cells_of(mask) & at.room.reserved:
        return None
    return _Walk(at, mask).region(start)
