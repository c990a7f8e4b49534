"""An operation is what is left of an opcode without its encoding: `ADD_F32` of `V_ADD_F32_sdwa`.

Its signature says which sources and results are floats. So the floating-point mode is applied here, around the
operation, and the encodings, the scalar ALU and the generic opcodes can all share one definition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mirtool.ir import Instruction
from mirtool.semantics import floats
from mirtool.semantics.concrete import Concrete, Lanes, shortcut
from mirtool.semantics.generic.float_bits import is_below_normal, is_nan, magnitude
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.float_mode import FIRST_WITHOUT_MODE_BITS, OUTPUT_FACTORS, Mode
from mirtool.targets.amdgpu.semantics.mode_register import ROUNDING, decode, mode_of, starting_bits, writes_mode


class Type(NamedTuple):
    """Spelt as a letter and a width, such as `u32`.

    `u` and `i` are unsigned and signed integers, `f` is a float, and `m` is a lane's bit of a scalar mask. `r` is a
    raw float: it takes the source modifiers, but the denormal mode does not touch it.
    """

    kind: str
    bits: int

    @property
    def is_signed(self) -> bool:
        return self.kind == "i"

    @property
    def is_float(self) -> bool:
        return self.kind in "fr"


MASK = Type("m", 1)


class Setting(NamedTuple):
    """Where an operation runs, and whether its result is clamped."""

    state: State
    inst: Instruction
    clamp: bool


Compute = Callable[..., Value]


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    may_round: bool
    result: Type
    sources: tuple[Type, ...]
    compute: Compute  # of the setting and the sources
    carry: Compute | None = None  # likewise: a second result, of one bit for each lane
    saturates: bool = False  # whether `compute` itself honours the clamp bit


OPERATIONS: dict[str, Operation] = {}


def define_at(
    names: str, signature: str, compute: Compute, carry: Compute | None = None, saturates: bool = False
) -> None:
    """`signature` reads like `u32 u32 -> u64`. Several names, apart by spaces, share the meaning."""
    *sources, result = (Type(word[0], int(word[1:])) for word in signature.split() if word != "->")
    may_round = result != MASK and any(type.kind == "f" for type in (result, *sources))
    operation = Operation(names.split()[0], may_round, result, tuple(sources), compute, carry, saturates)
    OPERATIONS.update(dict.fromkeys(names.split(), operation))


def define(names: str, signature: str, compute: Compute) -> None:
    """For a function of the sources alone."""
    define_at(names, signature, lambda _, *sources: compute(*sources))


def uniform(type: str, count: int) -> str:
    """The signature of `count` sources and a result of one type."""
    return f"{f'{type} ' * count}-> {type}"


# The floating-point mode at an operation, and what it does to sources and results.

_FIXED_MODES: WeakKeyDictionary[State, int | None] = WeakKeyDictionary()
_decode = cache(decode)


def _mode_bits(state: State) -> int:
    if state not in _FIXED_MODES:
        _FIXED_MODES[state] = None if writes_mode(state.function) else starting_bits(state.function)
    bits = _FIXED_MODES[state]
    return _as_number(mode_of(state)) if bits is None else bits


def _as_number(mode: Value) -> int:
    """Every domain calls a function at once on what it knows to be a constant."""
    seen: set[int] = set()

    def note(number: int) -> int:
        seen.add(number)
        return 0

    mode.call(note, 1)
    if len(seen) != 1:
        raise UnsupportedError("the floating-point mode depends on an input")
    return seen.pop()


def current_mode(state: State) -> Mode:
    return _decode(_mode_bits(state), state.machine.generation)


def in_mode(state: State, name: str) -> str:
    """The name of an unknown function, which is another function in another mode."""
    if writes_mode(state.function) and (bits := _mode_bits(state)) != starting_bits(state.function):
        return f"{name} in mode {bits:#x}"
    return name


def require_nearest(state: State) -> None:
    if _mode_bits(state) & ROUNDING:
        raise UnsupportedError("it is modelled only for rounding to nearest")


def evaluate(at: Setting, operation: Operation, values: Sequence[Value]) -> Value:
    """Arithmetic that does not round to nearest is an unknown function."""
    if operation.may_round and _mode_bits(at.state) & ROUNDING:
        return at.state.unknown(in_mode(at.state, f"V_{operation.name}"), operation.result.bits, values)
    return operation.compute(at, *values)


def approximate(at: Setting, name: str, ideal: Value, *sources: Value) -> Value:
    return at.state.approximate(in_mode(at.state, f"V_{name}"), ideal, sources)


def _flush_lanes(bits: int, lanes: Lanes) -> Lanes:
    format = floats.format_of(bits)
    exponent, sign = format.infinity, format.sign_bit
    return [lane if lane & exponent else lane & sign for lane in lanes]


@shortcut(_flush_lanes)
def flush(value: Value) -> Value:
    """A denormal becomes the zero of its sign."""
    return is_below_normal(value).select(value & floats.format_of(value.bits).sign_bit, value)


def float_input(state: State, value: Value) -> Value:
    return flush(value) if value.bits in current_mode(state).flushed_inputs else value


def float_output(state: State, value: Value) -> Value:
    return flush(value) if value.bits in current_mode(state).flushed_outputs else value


def finish_float(at: Setting, value: Value, output_modifier: int = 0) -> Value:
    """A rounded result after the output modifier and then clamping."""
    state, mode, format = at.state, current_mode(at.state), floats.format_of(value.bits)
    if mode.heeds_output_modifier(value.bits):
        value = _scaled(at, value, output_modifier)
    elif output_modifier and state.machine.generation >= FIRST_WITHOUT_MODE_BITS:
        raise UnsupportedError("an output modifier is not modelled while denormals are kept")
    if at.clamp:
        bounded = value.sign().select(0, value.umin(format.one))
        value = is_nan(value).select(0 if mode.dx10_clamp else format.nan, bounded)
    return value


def _scaled(at: Setting, value: Value, output_modifier: int) -> Value:
    """In the one mode in which the hardware heeds output modifiers. They lose the sign of zero, as `nsz` allows."""
    if not output_modifier:
        if "nsz" not in at.inst.flags:
            return value
        return magnitude(value).eq(0).select(value.insert(value.bits - 1, at.state.arbitrary(1)), value)
    if output_modifier not in OUTPUT_FACTORS:
        raise UnsupportedError(f"there is no output modifier {output_modifier}")
    require_nearest(at.state)
    format = floats.format_of(value.bits)
    factor = value.constant(format.encode(OUTPUT_FACTORS[output_modifier]))
    product = flush(multiply(value, factor))
    return magnitude(product).eq(0).select(0, product)


def in_order(first: Value, second: Value) -> tuple[Value, Value]:
    """Sorted, so that commuted forms agree even in a domain to which floating point is an unknown function."""
    is_sorted = first.ult(second)
    return is_sorted.select(first, second), is_sorted.select(second, first)


def commuted(first: Value, second: Value) -> tuple[Value, Value]:
    """The sources of a commutative operation. Plain numbers give the same result in either order."""
    return (first, second) if isinstance(first, Concrete) else in_order(first, second)


def multiply(first: Value, second: Value) -> Value:
    first, second = commuted(first, second)
    return first.call(floats.multiply(floats.format_of(first.bits)), first.bits, second)
