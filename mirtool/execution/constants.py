"""The bytes of the constants whose addresses a run has taken: constant globals and the constant pool."""

from __future__ import annotations

from contextlib import suppress

from mirtool import ir
from mirtool.ir import Function, Operand
from mirtool.llvm_ir import unquoted
from mirtool.semantics import data, layout
from mirtool.semantics.state import UnsupportedError

_PAGE = 1 << 12


class Constants:
    """They are the same in every run of a function, so there is one for each function."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        self._function = function
        self._seen: set[ir.Global | ir.ConstantRef] = set()
        self._pages: dict[int, bytes] = {}

    def byte(self, address: int) -> int | None:
        page = self._pages.get(address // _PAGE, b"")
        return page[address % _PAGE] if address % _PAGE < len(page) else None

    def add(self, symbol: Operand) -> None:
        pending: list[ir.Global | ir.ConstantRef] = []
        if isinstance(symbol, ir.Global):
            pending.append(ir.Global(symbol.name))
        elif isinstance(symbol, ir.ConstantRef):
            pending.append(ir.ConstantRef(symbol.index))

        def address_of(name: str) -> int:
            pending.append(ir.Global(name))
            return layout.address_of(self._function, pending[-1])

        while pending:
            if (each := pending.pop()) not in self._seen:
                self._seen.add(each)
                with suppress(UnsupportedError):
                    content, start = self._content(each, address_of), layout.address_of(self._function, each)
                    self._pages.update(
                        {(start + at) // _PAGE: content[at : at + _PAGE] for at in range(0, len(content), _PAGE)}
                    )

    def _content(self, symbol: ir.Global | ir.ConstantRef, address_of: data.AddressOf) -> bytes:
        if isinstance(symbol, ir.ConstantRef):
            return data.pool_image(self._function, symbol.index, address_of).content
        found = data.global_variable(self._function, unquoted(symbol.name))
        is_known = found is not None and found.is_constant and found.is_final
        return data.global_image(self._function, unquoted(symbol.name), address_of).content if is_known else b""
