"""A load or store of an integer, as the memory rules see it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mirtool.ir import Builder, Instruction, MemoryOperand, Scalar
from mirtool.semantics.value import signed
from mirtool.transform.accesses import is_simple
from mirtool.transform.opcodes import LOADS

from .abilities import INTEGER_WIDTHS
from .site import Site

_WINDOW = 64  # how far a rule looks along a block, which keeps the work linear


class Access(NamedTuple):
    inst: Instruction
    value: str
    pointer: str
    memory: MemoryOperand
    bits: int  # in memory


def access_of(at: Site, inst: Instruction | None, *opcodes: str) -> Access | None:
    if inst is None or inst.opcode not in opcodes or len(inst.memory) != 1 or not at.is_plain(inst):
        return None
    value, memory = inst.reg(0).name, inst.memory[0]
    if not isinstance(memory.type, Scalar) or memory.type.bits not in INTEGER_WIDTHS:
        return None
    if not isinstance(at.type_of(value), Scalar):
        return None
    return Access(inst, value, inst.reg(1).name, memory, memory.type.bits)


def sole_load(at: Site, register: str) -> Access | None:
    """The load of a register, if it will go when the register's one reader does."""
    load = access_of(at, at.registers.definition(register), *LOADS)
    return load if load and is_simple(load.memory) and at.has_one_use(register) else None


def load_at(at: Site, place: Instruction, opcode: str, pointer: str, memory: MemoryOperand, bits: int) -> str:
    """A load that stands before `place`, and so sees the same memory. It extends as `opcode` does, if at all."""
    here, at.builder = at.builder, Builder.before(place)
    loaded = at.emit("G_LOAD" if memory.type == Scalar(bits) else opcode, pointer, type=Scalar(bits), memory=[memory])
    at.builder = here
    return loaded


def base_and_offset(at: Site, pointer: str) -> tuple[str, int]:
    found = at.match(pointer, "G_PTR_ADD")
    if found and (offset := at.constant(found[1])) is not None:
        return at.origin(found[0]), signed(offset, at.width_of(found[1]))
    return at.origin(pointer), 0


def may_change_memory(inst: Instruction) -> bool:
    """An ordered load counts, since it may make another thread's stores visible."""
    info = inst.info
    if info.may_store or info.is_call or info.has_side_effects:
        return True
    return info.may_load and not (inst.memory and all(map(is_simple, inst.memory)))


def neighbours(inst: Instruction, forwards: bool) -> Iterator[Instruction]:
    """The next few instructions of the block in one direction, but for debug ones."""
    left = _WINDOW
    other = inst.next if forwards else inst.prev
    while other is not None and left:
        if not other.is_debug:
            left -= 1
            yield other
        other = other.next if forwards else other.prev
