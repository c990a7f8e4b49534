"""What the pass can know about a register."""

from typing import NamedTuple

from mirtool.ir import Instruction, Operand, Reg
from mirtool.machine import RegisterTable

REMEMBERED_CONSTANTS = 8192  # bounds each cache that has a constant in its key


class Constant(NamedTuple):
    """The register holds `value`, an unsigned number, except in the bits of `unknown`."""

    value: int
    bits: int
    unknown: int = 0

    @classmethod
    def of(cls, value: int, bits: int) -> "Constant":
        return cls(value & ((1 << bits) - 1), bits)

    def part(self, offset: int, bits: int) -> "Constant | None":
        """The bits of a sub-register, if all are known."""
        if offset < 0 or offset + bits > self.bits or self.unknown >> offset & ((1 << bits) - 1):
            return None
        return Constant.of(self.value >> offset, bits)

    def read(self, table: RegisterTable, sub: str | None) -> "Constant | None":
        """What a read of the whole register or of a sub-register gives, if all of that is known."""
        if sub is None:
            return None if self.unknown else self
        index = table.sub_index(sub)
        return self.part(index.offset, index.size) if index else None


class Copy:
    """The register holds what `source` held at `inst`."""

    __slots__ = ("inst", "source")

    def __init__(self, source: Reg, inst: Instruction) -> None:
        self.source = source
        self.inst = inst


class Address:
    """The register holds a frame index, or the address of a global or half of it."""

    def __init__(self, operand: Operand) -> None:
        self.operand = operand


class Assembly:
    """The register is a REG_SEQUENCE with no constant among its inputs."""


Value = Constant | Copy | Address | Assembly
