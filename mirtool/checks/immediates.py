"""The numbers that an encoding holds, and the tables in which a target lists them."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from mirtool.machine import Opcode


class Field(NamedTuple):
    values: Container[int]
    description: str  # follows "must be"
    is_tolerated: bool = False  # LLVM's own tests break the rule, so it is only a warning


Fields = Mapping[int, Field]  # by the operand's position


def between(lowest: int, highest: int) -> Field:
    return Field(range(lowest, highest + 1), f"from {lowest} to {highest}")


def unsigned(bits: int) -> Field:
    return between(0, (1 << bits) - 1)


def signed(bits: int) -> Field:
    return between(-(1 << bits - 1), (1 << bits - 1) - 1)


def either_sign(bits: int) -> Field:
    return between(-(1 << bits - 1), (1 << bits) - 1)


def one_of(*values: int) -> Field:
    return Field(values, f"{', '.join(map(str, values[:-1]))} or {values[-1]}")


def look_up(table: Mapping[str, Sequence[Field]], info: Opcode) -> Fields:
    """The first pattern that fits the name gives the fields of the opcode's last operands that are plain numbers."""
    fields = next((fields for pattern, fields in table.items() if re.fullmatch(pattern, info.name)), ())
    specs = enumerate(info.operands)
    positions = [at for at, spec in specs if not spec.register_class and spec.kind not in ("memory", "pcrel")]
    return dict(zip(reversed(positions), reversed(fields), strict=False))
