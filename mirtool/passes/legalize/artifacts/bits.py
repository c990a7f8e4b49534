"""Follows a range of bits back through the instructions that only move bits around."""

from __future__ import annotations

from collections.abc import Iterator

from mirtool.ir import Imm, Instruction, Scalar, TypedInt, Vector
from mirtool.semantics.value import ones, signed
from mirtool.transform.opcodes import EXTENSIONS, JOINS
from mirtool.transform.values import Values, results, sources

CASTS = ("G_TRUNC", *EXTENSIONS)
_MAX_STEPS = 32
_MAX_CONSTANT_DEPTH = 4


def size(values: Values, register: str) -> int:
    return values.function.bits(values.type_of(register))


def is_scalable(values: Values, register: str) -> bool:
    type = values.type_of(register)
    return isinstance(type, Vector) and type.scalable


def holders(values: Values, register: str, start: int, count: int) -> Iterator[tuple[str, int]]:
    """Ever earlier registers that hold all `count` bits from `start`, each with their place. Little-endian only."""
    for _ in range(_MAX_STEPS):
        register = values.origin(register)
        yield register, start
        inst = values.definition(register)
        found = inst and _step_back(values, inst, register, start, count)
        if not found or is_scalable(values, register) or is_scalable(values, found[0]):
            return
        register, start = found
        if start < 0 or start + count > size(values, register):
            return


def _step_back(values: Values, inst: Instruction, register: str, start: int, count: int) -> tuple[str, int] | None:
    if inst.opcode in JOINS:
        index, place = divmod(start, size(values, inst.reg(1).name))
        return inst.reg(1 + index).name, place
    if inst.opcode == "G_BITCAST" or (inst.opcode in CASTS and isinstance(values.type_of(register), Scalar)):
        return inst.reg(1).name, start
    if inst.opcode == "G_UNMERGE_VALUES":
        return inst.reg(-1).name, start + results(inst).index(register) * size(values, register)
    if inst.opcode in ("G_EXTRACT", "G_INSERT") and isinstance(offset := inst.operands[-1], Imm):
        whole, part = inst.reg(1).name, inst.reg(-2).name
        if inst.opcode == "G_EXTRACT":
            return whole, start + offset.value
        if start + count <= offset.value or start >= offset.value + size(values, part):
            return whole, start
        return part, start - offset.value
    return None


def scalar_value(values: Values, register: str, depth: int = _MAX_CONSTANT_DEPTH) -> int | None:
    """The value of a constant that may have been cast, cut up or joined. Arbitrary bits are no constant."""
    if isinstance(values.type_of(register), Vector):
        return None
    count = size(values, register)
    *_, (holder, start) = holders(values, register, 0, count)
    inst = values.definition(holder, "G_CONSTANT", "G_ZEXT", "G_SEXT", "G_MERGE_VALUES")
    if inst is None or not depth:
        return None
    whole = 0
    for part in reversed(sources(inst)):
        if isinstance(part, TypedInt):
            whole = part.value
        elif isinstance(part, str) and (value := scalar_value(values, part, depth - 1)) is not None:
            width = size(values, part)
            whole = signed(value, width) if inst.opcode == "G_SEXT" else whole << width | value
        else:
            return None
    return whole >> start & ones(count)
