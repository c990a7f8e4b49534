"""Which virtual registers are live where blocks begin."""

from collections.abc import Iterable

from mirtool.ir import Block, Function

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
                readers.update(source for value, source in use.incoming if value.name == name)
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

    def _propagate(self) -> None:
        order = self._function.analysis(BlockOrder)
        blocks = order.postorder + [block for block in self._function.blocks if not order.is_reachable(block)]
        live_in = self._live_in
        changed = bool(self._bit)
        while changed:
            changed = False
            for block in blocks:
                live_out = 0
                for successor in block.successors:
                    live_out |= live_in[successor]
                live = live_in[block] | live_out & ~self._written[block]
                if live != live_in[block]:
                    live_in[block], changed = live, True
