"""The most registers of each file that a function needs at once.

An instruction needs what is live after it and its results, dead ones too. With an early-clobber result it needs
its operands as well.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from mirtool.ir import Block, Function, Instruction

from .part_liveness import PartLiveness
from .register_files import Parts


class Peak(NamedTuple):
    file: str
    registers: int
    block: Block
    inst: Instruction | None  # None at the start of the block
    live: Parts  # of this file


def peak_pressure(function: Function) -> list[Peak]:
    """For each file that is used, the first place in layout order where it is fullest."""
    liveness = function.analysis(PartLiveness)
    highest: dict[str, tuple[int, Block, Instruction | None]] = {}
    for block in reversed(function.blocks):
        cursor = _Cursor(liveness, block)
        for inst in cursor.walk_up():
            for file, count in cursor.counts.items():
                if file and count and (file not in highest or count >= highest[file][0]):
                    highest[file] = count, block, inst
    return [Peak(file, *highest[file], _live_at(liveness, file, *highest[file][1:])) for file in sorted(highest)]


def _live_at(liveness: PartLiveness, file: str, block: Block, place: Instruction | None) -> Parts:
    """A second walk: copying the live set at every new peak would be quadratic."""
    cursor = _Cursor(liveness, block)
    for inst in cursor.walk_up():
        if inst is place:
            break
    live = liveness.live.at_end(block) | cursor.touched
    return {name: parts for name, parts in live.items() if parts and liveness.files.shape(name).file == file}


class _Cursor:
    def __init__(self, liveness: PartLiveness, block: Block) -> None:
        self._shape = liveness.files.shape
        self._effects = liveness.effects[block]
        self._at_end = partial(liveness.live.parts_at_end, block)
        self.touched: Parts = {}  # what is live of the registers seen so far; the others are as at the block's end
        self.counts = liveness.live.counts_at_end(block)

    def walk_up(self) -> Iterator[Instruction | None]:
        """Stops at each instruction from the last to the first, and then at the block's start."""
        for effect in reversed(self._effects):
            self._add(effect.writes)
            if effect.clobbers_early:
                self._add(effect.reads)
            yield effect.inst
            for name, parts in effect.ends.items():
                self._set(name, self._live(name) & ~parts)
            self._add(effect.reads)
        yield None

    def _add(self, added: Parts) -> None:
        for name, parts in added.items():
            self._set(name, self._live(name) | parts)

    def _live(self, name: str) -> int:
        if name not in self.touched:
            self.touched[name] = self._at_end(name)
        return self.touched[name]

    def _set(self, name: str, parts: int) -> None:
        old = self._live(name)
        if parts != old:
            shape = self._shape(name)
            self.counts[shape.file] += shape.count(parts) - shape.count(old)
            self.touched[name] = parts
