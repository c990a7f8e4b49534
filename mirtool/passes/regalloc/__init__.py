"""A fast register allocator: one pass over the blocks, with a stack slot behind each value that leaves its block."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mirtool.analysis.allocation import allocation_order
from mirtool.ir import Function, Property
from mirtool.machine import Machine
from mirtool.passes.leave_ssa import leave_ssa
from mirtool.transform.base import Log, Pass

from .allocator import Allocator
from .footprints import Order
from .homes import Place
from .x86_32 import borrowed_tables, is_x86_32, narrow_order

__all__ = ["Place", "RegallocFast", "allocate"]


@dataclass(frozen=True)
class RegallocFast(Pass):
    """Give every virtual register a physical one, spilling where there are too few."""

    name = "regalloc-fast"
    targets = ("x86", "aarch64", "riscv")
    needs = (Property.TRACKS_LIVENESS, Property.NO_PHIS, Property.TWO_ADDRESS)
    rules = ("hint", "carry", "rematerialize", "identity-copy")

    def covers(self, machine: Machine) -> bool:
        return super().covers(machine) or is_x86_32(machine)

    def run(self, function: Function, log: Log) -> None:
        allocate(function, log, self.disabled)


def allocate(function: Function, log: Log, disabled: frozenset[str] = frozenset()) -> dict[str, Place]:
    """Allocate in place, and tell where each virtual register went."""
    if is_x86_32(function.machine):
        with borrowed_tables(function):
            return _allocate(function, log, disabled, narrow_order)
    return _allocate(function, log, disabled, allocation_order)


def _allocate(function: Function, log: Log, disabled: frozenset[str], order: Order) -> dict[str, Place]:
    places = Allocator(function, log, disabled, order).run() if function.registers.names() else {}
    leave_ssa(function)
    function.set(Property.NO_VIRTUAL_REGISTERS, True)
    _forget_virtual_registers(function)
    return places


def _forget_virtual_registers(function: Function) -> None:
    header = function.header
    if (declared := header.raw("registers")) is not None and function.registers.declarations.classes:
        comments = "".join(f"\n{header.indent}{text}{header.line_end}" for text in re.findall(r"#[^\r\n]*", declared))
        gap = " " if declared[0] in "\r\n" else ""
        header.set_raw("registers", f"{gap}[]{header.line_end}{comments}")
    if (liveins := header.raw("liveins")) is not None:
        header.set_raw("liveins", re.sub(r"""(virtual-reg:\s*)(['"]?)%[\w.$-]+\2""", r"\1''", liveins))
