"""Keeps a variable visible to the debugger when the move or copy that held it is gone."""

from mirtool.ir import NO_REGISTER, Imm, Instruction, Operand, Reg
from mirtool.targets.amdgpu.legality import class_for_slot, register_files, signed

from .copies import part_of_source
from .state import Folder
from .values import Copy

IMMEDIATE_BITS = 64


def keep_debug_values(folder: Folder) -> None:
    """What this cannot describe becomes `$noreg` when the function is printed."""
    registers = folder.registers
    for name in filter(registers.debug_uses, folder.known):
        if not registers.defs(name):
            for inst in list(registers.debug_uses(name)):
                if inst.opcode == "DBG_VALUE" and (location := _other_location(folder, inst)) is not None:
                    inst.set_operand(0, location)


def _other_location(folder: Folder, inst: Instruction) -> Operand | None:
    if len(inst.operands) < 2:
        return None
    register, indirection = inst.operands[:2]
    if type(register) is not Reg or type(indirection) is not Reg or indirection.name != NO_REGISTER:
        return None
    if constant := folder.constant(register, inst):
        return Imm(signed(constant.value, constant.bits)) if constant.bits <= IMMEDIATE_BITS else None
    known = folder.known.get(register.name)
    source = part_of_source(folder, known, register) if type(known) is Copy else None
    if source is None or not folder.registers.defs(source.name):
        return None
    current = folder.registers.classes[source.name]
    if class_for_slot(folder.machine, current, source.sub, None) != current:
        return None
    # An SGPR may have moved on since a lane took its copy.
    is_same_file = register_files(folder.function, source.name) == register_files(folder.function, register.name)
    return register._replace(name=source.name, sub=source.sub) if is_same_file else None
