"""Follows a launch for the equivalence check: what memory it touches, and where the results of changed code go.

As in `evidence`, each changed instruction marks its results and the marks flow with the values. A launch's memory
holds only bytes, so the marks of what is stored in LDS are kept here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import cast

from mirtool.execution.launch import LOCAL, Access, Observer, Wave, Workgroup
from mirtool.ir import Block, Instruction, Reg
from mirtool.semantics.concrete import Concrete

_WORD = 4

Spans = defaultdict[int, set[tuple[int, int]]]  # by the number of the argument: offsets, each with a size


class Footprint(Observer):
    """`marks` has every changed instruction, with 0 for one that need only run."""

    def __init__(self, marks: Mapping[Instruction, int], is_original: bool) -> None:
        self._marks = marks
        self._is_original = is_original
        self.steps = 0
        self.ran: set[Instruction] = set()
        self.edges: set[tuple[Block, Block]] = set()
        self.arrived = 0  # the marks that reached global memory, a store's address or a branch
        self.read: Spans = defaultdict(set)
        self.written: Spans = defaultdict(set)
        self.accesses: set[Instruction] = set()  # those that touched a buffer
        self.by_argument: defaultdict[int, set[Instruction]] = defaultdict(set)
        self.stores_poison = False  # which a launch's memory does not keep
        self.has_stored = False  # to global memory
        self._kept: dict[int, int] = {}  # by the word of LDS
        self._last: dict[Wave, Instruction] = {}
        self._sources = 0  # the marks that the running instruction reads, if it has changed

    def begin_group(self, group: Workgroup) -> None:
        self._kept, self._last = {}, {}

    def instruction(self, wave: Wave, inst: Instruction) -> None:
        self.steps += 1
        if inst.info.is_branch:
            self.arrived |= _marks_read(wave, inst)
        if inst in self._marks:
            self._sources = _marks_read(wave, inst)
            if inst.info.is_branch or (any(wave.active().lanes) and not _only_stores(inst)):
                self.ran.add(inst)

    def executed(self, wave: Wave, inst: Instruction) -> None:
        last, self._last[wave] = self._last.get(wave), inst
        if last is not None and last.next is not inst:
            self.edges.add((last.block, inst.block))
        if inst not in self._marks:
            return
        if inst.is_phi:
            self.ran.add(inst)
        if marks := self._marks[inst]:
            # A rewrite may know that an operand of the original never counts, as with the arm of a select.
            marks |= self._sources if self._is_original and not inst.is_phi else 0
            for reg in inst.defs:
                if reg.is_virtual or reg.is_physical:
                    wave.put(reg.name, _whole(wave, reg).marked(marks))

    def access(self, access: Access) -> None:
        region, inst = access.region, access.inst
        if region.argument is not None:
            self.accesses.add(inst)
            self.by_argument[region.argument].add(inst)
            spans = (self.written if access.is_store else self.read)[region.argument]
            spans.update((address - region.start, access.size) for address in access.addresses)
        if access.value is None:
            return
        self.ran.add(inst)
        if access.value.poison:
            self.stores_poison |= any(map(access.value.poison_bits, access.lanes))
        marks = access.value.marks | access.address.marks | _marks_read(access.wave, inst) | self._marks.get(inst, 0)
        if access.space != LOCAL:
            self.arrived |= marks
            self.has_stored = True
        elif marks or self._kept:
            self._kept.update(dict.fromkeys(_words(access), marks))

    def loaded(self, access: Access, value: Concrete) -> Concrete:
        marks = 0
        if self._kept and access.space == LOCAL:
            for word in _words(access):
                marks |= self._kept.get(word, 0)
        return value.marked(marks)


def _only_stores(inst: Instruction) -> bool:
    """It has not run until some lane of it touches memory. What is stored on the stack, no observer sees."""
    return inst.info.may_store and not inst.defs


def _words(access: Access) -> Iterator[int]:
    return (word for at in access.addresses for word in range(at // _WORD, (at + access.size - 1) // _WORD + 1))


def _whole(wave: Wave, reg: Reg) -> Concrete:
    return cast(Concrete, wave.get(reg.name, wave.width(reg.name, 64)))


def _marks_read(wave: Wave, inst: Instruction) -> int:
    marks = 0
    for reg in inst.uses:
        if not reg.undef and (reg.is_physical or reg.name in wave.frame.virtual):
            marks |= _whole(wave, reg).marks
    return marks


def extent(*touched: set[tuple[int, int]]) -> int:
    return max((offset + size for spans in touched for offset, size in spans), default=0)


def first_beyond(spans: set[tuple[int, int]], *allowed: set[tuple[int, int]]) -> int | None:
    """The lowest offset among `spans` that none of the others covers."""
    if not (others := spans.difference(*allowed)):
        return None
    covered = {at for each in allowed for offset, size in each for at in range(offset, offset + size)}
    return min(
        (at for offset, size in others for at in range(offset, offset + size) if at not in covered), default=None
    )
