"""Atomic updates and fences. Each is an effect; the lanes of a wave take their turns from the lowest up."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.ordering import Order
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value, join

from . import floating
from .elementwise import context_of
from .memory import access_of, announce, for_register, place
from .operands import read, require, shape, write
from .table import SEMANTICS

_PREFIX = "G_ATOMICRMW_"

_UPDATES: dict[str, Callable[[Value, Value], Value]] = {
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
_FLOAT_STEPS = {"FMAX": "FMAXNUM", "FMIN": "FMINNUM"}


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


@SEMANTICS.finder
def read_modify_write(info: Opcode) -> Meaning | None:
    if not info.name.startswith(_PREFIX):
        return None
    name = info.name.removeprefix(_PREFIX)
    if name in _UPDATES:
        return partial(_integer_update, _UPDATES[name])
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
