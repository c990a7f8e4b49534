"""Which virtual registers are live where blocks begin."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush

from mirtool.ir import Block, Function, Instruction

from .loops import Loops
from .order import BlockOrder


class VirtualLiveness:
    """Exact for a register with one definition. One with several counts as live on every path to a use.

    A PHI reads its value at the end of the predecessor, so that value is not live into the PHI's block.
    Following only some `names` is cheaper; ask about no others then.
    """

    def __init__(self, function: Function, names: Iterable[str] | None = None) -> None:
        self._function = function
        self._bit: dict[str, int] = {}  # a register's place in the sets; none if it never leaves its block
        self._live_in = dict.fromkeys(function.blocks, 0)
        self._written = dict.fromkeys(function.blocks, 0)
        self._phi_sources: dict[Instruction, dict[str, list[Block]]] = {}
        for name in function.registers.names() if names is None else names:
            self._enter(name)
        self._propagate()

    def is_live_in(self, name: str, block: Block) -> bool:
        return name in self._bit and bool(self._live_in[block] >> self._bit[name] & 1)

    def has_live_in(self, block: Block) -> bool:
        """Whether any of the registers that are followed is live into `block`."""
        return bool(self._live_in[block])

    def is_live_past(self, name: str, block: Block) -> bool:
        """Whether the register is live into some successor of `block`."""
        return name in self._bit and any(self.is_live_in(name, successor) for successor in block.successors)

    def _enter(self, name: str) -> None:
        registers = self._function.registers
        definition = registers.definition(name)
        home = definition.block if definition else None
        readers: set[Block] = set()
        for use in registers.uses(name):
            if use.is_phi:
                readers.update(self._sources(use)[name])
            else:
                readers.add(use.block)
        if home is not None:
            readers.discard(home)
        if readers:
            bit = 1 << self._bit.setdefault(name, len(self._bit))
            for block in readers:
                self._live_in[block] |= bit
            if home is not None:
                self._written[home] |= bit

    def _sources(self, phi: Instruction) -> dict[str, list[Block]]:
        """The predecessors from which a PHI takes each register."""
        if phi not in self._phi_sources:
            sources = self._phi_sources[phi] = defaultdict(list)
            for value, source in phi.incoming:
                sources[value.name].append(source)
        return self._phi_sources[phi]

    def _propagate(self) -> None:
        if not self._bit:
            return
        order = self._function.analysis(BlockOrder)
        blocks = order.postorder + [block for block in self._function.blocks if not order.is_reachable(block)]
        for block in blocks:
            self._update(block)
        grown = [block for block in blocks if self._update(block)]
        if grown:
            self._settle(blocks, grown)

    def _settle(self, blocks: list[Block], grown: list[Block]) -> None:
        """Outer loops first: what is live around one is live in all within it, which then need one visit each."""
        depth = self._function.analysis(Loops).depth
        blocks = sorted(blocks, key=depth)
        rank = {block: position for position, block in enumerate(blocks)}
        waiting = {rank[source] for block in grown for source in block.predecessors}
        heap = sorted(waiting)
        while heap:
            position = heappop(heap)
            waiting.remove(position)
            if self._update(blocks[position]):
                for source in blocks[position].predecessors:
                    if rank[source] not in waiting:
                        waiting.add(rank[source])
                        heappush(heap, rank[source])

    def _update(self, block: Block) -> bool:
        """Whether more has become live into the block."""
        live_in = self._live_in
        live_out = 0
        for successor in block.successors:
            live_out |= live_in[successor]
        live = live_in[block] | live_out & ~self._written[block]
        if live == live_in[block]:
            return False
        live_in[block] = live
        return True
