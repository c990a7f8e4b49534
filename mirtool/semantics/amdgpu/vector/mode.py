"""The floating-point mode of a function, and what it does to sources and results."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from mirtool.semantics import floats
from mirtool.semantics.generic.float_bits import is_nan, magnitude
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value
from mirtool.targets.amdgpu.float_mode import FIRST_WITHOUT_MODE_BITS, OUTPUT_FACTORS, Mode, declared_mode

from .operation import Site

_MODES: WeakKeyDictionary[State, Mode] = WeakKeyDictionary()


def mode_of(state: State) -> Mode:
    if state not in _MODES:
        mode = declared_mode(state.function)
        if mode is None:
            raise UnsupportedError("the function's floating-point mode is not a mapping")
        _MODES[state] = mode
    return _MODES[state]


def sign_bit(value: Value) -> int:
    return 1 << (value.bits - 1)


def flush(value: Value) -> Value:
    """A denormal becomes the zero of its sign."""
    return (value & floats.format_of(value.bits).infinity).eq(0).select(value & sign_bit(value), value)


def float_input(state: State, value: Value) -> Value:
    return flush(value) if value.bits in mode_of(state).flushed_inputs else value


def float_output(state: State, value: Value) -> Value:
    return flush(value) if value.bits in mode_of(state).flushed_outputs else value


def finish_float(site: Site, value: Value, output_modifier: int = 0) -> Value:
    """A rounded result after the output modifier and then clamping."""
    state, mode, format = site.state, mode_of(site.state), floats.format_of(value.bits)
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
