"""Atomic updates of integers and floats, in any memory. The lanes take their turns, lowest first.

Hardware promises no order, so a sum of floats may differ from ours by its rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mirtool.ir import Instruction, MemoryOperand
from mirtool.semantics import floats
from mirtool.semantics.generic import memory as generic
from mirtool.semantics.generic.float_bits import is_nan, rank
from mirtool.semantics.generic.memory import UPDATES
from mirtool.semantics.generic.operands import read_elements, require, write
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .memory import FORM, VARIANT, Location, accesses_of, field, load_from, locate, sources, store_to
from .table import SEMANTICS
from .vector.operation import float_input, float_output, flush

Step = Callable[..., Value]  # the new value, from the old one and the data

_GENERIC_NAMES = {
    "SWAP": "XCHG",
    "WRXCHG": "XCHG",
    "SMIN": "MIN",
    "SMAX": "MAX",
    "INC": "UINC_WRAP",
    "DEC": "UDEC_WRAP",
    "COND_SUB": "USUB_COND",
    "CSUB": "USUB_SAT",
    "SUB_CLAMP": "USUB_SAT",
}

_UPDATES: dict[str, Step] = {
    **{name: UPDATES[name] for name in ("ADD", "SUB", "AND", "OR", "XOR", "UMIN", "UMAX")},
    **{name: UPDATES[generic_name] for name, generic_name in _GENERIC_NAMES.items()},
    "RSUB": lambda old, data: data - old,
    "MSKOR": lambda old, cleared, added: old & ~cleared | added,
    "CMPSWAP": lambda old, new, expected: old.eq(expected).select(new, old),
    "CMPSTORE": lambda old, new, expected: old.eq(expected).select(new, old),
    "CMPST": lambda old, expected, new: old.eq(expected).select(new, old),
}

_FORMATS = {"F16": floats.HALF, "BF16": floats.BFLOAT, "F32": floats.SINGLE, "F64": floats.DOUBLE}
_IN_MEMORY = r"(?:FLAT|GLOBAL|BUFFER)_ATOMIC"
_ENDING = rf"{FORM}(?:_RTN)?{VARIANT}"


def _announce_atomic(state: State, inst: Instruction, name: str, place: Location, data: list[Value]) -> None:
    """It is atomic whatever its memory operand says. llc takes one that has none to be sequentially consistent."""
    if name.startswith("CMP"):
        action, data = "atomic_cmpxchg", data if name == "CMPST" else data[::-1]
    else:
        action = f"atomicrmw_{_GENERIC_NAMES.get(name, name).lower()}"
    ordering = "monotonic" if inst.memory else "seq_cst"
    accesses = [access for access in accesses_of(inst) if access.is_ordered]
    for access in accesses or [MemoryOperand(True, True, None, orderings=(ordering,), address_space=place.space)]:
        generic.announce(state, action, access, [place.address, *data])


def atomic(name: str, bits: int, state: State, inst: Instruction, step: Step | None = None) -> None:
    place = locate(state, inst)
    data = sources(state, inst, 2 * bits)[0].split(bits) if name == "CMPSWAP" else sources(state, inst, bits)
    result = _update(state, inst, name, place, data, step or _UPDATES[name])
    if inst.info.def_count:
        state.write(inst.operands[0], result)


@SEMANTICS.opcode("G_AMDGPU_ATOMIC_CMPXCHG")
def compare_and_swap(state: State, inst: Instruction) -> None:
    """The legalizer has packed the new value and the expected one, as the hardware wants them."""
    address, space = generic.place(state, inst.operands[1])
    data = read_elements(state, inst.operands[2])
    require(len(data) == 2)
    old = _update(state, inst, "CMPSWAP", Location(space, address, state.active()), data, _UPDATES["CMPSWAP"])
    write(state, inst.reg(0), generic.for_register(state, inst.reg(0), old))


def _update(state: State, inst: Instruction, name: str, place: Location, data: list[Value], step: Step) -> Value:
    """Gives the old value. The lanes take their turns, lowest first."""
    _announce_atomic(state, inst, name, place, data)
    bits = data[0].bits
    result = state.constant(0, bits)
    for lane in range(state.wave_size):
        its_turn = state.lane_id().eq(lane)
        own = place.only(its_turn)
        old = load_from(state, own, bits // 8)
        store_to(state, own, step(old, *data))
        result = its_turn.select(old, result)
    return result


@SEMANTICS.family(rf"{_IN_MEMORY}_([A-Z]+|COND_SUB)(?:_U32)?(_X2)?{_ENDING}")
def atomics(name: str, wide: str | None) -> Meaning | None:
    return partial(atomic, name, 64 if wide else 32) if name in _UPDATES else None


@SEMANTICS.family(rf"DS_([A-Z]+|COND_SUB|SUB_CLAMP)(?:_RTN)?_([BUI])(32|64){VARIANT}")
def local_atomics(name: str, sign: str, bits: str) -> Meaning | None:
    if name in ("MIN", "MAX"):
        name = ("S" if sign == "I" else "U") + name
    return partial(atomic, name, int(bits)) if name in _UPDATES else None


@SEMANTICS.family(rf"DS_WRXCHG2(ST64)?_RTN_B(32|64){VARIANT}")
def exchange_pair(spread: str | None, bits: str) -> Meaning:
    stride = int(bits) // 8 * (64 if spread else 1)

    def meaning(state: State, inst: Instruction) -> None:
        places = [locate(state, inst).plus(field(inst, name) * stride) for name in ("offset0", "offset1")]
        pairs = zip(places, sources(state, inst, int(bits)), strict=True)
        old = [_update(state, inst, "WRXCHG", place, [data], _UPDATES["WRXCHG"]) for place, data in pairs]
        state.write(inst.operands[0], join(old))

    return meaning


# Floats


def _sum(state: State, inst: Instruction, format: floats.Format, old: Value, data: Value) -> Value:
    """LDS adds single floats in the function's mode. Memory ignores the mode, and older memory flushes them."""
    add = floats.add(format)
    if format is floats.SINGLE and inst.opcode.startswith("DS_"):
        return float_output(state, float_input(state, old).call(add, format.bits, float_input(state, data)))
    if format is floats.SINGLE and not state.machine.has("memory-atomic-fadd-f32-denormal-support"):
        return flush(flush(old).call(add, format.bits, flush(data)))
    pairs = zip(old.split(format.bits), data.split(format.bits), strict=True)
    return join([left.call(add, format.bits, right) for left, right in pairs])


def _extreme(name: str, old: Value, data: Value) -> Value:
    """A number wins over a NaN, and -0 is below +0."""
    below = rank(data).slt(rank(old)) | rank(data).eq(rank(old)) & data.sign()
    return (~is_nan(data) & (is_nan(old) | (below if name == "MIN" else ~below))).select(data, old)


def _float_atomic(name: str, format: floats.Format, state: State, inst: Instruction) -> None:
    step: Step = partial(_sum, state, inst, format) if name == "ADD" else partial(_extreme, name)
    atomic(f"F{name}", max(32, format.bits), state, inst, step)


@SEMANTICS.family(rf"(?:{_IN_MEMORY}|DS)_(?:PK_)?(ADD|MIN|MAX)(?:_RTN)?_(B?F16|F32|F64){_ENDING}")
def float_atomics(name: str, type: str) -> Meaning:
    return partial(_float_atomic, name, _FORMATS[type])


@SEMANTICS.family(rf"{_IN_MEMORY}_F(MIN|MAX){_ENDING}")
def single_extremes(name: str) -> Meaning:
    return partial(_float_atomic, name, floats.SINGLE)
