"""Call lowering: entries, returns, calls and variadic lists, by the target's `Convention`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mirtool.ir import Operand
from mirtool.llvm_ir import nodes
from mirtool.llvm_ir.layout import DataLayout

from .emitter import Emitter


class Passed(NamedTuple):
    """An argument or a result. It has one register for each scalar or vector in its type, in order; `void` has none."""

    type: nodes.Type
    registers: Sequence[str]
    attributes: Mapping[str, object] = {}


class CallSite(NamedTuple):
    callee: str | Operand  # a register that holds the address, a global (without target flags), or an `ExternalSymbol`
    arguments: Sequence[Passed]
    result: Passed | None = None  # its registers are new ones, which the call defines
    convention: str = ""
    fixed: int | None = None  # how many arguments are named, if the callee is variadic
    tail: str = ""  # "tail" only if a `ret` of the result (or `ret void`) follows at once; "musttail"


class CallLowering:
    """One for each function. All is emitted at the emitter's builder. What cannot be done raises an unlocated `MirError`."""

    def __init__(self, emitter: Emitter, layout: DataLayout) -> None:
        self._at, self._layout = emitter, layout

    def enter(self, signature: nodes.Signature, parameters: Sequence[Sequence[str]]) -> None:
        """First of all, in the entry block. Defines the registers of each parameter."""
        raise NotImplementedError

    def leave(self, registers: Sequence[str]) -> None:
        """Return the value that has these registers."""
        raise NotImplementedError

    def call(self, site: CallSite) -> bool:
        """True if it became a tail call: that ends the block, defines no result, and the `ret` must be left out."""
        raise NotImplementedError

    def va_start(self, address: str) -> None:
        raise NotImplementedError

    def va_copy(self, destination: str, source: str) -> None:
        raise NotImplementedError

    def va_arg(self, address: str, result: Passed) -> None:
        """Defines the result's registers, with no new block."""
        raise NotImplementedError

    def finish(self) -> None:
        """Last of all: records in the header what frame lowering must know."""
        raise NotImplementedError
