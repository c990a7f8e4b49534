"""32-bit x86 has no tables of its own. It has x86-64's opcodes and classes, without the registers that need REX."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from mirtool.analysis.allocation import allocation_order
from mirtool.ir import Function, describe
from mirtool.machine import Machine, select_machine

_TRIPLE = re.compile(r"i[3-6]86(?=-|$)")
_NEEDS_REX = re.compile(r"\$(r\w+|[sd]il|[bs]pl|[xyz]mm([89]|\d\d)|tmm.*)")
_FRAME_POINTER, _BASE_POINTER = "$ebp", "$esi"


def is_x86_32(machine: Machine) -> bool:
    return _TRIPLE.match(machine.triple) is not None


@contextmanager
def borrowed_tables(function: Function) -> Iterator[None]:
    """Describe the function by x86-64's tables for a while."""
    own = function.machine
    triple, cpu, features = own.arguments
    _describe_by(function, select_machine(_TRIPLE.sub("x86_64", triple, count=1), cpu, features))
    try:
        yield
    finally:
        _describe_by(function, own)


def narrow_order(function: Function, class_name: str) -> tuple[str, ...]:
    """The stack may be aligned to four bytes only, so that any spill slot can call for the frame and base pointers."""
    varies = any(found.kind == "variable-sized" for found in function.frame.objects)
    varies |= str(function.frame.info.get("hasOpaqueSPAdjustment")).lower() == "true"
    withheld = (_FRAME_POINTER, _BASE_POINTER) if varies else (_FRAME_POINTER,)
    overlap = function.machine.registers.overlap
    return tuple(
        register
        for register in allocation_order(function, class_name)
        if not _NEEDS_REX.fullmatch(register) and not any(overlap(register, pointer) for pointer in withheld)
    )


def _describe_by(function: Function, machine: Machine) -> None:
    function.machine = machine
    for inst in function.instructions():
        inst.info = describe(machine, inst.opcode, inst.operands)
