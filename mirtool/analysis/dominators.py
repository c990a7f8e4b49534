"""The dominator tree, by semidominators and nearest common ancestors."""

from mirtool.ir import Block, Function

from .order import BlockOrder


class Dominators:
    """An unreachable block dominates nothing, and nothing dominates it."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        order = function.analysis(BlockOrder)
        self.parent = _immediate_dominators(order)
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


def _immediate_dominators(order: BlockOrder) -> dict[Block, Block]:
    blocks = order.preorder
    number = {block: position for position, block in enumerate(blocks)}
    dominator = [number[order.parent.get(block, block)] for block in blocks]
    semidominator = _semidominators(blocks, number, dominator.copy())
    for node in range(1, len(blocks)):
        while dominator[node] > semidominator[node]:
            dominator[node] = dominator[dominator[node]]
    return {blocks[node]: blocks[dominator[node]] for node in range(1, len(blocks))}


def _semidominators(blocks: list[Block], number: dict[Block, int], ancestor: list[int]) -> list[int]:
    """Nodes are preorder numbers. `ancestor` starts as the depth-first tree, and its paths are compressed."""
    semidominator = list(range(len(blocks)))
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

    for node in reversed(range(1, len(blocks))):
        sources = [number[source] for source in blocks[node].predecessors if source in number]
        least[node] = semidominator[node] = min(least_above(source, node) for source in sources)
    return semidominator
