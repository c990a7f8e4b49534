"""The order of a value's bytes in memory, which is also that of a vector's elements in a scalar."""

from __future__ import annotations

from .function import Function


def is_big_endian(function: Function) -> bool:
    """llc lets the triple overrule the module's data layout, so code is little-endian only if neither objects."""
    return function.machine.is_big_endian or "E" in function.ir.data_layout.split("-")
