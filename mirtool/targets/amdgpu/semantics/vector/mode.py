"""The floating-point mode at an operation, and what it does to sources and results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from weakref import WeakKeyDictionary

from mirtool.semantics import floats
from mirtool.semantics.generic.float_bits import is_nan, magnitude
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.float_mode import FIRST_WITHOUT_MODE_BITS, OUTPUT_FACTORS, Mode
from mirtool.targets.amdgpu.semantics.mode_register import ROUNDING, decode, mode_of, starting_bits, writes_mode

from .operation import Operation, Site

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


def evaluate(site: Site, operation: Operation, values: Sequence[Value]) -> Value:
    """Arithmetic that does not round to nearest is an unknown function."""
    if operation.may_round and _mode_bits(site.state) & ROUNDING:
        return site.state.unknown(in_mode(site.state, f"V_{operation.name}"), operation.result.bits, values)
    return operation.compute(site, *values)


def sign_bit(value: Value) -> int:
    return 1 << (value.bits - 1)


def flush(value: Value) -> Value:
    """A denormal becomes the zero of its sign."""
    return (value & floats.format_of(value.bits).infinity).eq(0).select(value & sign_bit(value), value)


def float_input(state: State, value: Value) -> Value:
    return flush(value) if value.bits in current_mode(state).flushed_inputs else value


def float_output(state: State, value: Value) -> Value:
    return flush(value) if value.bits in current_mode(state).flushed_outputs else value


def finish_float(site: Site, value: Value, output_modifier: int = 0) -> Value:
    """A rounded result after the output modifier and then clamping."""
    state, mode, format = site.state, current_mode(site.state), floats.format_of(value.bits)
    if mode.heeds_output_modifier(value.bits):
        value = _scaled(site, value, output_modifier)
    elif output_modifier and state.machine.generation >= FIRST_WITHOUT_MODE_BITS:
        raise UnsupportedError("an output modifier is not modelled while denormals are kept")
    if site.clamp:
        bounded = value.sign().select(0, value.umin(format.one))
        value = is_nan(value).select(0 if mode.dx10_clamp else format.nan, bounded)
    return value


def _scaled(site: Site, value: Value, output_modifier: int) -> Value:
    """In the one mode in which the hardware heeds output modifiers. They lose the sign of zero, as `nsz` allows."""
    if not output_modifier:
        if "nsz" not in site.inst.flags:
            return value
        return magnitude(value).eq(0).select(value.insert(value.bits - 1, site.state.arbitrary(1)), value)
    if output_modifier not in OUTPUT_FACTORS:
        raise UnsupportedError(f"there is no output modifier {output_modifier}")
    require_nearest(site.state)
    format = floats.format_of(value.bits)
    factor = value.constant(format.encode(OUTPUT_FACTORS[output_modifier]))
    product = flush(multiply(value, factor))
    return magnitude(product).eq(0).select(0, product)


def in_order(first: Value, second: Value) -> tuple[Value, Value]:
    """Sorted, so that commuted forms agree even in a domain to which floating point is an unknown function."""
    is_sorted = first.ult(second)
    return is_sorted.select(first, second), is_sorted.select(second, first)


def multiply(first: Value, second: Value) -> Value:
    first, second = in_order(first, second)
    return first.call(floats.multiply(floats.format_of(first.bits)), first.bits, second)
