"""The shape of a function's graph of blocks: an order to visit them in, dominators and loops.

All three rest on one depth-first walk. Dominators come from semidominators and nearest common ancestors. The walk and
the dominators take any graph, because the SSA updater needs them for one of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Generic, TypeVar

from mirtool.ir import Block, Function

Node = TypeVar("Node")


class DepthFirst(Generic[Node]):
    """A walk from each of the seeds that no earlier one reaches."""

    def __init__(self, seeds: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> None:
        self.preorder: list[Node] = []
        self.postorder: list[Node] = []
        self.parent: dict[Node, Node] = {}  # nothing for a seed that starts a tree
        seen: set[Node] = set()
        for seed in seeds:
            if seed in seen:
                continue
            seen.add(seed)
            self.preorder.append(seed)
            path = [(seed, iter(successors(seed)))]
            while path:
                node, children = path[-1]
                for child in children:
                    if child not in seen:
                        seen.add(child)
                        self.preorder.append(child)
                        self.parent[child] = node
                        path.append((child, iter(successors(child))))
                        break
                else:
                    self.postorder.append(path.pop()[0])


class BlockOrder(DepthFirst[Block]):
    """The blocks that the entry reaches, in reverse post-order: only back edges lead to an earlier block."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        super().__init__(function.blocks[:1], attrgetter("successors"))
        self.blocks = self.postorder[::-1]
        self.position = {block: position for position, block in enumerate(self.blocks)}

    def is_reachable(self, block: Block) -> bool:
        return block in self.position


class Dominators:
    """An unreachable block dominates nothing, and nothing dominates it."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        order = function.analysis(BlockOrder)
        self.parent = immediate_dominators(order, attrgetter("predecessors"))
        self.children: dict[Block, list[Block]] = {block: [] for block in order.blocks}
        for block in order.blocks[1:]:
            self.children[self.parent[block]].append(block)

        # A subtree is a run of `preorder`, which makes a query two comparisons.
        self.preorder: list[Block] = []
        pending = order.blocks[:1]
        while pending:
            self.preorder.append(pending.pop())
            pending += reversed(self.children[self.preorder[-1]])
        self._subtree: dict[Block, range] = {}
        for start, block in reversed(list(enumerate(self.preorder))):
            children = self.children[block]
            self._subtree[block] = range(start, self._subtree[children[-1]].stop if children else start + 1)

    def dominates(self, first: Block, second: Block) -> bool:
        """Whether every path from the entry to `second` passes `first`. A block dominates itself."""
        return second in self._subtree and self._subtree[second].start in self._subtree.get(first, ())


def immediate_dominators(walk: DepthFirst[Node], predecessors: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """Nothing for the start of a tree, or for a node that has no dominator because several starts reach it."""
    nodes = dict(enumerate(walk.preorder, 1))  # number 0 is a root above all trees
    number = {node: position for position, node in nodes.items()}
    dominator, sources = [0], [[0]]
    for node in walk.preorder:
        is_start = node not in walk.parent
        dominator.append(0 if is_start else number[walk.parent[node]])
        sources.append([0] if is_start else [number[source] for source in predecessors(node) if source in number])
    semidominator = _semidominators(sources, dominator.copy())
    for position in nodes:
        while dominator[position] > semidominator[position]:
            dominator[position] = dominator[dominator[position]]
    return {node: nodes[dominator[position]] for position, node in nodes.items() if dominator[position]}


def _semidominators(sources: list[list[int]], ancestor: list[int]) -> list[int]:
    """Nodes are preorder numbers. `ancestor` starts as the depth-first tree, and its paths are compressed."""
    semidominator = list(range(len(sources)))
    least = semidominator.copy()  # the least semidominator on the path from a node up to `ancestor[node]`

    def least_above(start: int, visiting: int) -> int:
        path = []
        node = start
        while ancestor[node] > visiting:
            path.append(node)
            node = ancestor[node]
        for below in reversed(path):
            least[below] = min(least[below], least[ancestor[below]])
            ancestor[below] = ancestor[node]
        return least[start]

    for node in reversed(range(1, len(sources))):
        least[node] = semidominator[node] = min(least_above(source, node) for source in sources[node])
    return semidominator


class Loop:
    """A natural loop. A cycle that can be entered at two blocks has no header, and is none."""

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
