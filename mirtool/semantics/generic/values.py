"""Constants and addresses, and the opcodes that take values apart, put them together or compute on integers."""

from __future__ import annotations

from mirtool import ir
from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.floats import float_literal
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate

from . import elementwise, integers
from .operands import read, require, require_little_endian, shape, width, write, write_elements
from .table import SEMANTICS


@SEMANTICS.finder
def integer_operation(info: Opcode) -> Meaning | None:
    return elementwise.meaning(integers.OPERATIONS[info.name]) if info.name in integers.OPERATIONS else None


@SEMANTICS.opcode("G_CONSTANT")
def constant(state: State, inst: Instruction) -> None:
    count, bits = shape(state, inst.reg(0))
    require(count == 1)
    state.write(inst.reg(0), state.constant(immediate(inst, 1), bits))


@SEMANTICS.opcode("G_FCONSTANT")
def float_constant(state: State, inst: Instruction) -> None:
    literal = inst.operands[1]
    if not isinstance(literal, ir.TypedFloat):
        raise UnsupportedError(f"{literal} is no floating-point number")
    write(state, inst.reg(0), state.constant(*float_literal(literal)))


@SEMANTICS.opcode("G_IMPLICIT_DEF")
def implicit_def(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.arbitrary(width(state, inst.reg(0))))


@SEMANTICS.opcode("G_FRAME_INDEX", "G_GLOBAL_VALUE", "G_CONSTANT_POOL", "G_JUMP_TABLE", "G_BLOCK_ADDR")
def address(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.address_of(inst.operands[1], width(state, inst.reg(0))))


@SEMANTICS.opcode("G_BITCAST")
def bitcast(state: State, inst: Instruction) -> None:
    if shape(state, inst.reg(0)) != shape(state, inst.operands[1]):
        require_little_endian(state)
    write(state, inst.reg(0), read(state, inst.operands[1]))


@SEMANTICS.opcode("G_MERGE_VALUES", "G_BUILD_VECTOR", "G_CONCAT_VECTORS")
def merge(state: State, inst: Instruction) -> None:
    write_elements(state, inst.reg(0), [read(state, part) for part in inst.explicit_operands[1:]])


@SEMANTICS.opcode("G_UNMERGE_VALUES")
def unmerge(state: State, inst: Instruction) -> None:
    *targets, source = inst.explicit_operands
    whole, bits = read(state, source), width(state, inst.reg(0))
    require(whole.bits == bits * len(targets) and all(width(state, target) == bits for target in targets))
    for target, part in zip(targets, whole.split(bits), strict=True):
        state.write(target, part)


@SEMANTICS.opcode("G_EXTRACT", "G_EXTRACT_SUBVECTOR")
def extract(state: State, inst: Instruction) -> None:
    whole, bits, low = read(state, inst.operands[1]), width(state, inst.reg(0)), _bit_offset(state, inst, 2)
    require(0 <= low <= whole.bits - bits)
    state.write(inst.reg(0), whole.extract(low, bits))


@SEMANTICS.opcode("G_INSERT", "G_INSERT_SUBVECTOR")
def insert(state: State, inst: Instruction) -> None:
    whole, part, low = read(state, inst.operands[1]), read(state, inst.operands[2]), _bit_offset(state, inst, 3)
    require(0 <= low <= whole.bits - part.bits)
    write(state, inst.reg(0), whole.insert(low, part))


def _bit_offset(state: State, inst: Instruction, position: int) -> int:
    unit = shape(state, inst.reg(0))[1] if inst.opcode.endswith("SUBVECTOR") else 1
    return immediate(inst, position) * unit
