"""Which registers hold a value for each lane of a wave, and which are masks of its lanes.

A generic register holds a value for each lane until a bank or a class says otherwise. There are two exceptions. The
masks that the control-flow intrinsics pass to each other belong to the whole wave from the start. And an `s1` in the
`vcc` bank or in a scalar class is a mask: generic opcodes see each lane's own bit, and machine opcodes all the bits.
"""

from __future__ import annotations

from collections.abc import Collection

from mirtool import ir
from mirtool.ir import Function, Instruction, Reg
from mirtool.semantics.registry import INTRINSIC_OPCODES, Lanes

from .instructions import exec_name

PRIVATE_SPACE = 5
IF, ELSE, IF_BREAK, LOOP, END_CF = "if", "else", "if.break", "loop", "end.cf"

# The positions of the operands that are masks of the whole wave
_MASK_OPERANDS = {IF: (1,), ELSE: (1, 3), IF_BREAK: (0, 3), LOOP: (2,), END_CF: (1,)}
_PREFIX = "llvm.amdgcn."


def intrinsic_name(inst: Instruction) -> str | None:
    """Of an AMDGPU intrinsic, without the prefix that they share."""
    name = inst.intrinsic if inst.opcode in INTRINSIC_OPCODES else ""
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


def control_masks(function: Function) -> set[str]:
    """The masks of the control-flow intrinsics, with the PHIs, copies and constants that they come from."""
    if not (function.machine.wave_size and function.registers.types):
        return set()
    waiting = [
        operand.name
        for inst in function.instructions()
        for position in _MASK_OPERANDS.get(intrinsic_name(inst) or "", ())
        if position < len(inst.operands) and isinstance(operand := inst.operands[position], Reg)
    ]
    found: set[str] = set()
    while waiting:
        name = waiting.pop()
        maker = function.registers.definition(name)
        if name in found or maker is None:
            continue
        if maker.is_phi or maker.opcode == "COPY":
            found.add(name)
            waiting += [reg.name for reg in maker.uses]
        elif maker.opcode in ("G_CONSTANT", "G_IMPLICIT_DEF") or intrinsic_name(maker) in _MASK_OPERANDS:
            found.add(name)
    return found


class WaveLanes(Lanes):
    whole_mask = "$exec"
    private_space = PRIVATE_SPACE

    def mask_register(self, wave_size: int) -> str:
        return exec_name(wave_size)

    def control_masks(self, function: Function) -> Collection[str]:
        return function.analysis(control_masks)

    def is_per_lane(self, function: Function, name: str, control_masks: Collection[str]) -> bool:
        if self.is_boolean_mask(function, name):
            return True
        table = function.machine.registers
        kind = function.registers.classes[name] if name[0] == "%" else table.minimal_class(name) or ""
        found = table.register_class(kind)
        if found is not None:
            return bool(found.files) and "sgpr" not in found.files
        if name[0] == "%":
            return kind != "sgpr" and name not in control_masks
        return name.startswith(("$vgpr", "$agpr"))  # it has no class at all, like the high 16 bits of exec

    def is_boolean_mask(self, function: Function, name: str) -> bool:
        registers = function.registers
        type = registers.types.get(name)
        if not isinstance(type, ir.Scalar) or type.bits != 1:
            return False
        found = registers.register_class(name)
        return registers.classes[name] == "vcc" if found is None else "sgpr" in found.files
