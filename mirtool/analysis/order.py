"""The order in which forward data flow visits blocks."""

from mirtool.ir import Block, Function


class BlockOrder:
    """The blocks that the entry reaches, in reverse post-order: only back edges lead to an earlier block."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        self.preorder: list[Block] = function.blocks[:1]
        self.parent: dict[Block, Block] = {}  # in the depth-first tree
        self.postorder: list[Block] = []
        seen = set(self.preorder)
        path = [(entry, iter(entry.successors)) for entry in self.preorder]
        while path:
            block, successors = path[-1]
            for child in successors:
                if child not in seen:
                    seen.add(child)
                    self.preorder.append(child)
                    self.parent[child] = block
                    path.append((child, iter(child.successors)))
                    break
            else:
                self.postorder.append(path.pop()[0])
        self.blocks = self.postorder[::-1]
        self.position = {block: position for position, block in enumerate(self.blocks)}

    def is_reachable(self, block: Block) -> bool:
        return block in self.position
