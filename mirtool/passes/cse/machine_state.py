"""Tells apart the values that a physical register, such as the flags or the mode, has at different places."""

import re
from collections.abc import Hashable

from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.operands import RegisterMask
from mirtool.targets.amdgpu.lanes import EXEC

_SETS_FLOAT_MODE = re.compile(r"G_(RE)?SET_(FP|ROUNDING).*")


class MachineState:
    """Follows a walk through each block. Exec is left to `Reach`."""

    def __init__(self, function: Function) -> None:
        self._table = function.machine.registers
        self._is_gpu = function.machine.arch == "amdgpu"
        code = list(function.instructions())
        self._has_unlisted_writes = any(map(self._may_write_anything, code))
        self._has_mode_changes = any(map(_sets_float_mode, code))
        self._written = {unit for inst in code for unit in self._units_written(inst)}
        self._since: Block | Instruction | None = None  # the last place at which anything may have changed
        self._writers: dict[int, Instruction] = {}  # by unit, since then

    def enter(self, block: Block) -> None:
        self._since, self._writers = block, {}

    def step(self, inst: Instruction) -> None:
        if self._may_write_anything(inst):
            self._since, self._writers = inst, {}
        else:
            self._writers.update(dict.fromkeys(self._units_written(inst), inst))

    def read_by(self, inst: Instruction) -> Hashable:
        """Equal for two instructions only if the physical registers that they read hold the same values."""
        if inst.info.is_generic and self._has_mode_changes:  # a generic opcode does not name the mode
            return self._since, tuple(self._version(use.name) for use in inst.uses if use.is_physical)
        return tuple(self._version(use.name) for use in inst.uses if use.is_physical)

    def _version(self, name: str) -> Hashable:
        if name in EXEC or self._table.is_constant(name):
            return None
        units = self._table.units(name)
        if not units:
            return object()
        if not self._has_unlisted_writes and self._written.isdisjoint(units):
            return None
        return self._since, tuple(map(self._writers.get, units))

    def _units_written(self, inst: Instruction) -> list[int]:
        names = [operand.name for operand in inst.operands if type(operand) is Reg and operand.is_def]
        names += inst.info.implicit_defs
        return [unit for name in names if name[0] == "$" for unit in self._table.units(name)]

    def _may_write_anything(self, inst: Instruction) -> bool:
        info = inst.info
        if info.is_opaque or info.is_call or inst.opcode.startswith("INLINEASM") or _sets_float_mode(inst):
            return True
        if info.has_side_effects and not (self._is_gpu or info.is_terminator):  # such as a write to a system register
            return True
        return any(isinstance(operand, RegisterMask) for operand in inst.operands)


def _sets_float_mode(inst: Instruction) -> bool:
    if not (inst.info.is_generic and inst.info.has_side_effects):
        return False
    return bool(_SETS_FLOAT_MODE.fullmatch(inst.opcode)) or any("setreg" in str(operand) for operand in inst.operands)
