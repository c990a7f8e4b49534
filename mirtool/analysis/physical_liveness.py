"""Which physical registers hold a value that is still needed, by register unit.

The answers rest on each block's `liveins`, so they hold only with `tracksRegLiveness`, and never for a reserved
register, which those lists leave out.
"""

from mirtool.ir import Block, Instruction, LiveIn, Reg


class LiveRegisters:
    """A cursor that starts at a block's end and moves up."""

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
