"""Which parts of which registers, virtual and physical, are live, and the most of each file that are at once.

It needs neither SSA form nor tables. It describes code to people: a write under a lane mask ends the old value here,
which a pass must not assume.

In a deep nest of loops, most registers are live in most blocks, and a list for each block would be quadratic. So the
live parts are packed into bit sets, which can be counted without being listed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mirtool.analysis.registers import preserved_by
from mirtool.ir import Block, Function, Instruction, Property, Reg, RegisterMask

from .control_flow import Loops
from .liveness import WIDE_GROUP_SIZE, Group, propagate
from .register_files import Parts, RegisterFiles, Shape

_BITS_PER_LOOP = 2  # packs widen with the depth of a nest, or each block would have ever more of them
_NARROW_PACK_BITS = 256  # beside those, for registers that pass through no block: a set is as wide as its last bit


class _Pack(Group):
    """Registers of one shape. Each has a field of `width` bits in the sets, with a bit for each of its parts.

    Those that are only ever read and written whole need one bit in all.
    """

    def __init__(self, shape: Shape, is_split: bool) -> None:
        super().__init__()
        self.shape = shape
        self.width = shape.whole.bit_length() if is_split else 1
        self.names: list[str] = []
        self._lowest = 0  # the first bit of each field
        self._slots = [[part for part in range(self.width) if slot >> part & 1] for slot in shape.slots]

    def field(self, parts: int) -> int:
        return parts if self.width > 1 else parts & 1

    def parts(self, live: int, start: int) -> int:
        return live >> start & self.shape.whole if self.width > 1 else (live >> start & 1) * self.shape.whole

    def add(self, name: str) -> int:
        """Returns where its field starts."""
        start = len(self.names) * self.width
        self.names.append(name)
        self._lowest |= 1 << start
        return start

    def count(self, live: int) -> int:
        """The sum of `Shape.count` over the fields."""
        if self.width == 1:
            return live.bit_count() * len(self._slots)
        total = 0
        for parts in self._slots:
            occupied = 0
            for part in parts:
                occupied |= live >> part
            total += (occupied & self._lowest).bit_count()
        return total

    def unpack(self, live: int) -> Iterator[tuple[str, int]]:
        while live:
            index = (live.bit_length() - 1) // self.width
            parts = self.parts(live, index * self.width)
            live ^= self.field(parts) << index * self.width
            yield self.names[index], parts


class Packed:
    """What is live at one place. It can be measured and subtracted without being listed."""

    def __init__(self, sets: Mapping[_Pack, int]) -> None:
        self._sets = sets

    def __sub__(self, other: Packed) -> Packed:
        return Packed({pack: live & ~other._sets.get(pack, 0) for pack, live in self._sets.items()})

    def size(self) -> int:
        """One for each register, or for each part of one that is not always used whole."""
        return sum(live.bit_count() for live in self._sets.values())

    def unpack(self) -> Parts:
        return dict(entry for pack, live in self._sets.items() for entry in pack.unpack(live))


class PartSets:
    """For each block: what it reads before it writes it, what its successors' PHIs read, and what it overwrites."""

    def __init__(
        self,
        function: Function,
        files: RegisterFiles,
        exposed: Mapping[Block, Parts],
        handed_on: Mapping[Block, Parts],
        ended: Mapping[Block, Parts],
    ) -> None:
        self._files = files
        self._packs: dict[tuple[str | None, int, tuple[int, ...], bool, bool], list[_Pack]] = defaultdict(list)
        self._split = {
            name
            for sets in (exposed, handed_on, ended)
            for found in sets.values()
            for name, parts in found.items()
            if parts != files.shape(name).whole
        }
        self._pack_bits = WIDE_GROUP_SIZE
        self._brief: set[str] = set()
        if len(function.blocks) * _BITS_PER_LOOP > WIDE_GROUP_SIZE:
            depth = max(map(function.analysis(Loops).depth, function.blocks))
            self._pack_bits = max(WIDE_GROUP_SIZE, depth * _BITS_PER_LOOP)
            self._brief = _brief_lives(exposed, handed_on, ended)
        self._places: dict[str, tuple[_Pack, int]] = {}
        for block in function.blocks:
            for name, parts in exposed[block].items():
                pack, start = self._place(name)
                pack.live_in[block] |= pack.field(parts) << start
            for name, parts in handed_on[block].items():
                pack, start = self._place(name)
                pack.live_out[block] |= pack.field(parts) << start
                if passing := parts & ~ended[block].get(name, 0):
                    pack.live_in[block] |= pack.field(passing) << start
        for block in function.blocks:
            for name in filter(self._places.__contains__, ended[block]):
                pack, start = self._places[name]
                pack.ended[block] |= pack.field(ended[block][name]) << start
        packs = [pack for alike in self._packs.values() for pack in alike]
        propagate(function, packs)
        self._packs_at: dict[Block, list[_Pack]] = {block: [] for block in function.blocks}
        for pack in packs:
            for block in pack.live_in.keys() | pack.live_out.keys():
                self._packs_at[block].append(pack)

    def at_start(self, block: Block) -> Packed:
        return Packed({pack: pack.live_in.get(block, 0) for pack in self._packs_at[block]})

    def at_end(self, block: Block) -> Packed:
        return Packed({pack: pack.live_out.get(block, 0) for pack in self._packs_at[block]})

    def parts_at_end(self, block: Block, name: str) -> int:
        if name not in self._places:
            return 0
        pack, start = self._places[name]
        return pack.parts(pack.live_out.get(block, 0), start)

    def counts_at_end(self, block: Block) -> Counter[str | None]:
        """How many registers of each file are occupied."""
        counts: Counter[str | None] = Counter()
        for pack in self._packs_at[block]:
            counts[pack.shape.file] += pack.count(pack.live_out.get(block, 0))
        return counts

    def _place(self, name: str) -> tuple[_Pack, int]:
        if name not in self._places:
            shape, is_brief = self._files.shape(name), name in self._brief
            alike = self._packs[shape.file, shape.whole, shape.slots, name in self._split, is_brief]
            most_bits = _NARROW_PACK_BITS if is_brief else self._pack_bits
            if not alike or len(alike[-1].names) * alike[-1].width >= most_bits:
                alike.append(_Pack(shape, name in self._split))
            self._places[name] = alike[-1], alike[-1].add(name)
        return self._places[name]


def _brief_lives(
    exposed: Mapping[Block, Parts], handed_on: Mapping[Block, Parts], ended: Mapping[Block, Parts]
) -> set[str]:
    """The registers that are only needed on edges from blocks that write them."""
    brief = {name for names in ended.values() for name in names}
    for block, names in exposed.items():
        brief.difference_update(name for name in names if any(name not in ended[each] for each in block.predecessors))
        brief.difference_update(name for name in handed_on[block] if name not in ended[block])
    return brief


@dataclass(slots=True)
class Effect:
    """What one instruction, or one whole bundle, does to registers."""

    inst: Instruction
    reads: Parts = field(default_factory=dict)
    writes: Parts = field(default_factory=dict)
    ends: Parts = field(default_factory=dict)  # the parts whose earlier value is gone
    clobbers_early: bool = False


def merge(target: Parts, added: Parts) -> None:
    for name, parts in added.items():
        target[name] = target.get(name, 0) | parts


class PartLiveness:
    """A PHI reads its value at the end of the predecessor. Reserved registers are left out."""

    def __init__(self, function: Function) -> None:
        self.files = RegisterFiles(function)
        self._function = function
        self._trusts_liveins = function.has(Property.TRACKS_LIVENESS)
        self._calls: list[tuple[Effect, RegisterMask]] = []
        self._physical: dict[str, None] = {}
        self.effects = {block: self._effects(block) for block in function.blocks}
        self._clobber_at_calls()
        self.live = self._solve()

    def _effects(self, block: Block) -> list[Effect]:
        effects: list[Effect] = []
        defined: Parts = {}  # the physical registers that hold anything so far
        for livein in block.liveins:
            merge(defined, self.files.physical_parts(livein.register))
        for inst in block:
            if inst.is_debug:
                continue
            if not (inst.bundled and effects):
                effects.append(Effect(inst))
            effect = effects[-1]
            for operand in inst.operands[:1] if inst.is_phi else inst.operands:
                if type(operand) is Reg:
                    effect.clobbers_early |= operand.early_clobber
                    if operand.is_virtual:
                        self._add_virtual(effect, operand)
                    elif operand.is_physical:
                        self._add_physical(effect, operand, defined)
                elif type(operand) is RegisterMask:
                    self._calls.append((effect, operand))
            merge(defined, effect.writes)
        return effects

    def _add_virtual(self, effect: Effect, operand: Reg) -> None:
        name, shape = operand.name, self.files.shape(operand.name)
        known = shape.sub_registers.get(operand.sub, 0) if operand.sub else shape.whole
        if operand.is_def:
            effect.writes[name] = effect.writes.get(name, 0) | (known or shape.whole)
            effect.ends[name] = effect.ends.get(name, 0) | (shape.whole if operand.undef else known)
        elif operand.reads:
            effect.reads[name] = effect.reads.get(name, 0) | (known or shape.whole)

    def _add_physical(self, effect: Effect, operand: Reg, defined: Parts) -> None:
        parts = self.files.physical_parts(operand.name)
        if operand.is_def:
            merge(effect.writes, parts)
            merge(effect.ends, parts)
        elif operand.reads:
            self._physical.update(dict.fromkeys(parts))
            # MIR may read a wide register of which only a part was ever written. The rest is not live.
            held = {name: mask & defined[name] for name, mask in parts.items() if mask & defined.get(name, 0)}
            merge(effect.reads, held if held and self._trusts_liveins else parts)

    def _clobber_at_calls(self) -> None:
        clobbered = {mask: self._clobbered_by(mask) for mask in {mask for _, mask in self._calls}}
        for effect, mask in self._calls:
            merge(effect.ends, clobbered[mask])

    def _clobbered_by(self, mask: RegisterMask) -> Parts:
        """The registers that are read somewhere and of which the call keeps no part."""
        table = self._function.machine.registers
        kept = preserved_by(self._function.machine, mask)
        if kept is None:
            return {}
        return {
            name: self.files.shape(name).whole
            for name in self._physical
            if name not in kept and kept.isdisjoint(table.sub_registers(name).values())
        }

    def _solve(self) -> PartSets:
        exposed: dict[Block, Parts] = {block: {} for block in self.effects}
        handed_on: dict[Block, Parts] = {block: {} for block in self.effects}
        ended: dict[Block, Parts] = {block: {} for block in self.effects}
        for block, effects in self.effects.items():
            for effect in effects:
                for name, parts in effect.reads.items():
                    if older := parts & ~ended[block].get(name, 0):
                        merge(exposed[block], {name: older})
                merge(ended[block], effect.ends)
            for phi in block.phis:
                for value, source in phi.incoming:
                    if value.is_virtual and value.reads:
                        shape = self.files.shape(value.name)
                        merge(handed_on[source], {value.name: shape.sub_registers.get(value.sub or "", shape.whole)})
        return PartSets(self._function, self.files, exposed, handed_on, ended)


class Peak(NamedTuple):
    file: str
    registers: int
    block: Block
    inst: Instruction | None  # None at the start of the block
    live: Parts  # of this file


def peak_pressure(function: Function) -> list[Peak]:
    """For each file that is used, the first place in layout order where it is fullest.

    An instruction needs what is live after it and its results, dead ones too. With an early-clobber result it needs
    its operands as well.
    """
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
    live = liveness.live.at_end(block).unpack() | cursor.touched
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
