"""The constants that physical registers hold at one place.

The walk goes up from there, and on into a block's only predecessor. A vector register counts only while every lane
that is active now was active at its definition.
"""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.ir import Instruction, LiveIn, Property

from .site import WINDOW, WORD, Site, joined, words

_NARROWS = ("S_AND_SAVEEXEC_B32", "S_AND_SAVEEXEC_B64")


class Held:
    """Just before `place`. The cells in `without` do not count."""

    def __init__(self, at: Site, place: Instruction, without: int = 0) -> None:
        self._at, self._place = at, place
        self.values: dict[str, int] = {}  # of 32-bit registers, the latest definition first
        self._makers: dict[str, Instruction] = {}
        lost = without | at.room.reserved
        for inst in self._upward():
            writes = at.effects(inst).writes
            if writes & lost != writes and (value := at.moved_constant(inst)) is not None:
                for position, word in enumerate(words(inst.reg(0).name)):
                    if not at.cells.of(word) & lost:
                        self.values[word], self._makers[word] = value >> 32 * position & WORD, inst
            lost |= writes
            if writes & at.cells.exec and inst.opcode not in _NARROWS:
                lost |= at.cells.vector

    def _upward(self) -> Iterator[Instruction]:
        block, inst, left = self._place.block, self._place.prev, WINDOW
        crosses = self._at.function.has(Property.TRACKS_LIVENESS)
        while left:
            if inst is not None:
                if not inst.is_debug:
                    left -= 1
                    yield inst
                inst = inst.prev
                continue
            is_entry = block is self._at.function.blocks[0] or block.is_address_taken or block.is_landing_pad
            if not crosses or is_entry or len(block.predecessors) != 1:
                return
            (block,) = block.predecessors
            if block is self._place.block or not all(end.info.is_branch for end in block.terminators):
                return
            inst, left = block.last, left - 1

    def holders(self, value: int, count: int) -> Iterator[str]:
        """The registers of one or two words that hold a value. A pair may be misaligned."""
        for low, found in self.values.items():
            if found == value & WORD:
                if count == 1:
                    yield low
                elif self.values.get(high := neighbour(low, 1)) == value >> 32:
                    yield joined(low, high)

    def keep(self, register: str) -> None:
        """Before a new read of a holder: make it live on the way from its definition."""
        at = self._at
        for word in words(register):
            block, home = self._place.block, self._makers[word].block
            at.changed[home] = None
            while block is not home:
                at.changed[block] = None
                if not any(live.lanes is None and word in words(live.register) for live in block.liveins):
                    block.set_liveins([*block.liveins, LiveIn(word)])
                (block,) = block.predecessors


def number(word: str) -> int:
    return int(word[len("$vgpr") :])


def neighbour(word: str, distance: int) -> str:
    return f"{word[: len('$vgpr')]}{number(word) + distance}"
