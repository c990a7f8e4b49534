"""The most registers of each file that a function needs at once.

An instruction needs what is live after it and its results, dead ones too. With an early-clobber result it needs
its operands as well.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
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
    return {name: parts for name, parts in cursor.live.items() if parts and liveness.files.shape(name).file == file}


class _Cursor:
    def __init__(self, liveness: PartLiveness, block: Block) -> None:
        self._shape = liveness.files.shape
        self._effects = liveness.effects[block]
        self.live: Parts = {}
        self.counts: Counter[str | None] = Counter()
        self._add(liveness.live_out[block])

    def walk_up(self) -> Iterator[Instruction | None]:
        """Stops at each instruction from the last to the first, and then at the block's start."""
        for effect in reversed(self._effects):
            self._add(effect.writes)
            if effect.clobbers_early:
                self._add(effect.reads)
            yield effect.inst
            for name, parts in effect.ends.items():
                if name in self.live:
                    self._set(name, self.live[name] & ~parts)
            self._add(effect.reads)
        yield None

    def _add(self, added: Parts) -> None:
        for name, parts in added.items():
            self._set(name, self.live.get(name, 0) | parts)

    def _set(self, name: str, parts: int) -> None:
        old = self.live.get(name, 0)
        if parts != old:
            shape = self._shape(name)
            self.counts[shape.file] += shape.count(parts) - shape.count(old)
            self.live[name] = parts
