"""What the pass can know about a register."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Instruction, Operand, Reg


class Constant(NamedTuple):
    """The register holds `value`, an unsigned number, except in the bits of `unknown`."""

    value: int
    bits: int
    unknown: int = 0

    @classmethod
    def of(cls, value: int, bits: int) -> Constant:
        return cls(value & ((1 << bits) - 1), bits)

    def part(self, offset: int, bits: int) -> Constant | None:
        """The bits of a sub-register, if all are known."""
        if offset < 0 or offset + bits > self.bits or self.unknown >> offset & ((1 << bits) - 1):
            return None
        return Constant.of(self.value >> offset, bits)


class Copy(NamedTuple):
    """The register holds what `source` held at `inst`."""

    source: Reg
    inst: Instruction


class Address(NamedTuple):
    """The register holds a frame index, or the address of a global or half of it."""

    operand: Operand


class Assembly:
    """The register is a REG_SEQUENCE with no constant among its inputs."""


Value = Constant | Copy | Address | Assembly
