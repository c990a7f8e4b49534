"""Exchanges with memory, locked updates and fences. Their effects have the generic opcodes' names and values."""

from __future__ import annotations

from mirtool.ir import Instruction
from mirtool.semantics.generic.memory import announce
from mirtool.semantics.ordering import FULL_FENCE, Order
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .arithmetic import BINARY, UNARY
from .bits import bit_test
from .forms import ACCUMULATOR, WIDTH, reader
from .operands import MEMORY_OPERANDS, address, needs_flags, read, write, write_flags
from .table import SEMANTICS


def _fetch(state: State, inst: Instruction, at: int, action: str, *given: Value) -> tuple[Value, Value]:
    """Announces a locked update, and gives its address and the old value."""
    place, bits = address(state, inst, at), given[0].bits
    ordered = [access for access in inst.memory if access.is_ordered]
    for access in ordered:  # a sequentially consistent store is an exchange whose result is not used
        announce(state, action if access.loads else f"store of {bits} bits", access, [place, *given])
    if not ordered:
        state.effect(action, [place, *given], state.active(), FULL_FENCE)
    return place, state.load(place, bits // 8)


def _store(state: State, place: Value, value: Value | None) -> None:
    assert value is not None
    state.store(place, value)


@SEMANTICS.family(f"LOCK_(ADD|SUB|AND|OR|XOR){WIDTH}m(r|i8|i32|i)")
def locked_update(name: str, width: str, form: str) -> Meaning:
    source = reader(form, MEMORY_OPERANDS, int(width))

    def meaning(state: State, inst: Instruction) -> None:
        given = source(state, inst)
        place, old = _fetch(state, inst, 0, f"atomicrmw_{name.lower()}", given)
        _store(state, place, BINARY[name](state, inst, old, given))

    return meaning


@SEMANTICS.family(f"LOCK_(INC|DEC){WIDTH}m")
def locked_step(name: str, width: str) -> Meaning:
    action = "atomicrmw_add" if name == "INC" else "atomicrmw_sub"

    def meaning(state: State, inst: Instruction) -> None:
        place, old = _fetch(state, inst, 0, action, state.constant(1, int(width)))
        _store(state, place, UNARY[name](state, inst, old))

    return meaning


@SEMANTICS.family(f"XCHG{WIDTH}rm|LXADD{WIDTH}")
def exchange(swapped_width: str | None, added_width: str | None) -> Meaning:
    bits = int(swapped_width or added_width or 0)

    def meaning(state: State, inst: Instruction) -> None:
        given = read(state, inst.operands[1], bits)
        place, old = _fetch(state, inst, 2, "atomicrmw_add" if added_width else "atomicrmw_xchg", given)
        _store(state, place, BINARY["ADD"](state, inst, old, given) if added_width else given)
        write(state, inst.operands[0], old)

    return meaning


@SEMANTICS.family(f"LCMPXCHG{WIDTH}")
def compare_and_exchange(width: str) -> Meaning:
    bits = int(width)

    def meaning(state: State, inst: Instruction) -> None:
        whole, new = state.get("$rax", 64), read(state, inst.operands[MEMORY_OPERANDS], bits)
        expected = state.read(ACCUMULATOR[bits])
        place, old = _fetch(state, inst, 0, "atomic_cmpxchg", expected, new)
        state.store(place, old.eq(expected).select(new, old))
        BINARY["CMP"](state, inst, expected, old)
        if bits == 32:  # only a failure writes $eax, and so clears the upper half
            state.put("$rax", old.concat(old.eq(expected).select(whole.extract(32, 32), 0)))
        else:
            write(state, ACCUMULATOR[bits], old)

    return meaning


@SEMANTICS.family(f"LOCK_BT([SRC]){WIDTH}m")
def locked_bit_change(change: str, width: str) -> Meaning:
    bits, action = int(width), {"S": "atomicrmw_or", "R": "atomicrmw_and", "C": "atomicrmw_xor"}[change]

    def meaning(state: State, inst: Instruction) -> None:
        position = read(state, inst.operands[MEMORY_OPERANDS], bits) & (bits - 1)
        mask = state.constant(1, bits).shl(position)
        place, old = _fetch(state, inst, 0, action, ~mask if change == "R" else mask)
        _store(state, place, bit_test(change)(state, inst, old, position))

    return meaning


@SEMANTICS.opcode("MFENCE")
def full_fence(state: State, inst: Instruction) -> None:
    state.effect("fence", [], order=FULL_FENCE)


@SEMANTICS.opcode("OR32mi8Locked")
def fence_by_locking(state: State, inst: Instruction) -> None:
    """LLVM's cheaper fence: a locked OR of zero into the stack."""
    if str(inst.operands[MEMORY_OPERANDS]) != "0":
        raise UnsupportedError("it is more than a fence")
    full_fence(state, inst)
    if needs_flags(state, inst):
        write_flags(state, cf=0, of=0)


@SEMANTICS.opcode("MEMBARRIER")
def compiler_fence(state: State, inst: Instruction) -> None:
    """It emits nothing, since x86 keeps this much order by itself."""
    state.effect("fence", [], order=Order(("acq_rel",)))


@SEMANTICS.opcode("LFENCE", "SFENCE", "PAUSE")
def other_barrier(state: State, inst: Instruction) -> None:
    state.effect(inst.opcode.lower(), [])
