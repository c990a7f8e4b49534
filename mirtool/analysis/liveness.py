"""Which values are still needed where.

There is one solver, `propagate`. It carries bit sets from the blocks that read values up to those that write them.
One set over all values would be as wide as the function is long, in every block. So the values are solved in groups
of neighbours, and a group has a set only where one of its values is live: the cost follows the length of the lives.

Its users differ in what counts as a value, a read and a write. `LiveSets` takes any names, `VirtualLiveness` gives it
the virtual registers, and `pressure.py` packs parts of registers into groups. `LiveRegisters` solves nothing: it
trusts the live-ins of a block's successors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from heapq import heappop, heappush
from typing import Generic, TypeVar

from mirtool.ir import Block, Function, Instruction, LiveIn, Reg

from .control_flow import BlockOrder, Loops

_GROUP_SIZE = 512
WIDE_GROUP_SIZE = 4096  # fewer groups, for where a deep nest of loops keeps most values live in most blocks
_PLAIN_SWEEPS = 2  # enough unless loops are nested

Edge = tuple[Block, Block]
Name = TypeVar("Name")


class Group:
    """Bit sets over some of the values."""

    def __init__(self) -> None:
        self.live_in: dict[Block, int] = defaultdict(int)
        self.live_out: dict[Block, int] = defaultdict(int)
        self.ended: dict[Block | Edge, int] = defaultdict(int)


def propagate(function: Function, groups: Iterable[Group], early_exits: Collection[Edge] = ()) -> None:
    """Carries each group's `live_in` up to where the values are ended.

    It starts with sweeps in post-order, in which what goes round a back edge waits for the next. Then outer loops go
    first: what is live around one is live in all within it, which so need one more visit each.
    """
    blocks = list(dict.fromkeys([*function.analysis(BlockOrder).postorder, *function.blocks]))
    ranks = {block: rank for rank, block in enumerate(blocks)}
    for group in groups:
        live_in, live_out, ended, waiting = group.live_in, group.live_out, group.ended, set(group.live_in)
        work = sorted((0, ranks[block]) for block in waiting)
        while work:
            sweep, rank = heappop(work)
            block = blocks[rank]
            waiting.remove(block)
            live = live_in[block]
            for source in block.predecessors:
                joined = live_out[source] | live
                live_out[source] = live if joined == live else joined  # a wide set is worth sharing
                where = (source, block) if (source, block) in early_exits else source
                if added := live & ~ended.get(where, 0) & ~live_in.get(source, 0):
                    live_in[source] |= added
                    if source not in waiting:
                        waiting.add(source)
                        turn = sweep + (ranks[source] <= rank)
                        if turn >= _PLAIN_SWEEPS:
                            turn = _PLAIN_SWEEPS + function.analysis(Loops).depth(source)
                        heappush(work, (turn, ranks[source]))


class LiveSets(Generic[Name]):
    """`exposed` has the names that each block reads before it writes them, and `ended` those that it overwrites.

    An edge that leaves from a block's middle has an entry of its own in `ended`, which counts instead of the block's.
    """

    def __init__(
        self,
        function: Function,
        exposed: Mapping[Block, Iterable[Name]],
        ended: Mapping[Block | Edge, Iterable[Name]],
        group_size: int | None = None,
    ) -> None:
        self._places: dict[Name, tuple[Group, int]] = {}
        self._groups: dict[Group, list[Name]] = {}
        size = group_size or _GROUP_SIZE
        for block, names in exposed.items():
            for name in names:
                if name not in self._places:
                    index = len(self._places) % size
                    if index == 0:
                        latest = Group()
                    self._groups.setdefault(latest, []).append(name)
                    self._places[name] = latest, index
                group, index = self._places[name]
                group.live_in[block] |= 1 << index
        for where, names in ended.items():
            for group, index in filter(None, map(self._places.get, names)):
                group.ended[where] |= 1 << index
        if self._groups:
            propagate(function, self._groups, {where for where in ended if isinstance(where, tuple)})

    def is_live_in(self, name: Name, block: Block) -> bool:
        place = self._places.get(name)
        return place is not None and bool(place[0].live_in.get(block, 0) >> place[1] & 1)

    def is_live_out(self, name: Name, block: Block) -> bool:
        """Whether the name is live into some successor."""
        place = self._places.get(name)
        return place is not None and bool(place[0].live_out.get(block, 0) >> place[1] & 1)

    def has_live_in(self, block: Block) -> bool:
        return any(group.live_in.get(block) for group in self._groups)

    def live_into(self, block: Block) -> Iterator[Name]:
        for group, names in self._groups.items():
            live = group.live_in.get(block, 0)
            while live:
                index = live.bit_length() - 1
                live ^= 1 << index
                yield names[index]

    def changes(self, old: Collection[Block], new: Collection[Block]) -> Iterator[tuple[Name, bool]]:
        """Each name that is live into one set of blocks and not into the other, with whether it is the new one."""
        for group, names in self._groups.items():
            before = after = 0
            for block in old:
                before |= group.live_in.get(block, 0)
            for block in new:
                after |= group.live_in.get(block, 0)
            changed = before ^ after
            while changed:
                index = changed.bit_length() - 1
                changed ^= 1 << index
                yield names[index], bool(after >> index & 1)


class VirtualLiveness(LiveSets[str]):
    """Exact for a register with one definition. One with several counts as live on every path to a use.

    A PHI reads its value at the end of the predecessor, so that value is not live into the PHI's block.
    Following only some `names` is cheaper; ask about no others then.
    """

    def __init__(self, function: Function, names: Iterable[str] | None = None) -> None:
        registers = function.registers
        exposed: dict[Block, list[str]] = defaultdict(list)
        ended: dict[Block | Edge, list[str]] = defaultdict(list)
        phi_sources = cache(_phi_sources)
        for name in registers.names() if names is None else names:
            definition = registers.definition(name)
            home = definition.block if definition else None
            for use in registers.uses(name):
                for reader in phi_sources(use)[name] if use.is_phi else (use.block,):
                    if reader is not home:
                        exposed[reader].append(name)
            if home is not None:
                ended[home].append(name)
        super().__init__(function, exposed, ended, WIDE_GROUP_SIZE)


def _phi_sources(phi: Instruction) -> dict[str, list[Block]]:
    """The predecessors from which a PHI takes each register."""
    sources = defaultdict(list)
    for value, source in phi.incoming:
        sources[value.name].append(source)
    return sources


class LiveRegisters:
    """The live units of physical registers. A cursor that starts at a block's end and moves up.

    The answers rest on each block's `liveins`, so they hold only with `tracksRegLiveness`, and never for a reserved
    register, which those lists leave out.
    """

    def __init__(self, block: Block) -> None:
        self._table = block.function.machine.registers
        self.units: set[int] = set()
        self._wanted: dict[LiveIn, None] = {}  # every register that added to `units`
        for successor in block.successors:
            for livein in successor.liveins:
                self._add(livein)

    def is_live(self, register: str) -> bool:
        """Whether any part of the register is."""
        return not self.units.isdisjoint(self._table.units(register))

    def step_back(self, inst: Instruction) -> None:
        """Move from below `inst` to above it."""
        physical = [operand for operand in inst.operands if type(operand) is Reg and operand.is_physical]
        for operand in physical:
            if operand.is_def:
                self.units -= self._table.units(operand.name)
        for operand in physical:
            if operand.reads and not inst.is_debug:
                self._add(LiveIn(operand.name))

    def as_liveins(self) -> list[LiveIn]:
        """What a block that started here would have to list."""
        found: dict[LiveIn, None] = {}
        for livein in self._wanted:
            if self._table.is_reserved(livein.register):
                continue
            if self._table.units(livein.register) <= self.units:
                found[livein] = None
            else:
                found.update(dict.fromkeys(map(LiveIn, self._live_parts(livein.register))))
        return list(found)

    def _add(self, livein: LiveIn) -> None:
        self._wanted[livein] = None
        self.units |= self._table.units(livein.register)

    def _live_parts(self, register: str) -> list[str]:
        """The live parts of a register, as large as they come and none overlapping another."""
        uncovered = set(self.units)
        parts = []
        for part in sorted(self._table.sub_registers(register).values(), key=self._table.size, reverse=True):
            if self._table.units(part) <= uncovered:
                uncovered -= self._table.units(part)
                parts.append(part)
        return parts


def needed_liveins(block: Block) -> list[LiveIn]:
    """The registers that a block or its successors read before writing them."""
    live = LiveRegisters(block)
    for inst in reversed(block):
        live.step_back(inst)
    return live.as_liveins()
