"""REG_SEQUENCE: a use of one part reads the register that the part was made from."""

from functools import cache

from mirtool.ir import Instruction, Operand, Reg, SubRegisterIndex
from mirtool.machine import Machine

from .copies import REGISTER_BITS, can_stand_in, part_of_source
from .registry import Use, fact, offer
from .state import Folder
from .substitution import FREE
from .values import Assembly, Constant, Copy


@fact("REG_SEQUENCE")
def assembled_registers(folder: Folder, inst: Instruction) -> Assembly:
    return Assembly()


@offer(Assembly, FREE, parts_only=True)
@offer(Constant, FREE, parts_only=True)  # a sequence of which some parts are constants
def sequence_part(folder: Folder, use: Use) -> Operand | None:
    if use.register.sub is None or folder.constant(use.register, use.inst):
        return None
    sequence = folder.registers.definition(use.register.name)
    if sequence is None or sequence.opcode != "REG_SEQUENCE":
        return None
    source = _input_at(folder, sequence, use.register.sub)
    return source if source is not None and can_stand_in(folder, use, source, sequence) else None


def _input_at(folder: Folder, sequence: Instruction, sub: str) -> Reg | None:
    """The input, or the part of one, that alone makes up the sub-register `sub`."""
    table = folder.machine.registers
    wanted = table.sub_index(sub)
    if wanted is None or wanted.offset < 0 or wanted.size < REGISTER_BITS:
        return None
    touched = []
    for operand, place in zip(sequence.operands[1::2], sequence.operands[2::2], strict=False):
        index = table.sub_index(place.name) if type(place) is SubRegisterIndex else None
        if index is None or index.offset < 0:
            return None
        if index.offset < wanted.offset + wanted.size and wanted.offset < index.offset + index.size:
            touched.append((operand, index))
    if len(touched) != 1:
        return None
    source, index = touched[0]
    if type(source) is not Reg or not source.is_virtual or source.undef or folder.bits(source) != index.size:
        return None
    offset = wanted.offset - index.offset
    if offset < 0 or offset + wanted.size > index.size:
        return None
    if wanted.size == index.size:
        return Reg(source.name, source.sub)
    inner = _index_of(folder.machine, offset, wanted.size)
    return part_of_source(folder, Copy(source, sequence), Reg(source.name, inner)) if inner else None


@cache
def _index_of(machine: Machine, offset: int, size: int) -> str | None:
    table = machine.registers
    for name in table.sub_index_names:
        index = table.sub_index(name)
        if index is not None and (index.offset, index.size) == (offset, size):
            return name
    return None
