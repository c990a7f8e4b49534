"""Reads and builds constants as bit patterns, whether they are spelt as integers or as floating-point numbers."""

from __future__ import annotations

from mirtool.ir import Type, TypedFloat, Vector, element_of
from mirtool.semantics import floats
from mirtool.semantics.floats import float_literal
from mirtool.semantics.state import UnsupportedError

from .site import Site

FORMATS = {format.bits: format for format in (floats.HALF, floats.SINGLE, floats.DOUBLE)}


def patterns(at: Site, register: str) -> list[int] | None:
    """The bits of each element of a constant."""
    if (integers := at.constants(register)) is not None:
        return integers
    found = []
    for part in at.match(register, "G_BUILD_VECTOR") or [register]:
        literal = (at.match(part, "G_FCONSTANT") or [None])[0]
        format = FORMATS.get(at.width_of(part))
        if not isinstance(literal, TypedFloat) or format is None or literal.type != format.name:
            return None
        try:
            found.append(float_literal(literal)[0])
        except UnsupportedError:
            return None
    return found


def make_floats(at: Site, elements: list[int], type: Type) -> str | None:
    """None for a NaN, whose bits are the target's choice."""
    element = element_of(type)
    format = FORMATS.get(at.function.bits(element))
    if format is None or any(map(format.is_nan, elements)):
        return None
    made = {bits: at.emit("G_FCONSTANT", _literal(bits, format), type=element) for bits in dict.fromkeys(elements)}
    return _assembled(at, [made[bits] for bits in elements], type)


def make_integers(at: Site, elements: list[int], type: Type) -> str:
    return _assembled(at, [at.make_constant(value, element_of(type)) for value in elements], type)


def _assembled(at: Site, parts: list[str], type: Type) -> str:
    return at.emit("G_BUILD_VECTOR", *parts, type=type) if isinstance(type, Vector) else parts[0]


def _literal(pattern: int, format: floats.Format) -> TypedFloat:
    if format is floats.HALF:
        return TypedFloat(format.name, f"0xH{pattern:04X}")
    value = format.decode(pattern)
    decimal = f"{value:e}"
    is_exact = decimal[-1].isdigit() and float(decimal) == value
    return TypedFloat(format.name, decimal if is_exact else f"0x{floats.DOUBLE.encode(value):016X}")
