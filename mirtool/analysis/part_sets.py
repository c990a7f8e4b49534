"""The live parts of registers at the ends of each block, packed so that they can be counted without being listed.

In a deep nest of loops, most registers are live in most blocks, and a list for each block would be quadratic.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from mirtool.ir import Block, Function

from .live_sets import Group, propagate
from .register_files import Parts, RegisterFiles, Shape

_GROUP_BITS = 4096


class _Pack(Group):
    """Registers of one shape. Each has a field of `width` bits in the sets, with a bit for each of its parts."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.width = shape.whole.bit_length()
        self.names: list[str] = []
        self._lowest = 0  # the first bit of each field
        self._slots = [[part for part in range(self.width) if slot >> part & 1] for slot in shape.slots]

    @property
    def is_full(self) -> bool:
        return len(self.names) * self.width >= _GROUP_BITS

    def add(self, name: str) -> int:
        """Returns where its field starts."""
        start = len(self.names) * self.width
        self.names.append(name)
        self._lowest |= 1 << start
        return start

    def count(self, live: int) -> int:
        """The sum of `Shape.count` over the fields."""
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
            parts = live >> index * self.width
            live ^= parts << index * self.width
            yield self.names[index], parts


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
        self._packs: dict[tuple[str | None, int, tuple[int, ...]], list[_Pack]] = defaultdict(list)
        self._places: dict[str, tuple[_Pack, int]] = {}
        for block in function.blocks:
            for name, parts in exposed[block].items():
                pack, start = self._place(name)
                pack.live_in[block] |= parts << start
            for name, parts in handed_on[block].items():
                pack, start = self._place(name)
                pack.live_out[block] |= parts << start
                if passing := parts & ~ended[block].get(name, 0):
                    pack.live_in[block] |= passing << start
        for block in function.blocks:
            for name in filter(self._places.__contains__, ended[block]):
                pack, start = self._places[name]
                pack.ended[block] |= ended[block][name] << start
        packs = [pack for alike in self._packs.values() for pack in alike]
        propagate(function, packs)
        self._packs_at: dict[Block, list[_Pack]] = {block: [] for block in function.blocks}
        for pack in packs:
            for block in pack.live_in.keys() | pack.live_out.keys():
                self._packs_at[block].append(pack)

    def at_start(self, block: Block) -> Parts:
        return dict(entry for pack in self._packs_at[block] for entry in pack.unpack(pack.live_in.get(block, 0)))

    def at_end(self, block: Block) -> Parts:
        return dict(entry for pack in self._packs_at[block] for entry in pack.unpack(pack.live_out.get(block, 0)))

    def parts_at_end(self, block: Block, name: str) -> int:
        if name not in self._places:
            return 0
        pack, start = self._places[name]
        return pack.live_out.get(block, 0) >> start & pack.shape.whole

    def counts_at_end(self, block: Block) -> Counter[str | None]:
        """How many registers of each file are occupied."""
        counts: Counter[str | None] = Counter()
        for pack in self._packs_at[block]:
            counts[pack.shape.file] += pack.count(pack.live_out.get(block, 0))
        return counts

    def _place(self, name: str) -> tuple[_Pack, int]:
        if name not in self._places:
            shape = self._files.shape(name)
            alike = self._packs[shape.file, shape.whole, shape.slots]
            if not alike or alike[-1].is_full:
                alike.append(_Pack(shape))
            self._places[name] = alike[-1], alike[-1].add(name)
        return self._places[name]
