"""What every rewrite of one generic instruction sees."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from mirtool.ir import Builder, Function, Instruction, Type

from .emitter import Emitter
from .values import results

if TYPE_CHECKING:
    from mirtool.analysis.bits import BitQueries, Known


class InstructionSite(Emitter):
    """New instructions go before `inst` and have no flags unless the rewrite gives them."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.machine = function.machine

    def _start_before(self, inst: Instruction) -> None:
        self.inst = inst
        self.opcode = inst.opcode
        self.flags = inst.flags
        self.results = results(inst)
        self.start(Builder.before(inst))

    @property
    def type(self) -> Type:
        """Of the first result."""
        return self.type_of(self.results[0])

    @property
    def width(self) -> int:
        """Of the first result, or of its elements."""
        return self.width_of(self.results[0])

    @cached_property
    def _queries(self) -> BitQueries:
        from mirtool.analysis.bits import BitQueries

        return BitQueries(self.function)

    def bits(self, register: str) -> Known:
        """The bits that are known in every element, unless it is poison."""
        return self._queries.known(register)

    def sign_bits(self, register: str) -> int:
        """How many of each element's top bits are known to be equal; at least one."""
        return self._queries.sign_bits(register)
