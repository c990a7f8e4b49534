"""The registers that a rewritten function must leave as it found them, besides computing its results.

Until the prologue is there, a function may use any callee-saved register, since llc will save it. So how much is owed
depends on the stage that each side has reached.
"""

from __future__ import annotations

from mirtool.ir import Function, Instruction, Reg
from mirtool.semantics import abi
from mirtool.semantics.physical import Cell, cells_of


class Duties:
    def __init__(self, before: Function, after: Function) -> None:
        self._machine = machine = after.machine
        linkage = abi.abi_of(after)
        old_stage, new_stage = abi.saves_own_registers(before), abi.saves_own_registers(after)
        was_allocated = not before.registers.names()
        mask = abi.preserved_mask(after)
        self.is_convention_known = mask is not None
        # Code that gains its prologue owes what the original did not yet keep.
        self.gains_frame = bool(new_stage) and not old_stage
        # Both sides must end with the same values in these.
        names = [linkage.stack_pointer(after), *linkage.lasting]
        self.lasting = [name for name in names if name and machine.registers.size(name)]
        self.kept: list[Cell] = []
        self.kept_when_idle: list[Cell] = []  # in the lanes that were not active at the entry

        written = self._written(after)
        if not (new_stage or (was_allocated and not after.registers.names())):
            return
        whole_wave = () if new_stage else linkage.whole_wave_registers(after)
        exempt = {cell for name in whole_wave for cell in self._cells(name)}
        has_caller = mask is None or mask != linkage.entry_mask
        if has_caller:
            self.kept_when_idle = [c for c in written if c.owner.startswith(linkage.lane_registers) and c not in exempt]
        if new_stage is False:
            return
        exempt.update(cell for name in self.lasting for cell in self._cells(name))
        if not new_stage or mask is None:
            exempt.update(self._written(before))
        link = self._cells(linkage.link) if linkage.link and has_caller else ()
        listed = {cell for name in after.header.get("calleeSavedRegisters") or () for cell in self._cells(str(name))}

        def is_preserved(cell: Cell) -> bool:
            if cell in link or mask is None:
                return True
            return cell in listed if listed else machine.registers.mask_preserves(mask, cell.owner)

        self.kept = [cell for cell in written if cell not in exempt and is_preserved(cell)]

    def _cells(self, name: str) -> tuple[Cell, ...]:
        bits = self._machine.registers.size(name)
        return cells_of(self._machine, name, bits) if bits else ()

    def _written(self, function: Function) -> dict[Cell, None]:
        names = {reg.name: None for inst in function.instructions() for reg in inst.defs if reg.is_physical}
        return {cell: None for name in names for cell in self._cells(name)}

    def whole_register(self, cell: Cell) -> str:
        """The name under which the user knows a cell."""
        table = self._machine.registers
        return next((name for name in table.callee_saved if table.overlap(name, cell.owner)), cell.owner)


def left_defined(function: Function) -> list[Reg]:
    """The results of a function that has no return, as many tests have none: the physical registers that it sets."""
    code = [inst for inst in function.instructions() if not inst.is_debug]
    if any(inst.info.is_return for inst in code) or (code and _never_comes_back(code[-1])):
        return []
    found: dict[str, Reg] = {}
    overlap = function.machine.registers.overlap
    for inst in code:
        ended = [reg.name for reg in inst.uses if reg.kill] + [reg.name for reg in inst.defs if reg.dead]
        ended = [name for name in ended if name[0] == "$"]
        if inst.info.is_call:
            found.clear()
        for name in [name for name in found if any(name == other or overlap(name, other) for other in ended)]:
            del found[name]
        for reg in inst.defs:
            if reg.is_physical and not (reg.implicit or reg.dead or inst.info.is_call):
                found[reg.name] = reg.as_use()
    return list(found.values())


def _never_comes_back(inst: Instruction) -> bool:
    return inst.info.is_call or "TRAP" in inst.opcode
