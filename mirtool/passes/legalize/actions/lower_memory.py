"""Compare-and-exchange with a success flag, and the opcodes that move the stack pointer."""

from __future__ import annotations

from mirtool.ir import Imm, Scalar
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement


@expands(Action.LOWER, "G_ATOMIC_CMPXCHG_WITH_SUCCESS")
def exchange_and_compare(at: Site, pointer: str, expected: str, new: str) -> Replacement:
    if len(at.inst.memory) != 1 or (stored := at.inst.memory[0].type) is None:
        return None
    old = at.emit("G_ATOMIC_CMPXCHG", pointer, expected, new, type=at.type, memory=at.inst.memory)
    bits = min(at.function.bits(stored), at.width)
    return old, at.compare("eq", at.resize(old, bits), at.resize(expected, bits), at.type_of(at.results[1]))


@expands(Action.LOWER, "G_STACKSAVE")
def save_stack(at: Site) -> Replacement:
    stack_pointer = at.machine.registers.stack_pointer
    return at.emit("COPY", stack_pointer, type=at.type) if stack_pointer else None


@expands(Action.LOWER, "G_STACKRESTORE")
def restore_stack(at: Site, saved: str) -> Replacement:
    stack_pointer = at.machine.registers.stack_pointer
    if not stack_pointer:
        return None
    at.emit_into("COPY", [stack_pointer], saved)
    return ()


@expands(Action.LOWER, "G_DYN_STACKALLOC")
def allocate_on_stack(at: Site, size: str, alignment: Imm) -> Replacement:
    """For a stack that grows down. The IR translator has rounded the size to the stack's own alignment."""
    stack_pointer = at.machine.registers.stack_pointer
    if not stack_pointer:
        return None
    top = at.emit("G_PTRTOINT", at.emit("COPY", stack_pointer, type=at.type), type=Scalar(at.width))
    address = at.emit("G_SUB", top, at.resize(size, at.width, "G_ZEXT"))
    if alignment.value > 1:
        address = at.emit("G_AND", address, -alignment.value)
    pointer = at.emit("G_INTTOPTR", address, type=at.type)
    at.emit_into("COPY", [stack_pointer], pointer)
    return pointer
