"""Natural loops. A cycle that can be entered at two blocks has no header, and is not among them."""

from __future__ import annotations

from mirtool.ir import Block, Function

from .dominators import Dominators
from .order import BlockOrder


class Loop:
    def __init__(self, header: Block, latches: list[Block]) -> None:
        self.header = header
        self.latches = latches  # the blocks that branch back to the header
        self.parent: Loop | None = None
        self.depth = 1
        self.nest = range(0)  # a number for itself, and then one for each loop within it


class Loops:
    cfg_only = True

    def __init__(self, function: Function) -> None:
        self._order = function.analysis(BlockOrder)
        self._innermost: dict[Block, Loop] = {}
        self._outermost: dict[Loop, Loop] = {}  # a shortcut up the nest, while it is being built
        self.loops: list[Loop] = []  # each before the loops around it
        dominators = function.analysis(Dominators)
        for header in reversed(dominators.preorder):
            latches = [source for source in header.predecessors if dominators.dominates(header, source)]
            if latches:
                self._claim_body(Loop(header, latches))
        self._number_nests()

    def innermost(self, block: Block) -> Loop | None:
        return self._innermost.get(block)

    def depth(self, block: Block) -> int:
        loop = self.innermost(block)
        return loop.depth if loop else 0

    def contains(self, loop: Loop, block: Block) -> bool:
        around = self.innermost(block)
        return around is not None and around.nest.start in loop.nest

    def is_back_edge(self, source: Block, target: Block) -> bool:
        loop = self.innermost(target)
        return loop is not None and loop.header is target and self.contains(loop, source)

    def is_exit(self, source: Block, target: Block) -> bool:
        """Whether the edge leaves a loop."""
        loop = self.innermost(source)
        return loop is not None and not self.contains(loop, target)

    def _number_nests(self) -> None:
        sizes = dict.fromkeys(self.loops, 1)
        for loop in self.loops:
            if loop.parent:
                sizes[loop.parent] += sizes[loop]
        free: dict[Loop | None, int] = {None: 0}  # the next number within each
        for loop in reversed(self.loops):
            start = free[loop.parent]
            loop.depth = loop.parent.depth + 1 if loop.parent else 1
            loop.nest = range(start, start + sizes[loop])
            free[loop.parent], free[loop] = loop.nest.stop, start + 1

    def _claim_body(self, loop: Loop) -> None:
        """Walk back from the latches to the header, stepping over each inner loop at once."""
        self.loops.append(loop)
        self._innermost[loop.header] = loop
        pending = list(loop.latches)
        while pending:
            block = pending.pop()
            if block in self._innermost:
                inner = self._top_of_nest(self._innermost[block])
                if inner is not loop:
                    inner.parent = self._outermost[inner] = loop
                    pending += inner.header.predecessors
            elif self._order.is_reachable(block):
                self._innermost[block] = loop
                pending += block.predecessors

    def _top_of_nest(self, loop: Loop) -> Loop:
        passed = []
        while loop in self._outermost:
            passed.append(loop)
            loop = self._outermost[loop]
        self._outermost.update(dict.fromkeys(passed, loop))
        return loop
