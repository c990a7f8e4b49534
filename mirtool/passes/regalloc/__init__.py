"""A fast register allocator: one pass over the blocks, with a stack slot behind each value that leaves its block."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mirtool.analysis.allocation import allocation_order
from mirtool.analysis.registers import register_rules
from mirtool.ir import Function, Property, describe
from mirtool.machine import Machine
from mirtool.target import TARGET_NAMES, target_named
from mirtool.transform.base import Log, Pass
from mirtool.transform.leave_ssa import leave_ssa

from .allocator import Allocator
from .footprints import Order
from .homes import Place

__all__ = ["Place", "RegallocFast", "allocate"]


@dataclass(frozen=True)
class RegallocFast(Pass):
    """Give every virtual register a physical one, spilling where there are too few."""

    name = "regalloc-fast"
    targets = ("x86", "aarch64", "riscv")
    needs = (Property.TRACKS_LIVENESS, Property.NO_PHIS, Property.TWO_ADDRESS)
    rules = ("hint", "carry", "rematerialize", "identity-copy")

    def covers(self, machine: Machine) -> bool:
        return register_rules(_borrowed(machine) or machine).can_allocate

    def run(self, function: Function, log: Log) -> None:
        allocate(function, log, self.disabled)


def allocate(function: Function, log: Log, disabled: frozenset[str] = frozenset()) -> dict[str, Place]:
    """Allocate in place, and tell where each virtual register went."""
    own = function.machine
    borrowed = _borrowed(own)
    if borrowed is None:
        return _allocate(function, log, disabled, allocation_order)
    _describe_by(function, borrowed)
    try:
        return _allocate(function, log, disabled, _narrow_order)
    finally:
        _describe_by(function, own)


def _borrowed(machine: Machine) -> Machine | None:
    """The machine that lends its tables to one that has none."""
    lenders = () if machine.has_tables else (target_named(name).registers for name in TARGET_NAMES)
    return next(filter(None, (rules.stand_in(machine) for rules in lenders if rules)), None)


def _narrow_order(function: Function, class_name: str) -> tuple[str, ...]:
    return register_rules(function.machine).narrow_order(function, allocation_order(function, class_name))


def _describe_by(function: Function, machine: Machine) -> None:
    function.machine = machine
    for inst in function.instructions():
        inst.info = describe(machine, inst.opcode, inst.operands)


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
