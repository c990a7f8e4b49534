"""Generic loads, stores, block moves, atomics and fences.

Memory is little-endian, and alignment and the bounds of objects are not checked. An access that others may see, a
volatile or an atomic one, is also announced as an effect.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

from mirtool import ir
from mirtool.ir import Instruction, MemoryOperand, Operand, element_of
from mirtool.semantics.data import pool_image
from mirtool.semantics.ordering import Order
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value, join

from . import floating, operands
from .integers import fits
from .operands import SEMANTICS, context_of, read, read_elements, require, shape, write, write_elements

_LONGEST_BLOCK = 1 << 14

_FLOAT_STEPS = {"FMAX": "FMAXNUM", "FMIN": "FMINNUM"}


def space_of(state: State, pointer: Operand) -> int:
    type = element_of(operands.type_of(state, pointer))
    spaces = state.semantics.address_spaces
    if not isinstance(type, ir.Pointer) or type.address_space not in spaces:
        raise UnsupportedError(f"memory behind a {type} is not modelled")
    return spaces[type.address_space]


def place(state: State, pointer: Operand) -> tuple[Value, int]:
    """The address and its space."""
    operands.require_little_endian(state)
    require(shape(state, pointer)[0] == 1)
    if state.semantics.is_short_pointer(state.function, operands.type_of(state, pointer)):
        return read(state, pointer).zext(state.machine.pointer_bits()), 0
    return read(state, pointer), space_of(state, pointer)


def access_of(inst: Instruction) -> tuple[MemoryOperand, ir.Type]:
    type = inst.memory[0].type if len(inst.memory) == 1 else None
    if type is None or (isinstance(type, ir.Vector) and type.scalable) or not inst.block.function.bits(type):
        raise UnsupportedError("the size of the access is not known")
    return inst.memory[0], type


def announce(
    state: State, action: str, access: MemoryOperand, values: list[Value], active: Value | None = None
) -> None:
    """A volatile or atomic access is an effect."""
    if access.is_ordered:
        name = f"volatile {action}" if "volatile" in access.flags else action
        state.effect(name, values, state.active() if active is None else active, Order.of_access(access))


def for_register(state: State, target: Operand, value: Value) -> Value:
    """What the active lanes read, as a scalar if that is what the register holds."""
    is_scalar = state.wave_size and isinstance(target, ir.Reg) and not state.is_per_lane(target.name)
    return state.first_active(value) if is_scalar else value


def _element_bits(state: State, register: Operand, stored: ir.Type) -> int:
    """How much memory each element of the register has."""
    count, bits = shape(state, register)
    total = state.function.bits(stored)
    require(total == count * bits or (total < count * bits and count == getattr(stored, "count", 1)))
    return total // count


def _bytes(bits: int) -> int:
    return (bits + 7) // 8


@SEMANTICS.opcode("G_LOAD", "G_ZEXTLOAD", "G_SEXTLOAD")
def load(state: State, inst: Instruction) -> None:
    target, (access, stored) = inst.reg(0), access_of(inst)
    parts = _fetch(state, inst.operands[1], access, stored).split(_element_bits(state, target, stored))
    bits = shape(state, target)[1]
    if inst.opcode != "G_LOAD":
        parts = [part.extend(bits, inst.opcode == "G_SEXTLOAD") for part in parts]
    elif parts[0].bits < bits:
        parts = [operands.any_extend(part, state.arbitrary(bits - part.bits)) for part in parts]
    write(state, target, for_register(state, target, join(parts)))


def _fetch(state: State, pointer: Operand, access: MemoryOperand, stored: ir.Type) -> Value:
    bits = state.function.bits(stored)
    address, space = place(state, pointer)
    maker = operands.definition(state, pointer)
    if maker is not None and maker.opcode == "G_CONSTANT_POOL":
        return _from_pool(state, maker.operands[1], bits)
    require(access.source != ir.PseudoSource("constant-pool"), "its place in the constant pool is not known")
    announce(state, f"load of {bits} bits", access, [address])
    value = state.load(address, _bytes(bits), space, state.active())
    if value.bits == bits or isinstance(stored, ir.Vector):
        return value.trunc(bits)
    # A store of this type leaves zeros in the rest of its last byte, and nothing else may be loaded as this type.
    return value.trunc(bits).poison_if(~fits(value, bits, False))


def _from_pool(state: State, ref: Operand, bits: int) -> Value:
    if not isinstance(ref, ir.ConstantRef):
        raise UnsupportedError(f"the header does not describe {ref}")
    image, span = pool_image(state.function, ref.index), slice(ref.offset, ref.offset + _bytes(bits))
    require(span.start >= 0 and span.stop <= len(image.content), "it reads outside its constant")
    require(not any(image.undefined[span]), "it reads an undefined part of its constant")
    return state.constant(int.from_bytes(image.content[span], "little"), bits)


@SEMANTICS.opcode("G_STORE")
def store(state: State, inst: Instruction) -> None:
    source, (access, stored) = inst.operands[0], access_of(inst)
    address, space = place(state, inst.operands[1])
    bits = _element_bits(state, source, stored)
    value = join([element.trunc(bits) for element in read_elements(state, source)])
    announce(state, f"store of {value.bits} bits", access, [address, value])
    state.store(address, value.zext(8 * _bytes(value.bits)), space, state.active())


@SEMANTICS.opcode("G_ADDRSPACE_CAST")
def address_space_cast(state: State, inst: Instruction) -> None:
    target, source = inst.operands[:2]
    require(space_of(state, target) == space_of(state, source), "casts between separate memories are not modelled")
    write_elements(state, target, read_elements(state, source))


def block_length(state: State, operand: Operand) -> int:
    maker = operands.definition(state, operand)
    if maker is None or maker.opcode != "G_CONSTANT":
        raise UnsupportedError("its length is not a constant")
    length = immediate(maker, 1)
    require(0 <= length <= _LONGEST_BLOCK, f"it is longer than {_LONGEST_BLOCK} bytes")
    return length


def _short_length(state: State, inst: Instruction, operand: Operand, space: int) -> int | None:
    """None where the state has to move the block itself, which it does only for plain memory."""
    try:
        return block_length(state, operand)
    except UnsupportedError:
        if space or any(access.is_ordered for access in inst.memory):
            raise
        return None


def announced_load(
    state: State, inst: Instruction, address: Value, size: int, space: int, active: Value | None
) -> Value:
    """For an instruction that may have several memory operands."""
    for access in inst.memory:
        if access.loads:
            announce(state, f"load of {8 * size} bits", access, [address], active)
    return state.load(address, size, space, active)


def announced_store(
    state: State, inst: Instruction, address: Value, value: Value, space: int, active: Value | None
) -> None:
    for access in inst.memory:
        if access.stores:
            announce(state, f"store of {value.bits} bits", access, [address, value], active)
    state.store(address, value, space, active)


def repeated(byte: Value, length: int) -> Value:
    while byte.bits < 8 * length:
        byte = byte.concat(byte)
    return byte.trunc(8 * length)


@SEMANTICS.opcode("G_MEMCPY", "G_MEMCPY_INLINE", "G_MEMMOVE")
def copy_block(state: State, inst: Instruction) -> None:
    (target, target_space), (source, space) = place(state, inst.operands[0]), place(state, inst.operands[1])
    length = _short_length(state, inst, inst.operands[2], space or target_space)
    if length is None:
        state.move_block(target, source, read(state, inst.operands[2]))
    if not length:
        return
    if inst.opcode != "G_MEMMOVE" and space == target_space:
        distance = (target - source).abs()
        operands.undefined_if(state, distance.ne(0) & distance.ult(length), "a copy overlaps its source")
    content = announced_load(state, inst, source, length, space, state.active())
    announced_store(state, inst, target, content, target_space, state.active())


@SEMANTICS.opcode("G_MEMSET", "G_BZERO")
def fill_block(state: State, inst: Instruction) -> None:
    is_zero = inst.opcode == "G_BZERO"
    count = inst.operands[1 if is_zero else 2]
    length = _short_length(state, inst, count, space_of(state, inst.operands[0]))
    filling = state.constant(0, 8) if is_zero else read(state, inst.operands[1]).resize(8)
    if length is None:
        state.fill_block(place(state, inst.operands[0])[0], filling, read(state, count))
    elif length:
        address, space = place(state, inst.operands[0])
        announced_store(state, inst, address, repeated(filling, length), space, state.active())


@SEMANTICS.opcode("G_DYN_STACKALLOC")
def allocate(state: State, inst: Instruction) -> None:
    pointer = state.own_stack_pointer()
    top = state.read(pointer)
    start = (top - read(state, inst.operands[1]).resize(top.bits)) & -max(immediate(inst, 2), 1)
    state.write(pointer, start)
    write(state, inst.reg(0), start)


@SEMANTICS.opcode("G_STACKSAVE")
def save_stack(state: State, inst: Instruction) -> None:
    write(state, inst.reg(0), state.read(state.own_stack_pointer()))


@SEMANTICS.opcode("G_STACKRESTORE")
def restore_stack(state: State, inst: Instruction) -> None:
    state.write(state.own_stack_pointer(), read(state, inst.operands[0]))


@SEMANTICS.opcode("G_PREFETCH")
def prefetch(state: State, inst: Instruction) -> None:
    """Only a hint."""


# Atomic updates and fences. Each is an effect; the lanes of a wave take their turns from the lowest up.

UPDATES: dict[str, Callable[[Value, Value], Value]] = {
    "XCHG": lambda old, given: given,
    "ADD": lambda old, given: old + given,
    "SUB": lambda old, given: old - given,
    "AND": lambda old, given: old & given,
    "NAND": lambda old, given: ~(old & given),
    "OR": lambda old, given: old | given,
    "XOR": lambda old, given: old ^ given,
    "MAX": lambda old, given: old.smax(given),
    "MIN": lambda old, given: old.smin(given),
    "UMAX": lambda old, given: old.umax(given),
    "UMIN": lambda old, given: old.umin(given),
    "UINC_WRAP": lambda old, given: old.uge(given).select(0, old + 1),
    "UDEC_WRAP": lambda old, given: (old.eq(0) | old.ugt(given)).select(given, old - 1),
    "USUB_COND": lambda old, given: old.uge(given).select(old - given, old),
    "USUB_SAT": lambda old, given: old.uge(given).select(old - given, 0),
}


def _update(state: State, inst: Instruction, change: Callable[..., Value]) -> tuple[Value, list[Value]]:
    """Stores `change(old, *given)` and writes the old value to the first result. Gives `old` and `given`."""
    pointer, *sources = inst.operands[inst.info.def_count : len(inst.info.operands)]
    (address, space), (access, stored) = place(state, pointer), access_of(inst)
    bits = state.function.bits(stored)
    given = [read(state, source) for source in sources]
    target_bits = state.width(inst.reg(0))
    require(bits % 8 == 0 and all(bits <= value.bits == target_bits for value in given))
    given = [value.trunc(bits) for value in given]
    action = inst.opcode.removeprefix("G_").removesuffix("_WITH_SUCCESS").lower()
    announce(state, action, access, [address, *given])
    result = state.constant(0, bits)
    for lane in range(state.wave_size or 1):
        turn = state.active() & state.lane_id().eq(lane) if state.wave_size else state.active()
        old = state.load(address, bits // 8, space, turn)
        state.store(address, change(old, *given), space, turn)
        result = turn.select(old, result)
    write(state, inst.reg(0), for_register(state, inst.reg(0), state.fit(result, target_bits)))
    return result, given


def _integer_update(change: Callable[[Value, Value], Value], state: State, inst: Instruction) -> None:
    _update(state, inst, change)


def _float_update(step: floating.FloatOperation, state: State, inst: Instruction) -> None:
    count, bits = shape(state, inst.reg(0))
    require(state.function.bits(access_of(inst)[1]) == count * bits)
    using = floating.Floats(state, inst, context_of(state, inst, [bits]))

    def change(old: Value, given: Value) -> Value:
        return join([cast(Value, step(using, *pair)) for pair in zip(old.split(bits), given.split(bits), strict=True)])

    _update(state, inst, change)


@SEMANTICS.family(r"G_ATOMICRMW_(\w+)")
def read_modify_write(name: str) -> Meaning | None:
    if name in UPDATES:
        return partial(_integer_update, UPDATES[name])
    step = floating.OPERATIONS.get(f"G_{_FLOAT_STEPS.get(name, name)}")
    return None if step is None else partial(_float_update, step)


@SEMANTICS.opcode("G_ATOMIC_CMPXCHG", "G_ATOMIC_CMPXCHG_WITH_SUCCESS")
def compare_and_exchange(state: State, inst: Instruction) -> None:
    old, (expected, _) = _update(state, inst, lambda old, expected, new: old.eq(expected).select(new, old))
    if inst.info.def_count > 1:
        success = context_of(state, inst, [state.width(inst.reg(1))]).boolean(old.eq(expected))
        write(state, inst.reg(1), for_register(state, inst.reg(1), success))


@SEMANTICS.opcode("G_FENCE")
def fence(state: State, inst: Instruction) -> None:
    state.effect("fence", [], order=Order.of_fence(immediate(inst, 0), immediate(inst, 1)))
