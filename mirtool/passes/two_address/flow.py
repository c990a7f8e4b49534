"""Where values come from, go to and end. These are estimates: they choose among correct forms, and no more."""

from __future__ import annotations

from mirtool.analysis.instructions import instruction_rules
from mirtool.analysis.liveness import VirtualLiveness
from mirtool.ir import Function, Instruction, Reg

REACH = 12  # how many instructions of a chain are followed, which keeps the work linear


class Flow:
    """Of the function as it is when this is made. Later changes may only move sources around in an instruction."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._registers = function.registers
        self.commutes = instruction_rules(function.machine).commutes
        self._liveness = VirtualLiveness(function)
        self._position: dict[Instruction, int] = {}
        self._last_reader: dict[tuple[int, str], Instruction] = {}  # by block number and register
        for position, inst in enumerate(function.instructions()):
            if not inst.is_debug:
                self._position[inst] = position
                for use in inst.operands:
                    if type(use) is Reg and use.reads and use.is_virtual:
                        self._last_reader[inst.block.number, use.name] = inst

    def ends_at(self, value: Reg, inst: Instruction) -> bool:
        """Whether `inst` may overwrite the value for free. A copy shares its source's register in the end."""
        name = value.name
        for _ in range(REACH):
            if name[0] != "%":
                return name != value.name
            maker = self._registers.definition(name)
            if maker is None and name != value.name:
                return True
            if not self._is_last_reader(name, inst):
                return False
            source = _copied(maker) if maker else None
            if maker is None or source is None:
                break
            name, inst = source.name, maker
        return True

    def origin(self, value: Reg) -> str | None:
        """The physical register, or the carrier of a PHI, that the value could have stayed in up to here."""
        name = value.name
        for _ in range(REACH):
            maker = self._registers.definition(name)
            if maker is None:
                return name
            source = _copied(maker)
            if source is None:
                source = next((maker.reg(use) for use, result in maker.open_ties() if result == 0), None)
                if source is None or not self._is_last_reader(source.name, maker):
                    return None
            name = source.name
        return None

    def destination(self, inst: Instruction) -> str | None:
        """The physical register, or the carrier of a PHI, that the result could go on to without moving."""
        name = inst.reg(0).name
        for _ in range(REACH):
            if self._registers.definition(name) is None:
                return name
            heir = self._heir(name, inst)
            if heir is None:
                return None
            name, inst = heir.reg(0).name, heir
        return None

    def is_same_place(self, first: str | None, second: str | None) -> bool:
        if first is None or second is None:
            return False
        return first == second or self._function.machine.registers.overlap(first, second)

    def age(self, value: Reg, inst: Instruction) -> int:
        """Lower for a value that was made later."""
        maker = self._registers.definition(value.name)
        if maker is None or maker.block is not inst.block or maker not in self._position:
            return len(self._position) * 2
        return self._position[inst] - self._position[maker]

    def _is_last_reader(self, name: str, inst: Instruction) -> bool:
        if self._last_reader.get((inst.block.number, name)) is not inst:
            return False
        return not self._liveness.is_live_out(name, inst.block)

    def _heir(self, name: str, maker: Instruction) -> Instruction | None:
        """The reader whose result can take over the register."""
        readers = self._registers.uses(name)
        reader = self._last_reader.get((maker.block.number, name))
        if reader is None and len(readers) == 1:
            reader = next(iter(readers))
        if reader is None or reader.info.is_opaque:
            return None
        if source := _copied(reader):
            return reader if source.name == name else None
        places = [use for use, result in reader.open_ties() if result == 0]
        if places:
            places += [commute.position for commute in self.commutes(reader)]
        return reader if any(reader.reg(place).name == name for place in places) else None


def _copied(inst: Instruction) -> Reg | None:
    """The source of an instruction that only moves a value, perhaps into a wider register."""
    position = {"COPY": 1, "SUBREG_TO_REG": 2, "INSERT_SUBREG": 2}.get(inst.opcode)
    source = None if position is None or inst.info.is_opaque else inst.operands[position]
    return source if type(source) is Reg else None
