"""A constant that takes many instructions to build is loaded from the constant pool.

This comes last, so that every expansion still sees the constant.
"""

from __future__ import annotations

from mirtool.ir import Builder, ConstantRef, Function, MemoryOperand, PseudoSource, TypedInt
from mirtool.semantics.value import ones, signed
from mirtool.transform.emitter import Emitter
from mirtool.transform.policy import S64
from mirtool.transform.powers_of_two import trailing_zeros

from .clauses import P0

_LONGEST_INLINE = 4


def _steps(value: int) -> int:
    """With `lui`, `addi` and `slli`."""
    low = signed(value & ones(12), 12)
    if -(1 << 31) <= value < 1 << 31:
        return 1 + (low not in (0, value))
    high = signed((value - low) & ones(64), 64)
    shift = trailing_zeros(high)
    by_lui = -(1 << 19) <= high >> shift < 1 << 19
    return (1 if by_lui else _steps(high >> shift)) + 1 + (low != 0)


def build_cost(value: int) -> int:
    """How many instructions the selector needs, at most. It may also build it at the top and shift it down."""
    spare = 64 - value.bit_length() if value > 0 else 0
    raised = [signed(value << spare | fill, 64) for fill in (0, ones(spare))] if spare else []
    return min([_steps(value), *(_steps(each) + 1 for each in raised)])


def pool_long_constants(function: Function) -> None:
    long = [
        (inst, literal)
        for inst in function.instructions()
        if inst.opcode == "G_CONSTANT"
        and isinstance(literal := inst.operands[1], TypedInt)
        and function.registers.types.get(inst.reg(0).name) == S64
        and build_cost(signed(literal.value & ones(64), 64)) > _LONGEST_INLINE
    ]
    if not long:
        return
    taken = [str(entry.get("id")) for entry in function.header.entries("constants")]
    first = max((int(number) for number in taken if number.isdecimal()), default=-1) + 1
    numbers: dict[TypedInt, int] = {}
    emitter = Emitter(function)
    access = MemoryOperand(True, False, S64, PseudoSource("constant-pool"), flags=("dereferenceable", "invariant"))
    for inst, literal in long:
        emitter.start(Builder.before(inst))
        entry = ConstantRef(numbers.setdefault(literal, first + len(numbers)))
        address = emitter.emit("G_CONSTANT_POOL", entry, type=P0)
        emitter.replace(inst, [emitter.emit("G_LOAD", address, type=S64, memory=[access])])
    entries = [f"{{ id: {number}, value: '{literal}', alignment: 8 }}" for literal, number in numbers.items()]
    function.header.append_entries("constants", entries)
