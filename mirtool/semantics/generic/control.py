"""Branches and traps."""

from __future__ import annotations

from mirtool import ir
from mirtool.ir import Block, Instruction
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .elementwise import context_of
from .operands import read, require, undefined_if
from .table import SEMANTICS


def _target(inst: Instruction) -> Block:
    require(len(inst.targets) == 1)
    return inst.targets[0]


def _uniform(state: State, value: Value) -> Value:
    """A wave branches as a whole. Where lanes may part, the target's control-flow intrinsics take over."""
    if not state.wave_size:
        return value
    shared = state.first_active(value)
    undefined_if(state, value.ne(shared), "the lanes of a wave disagree about a branch")
    return shared


@SEMANTICS.opcode("G_BR")
def branch(state: State, inst: Instruction) -> None:
    state.branch(_target(inst))


@SEMANTICS.opcode("G_BRCOND")
def branch_if(state: State, inst: Instruction) -> None:
    condition = context_of(state, inst, [1]).condition(read(state, inst.operands[0]))
    state.branch(_target(inst), _uniform(state, condition))


@SEMANTICS.opcode("G_BRJT")
def branch_by_table(state: State, inst: Instruction) -> None:
    function, table = state.function, inst.operands[1]
    numbers = function.jump_tables().get(table.index) if isinstance(table, ir.JumpTableRef) else None
    if not numbers or not all(map(function.has_block, numbers)):
        raise UnsupportedError(f"the header does not describe {table}")
    index = _uniform(state, read(state, inst.operands[2]))
    index = index.zext(max(index.bits, len(numbers).bit_length()))
    undefined_if(state, index.uge(len(numbers)), "an index lies outside its jump table")
    for position, number in enumerate(numbers[:-1]):
        state.branch(function.block(number), index.eq(position))
    state.branch(function.block(numbers[-1]))


@SEMANTICS.opcode("G_TRAP", "G_UBSANTRAP", "G_DEBUGTRAP")
def trap(state: State, inst: Instruction) -> None:
    state.effect(" ".join([inst.opcode, *map(str, inst.explicit_operands)]), [])
    if inst.opcode != "G_DEBUGTRAP":
        state.stop()


@SEMANTICS.opcode("G_INVOKE_REGION_START")
def marker(state: State, inst: Instruction) -> None:
    """It only keeps code from moving into the region."""
