"""One `G_CONSTANT` for each value, in the entry block, where it dominates every use."""

from __future__ import annotations

from mirtool.ir import NO_BANK, Builder, Function, Instruction, Operand, Type, TypedInt


class EntryConstants:
    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._entry = function.blocks[0]
        self._position = {inst: position for position, inst in enumerate(self._entry)}
        self._known: dict[tuple[Operand, Type | None], Instruction] = {}
        for inst in reversed(self._entry):
            if inst.opcode == "G_CONSTANT" and self._registers.classes.get(name := inst.reg(0).name) == NO_BANK:
                self._known[inst.operands[1], self._registers.types.get(name)] = inst

    def has_other(self, value: TypedInt, type: Type, constant: Instruction) -> bool:
        inst = self._known.get((value, type))
        return inst is not None and inst.placed and inst is not constant

    def get(self, value: TypedInt, type: Type, reader: Instruction) -> tuple[str, Instruction | None]:
        """A register that holds the value where `reader` stands, and its definition if that is new."""
        inst = self._known.get((value, type))
        if inst is not None and inst.placed:
            if reader.block is self._entry and not self._precedes(inst, reader):
                inst.erase()
                self._entry.insert(inst, self._entry.first)
                del self._position[inst]
            return inst.reg(0).name, None
        name = self._registers.new(NO_BANK, type)
        inst = self._known[value, type] = Builder(self._entry, self._entry.first).emit("G_CONSTANT", name, value)
        inst.attributes = ()  # it belongs to no line of the source
        return name, inst

    def _precedes(self, constant: Instruction, reader: Instruction) -> bool:
        """A constant with no position was put at the very top. A new reader counts as the last old one before it."""
        if self._position.get(constant, -1) < 0:
            return True
        inst: Instruction | None = reader
        passed = []
        while inst is not None and inst not in self._position:
            passed.append(inst)
            inst = inst.prev
        position = -1 if inst is None else self._position[inst]
        self._position.update(dict.fromkeys(passed, position))
        return self._position[constant] <= position
