"""Branches, jumps and calls, and the instructions that do nothing."""

from __future__ import annotations

from mirtool.ir import Block, BlockRef, Instruction
from mirtool.semantics.common import nothing
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .operands import condition, load, read
from .table import SEMANTICS


def _target(state: State, inst: Instruction) -> Block:
    target = inst.operands[0]
    if not isinstance(target, BlockRef):
        raise UnsupportedError("it branches to something that is no block")
    return state.function.block(target.number)


@SEMANTICS.opcode("JMP_1", "JMP_4")
def branch(state: State, inst: Instruction) -> None:
    state.branch(_target(state, inst))


@SEMANTICS.opcode("JCC_1", "JCC_4")
def branch_if(state: State, inst: Instruction) -> None:
    state.branch(_target(state, inst), condition(state, inst, 1))


def _destination(state: State, inst: Instruction, in_memory: str | None) -> Value:
    return load(state, inst, 0, 64) if in_memory else read(state, inst.operands[0], 64)


@SEMANTICS.family("JMP64(?:r|(m))(?:_NT|_REX)?")
def jump(in_memory: str | None) -> Meaning:
    return lambda state, inst: state.jump(_destination(state, inst, in_memory))


@SEMANTICS.family("(?:CALL64|TAILJMP|TCRETURN)(?:pcrel32|r|r64|d64|[dr]i64|(m|mi?64))(?:_NT|_REX)?")
def call(in_memory: str | None) -> Meaning:
    return lambda state, inst: state.call(_destination(state, inst, in_memory))


@SEMANTICS.opcode("TAILJMPd64_CC", "TCRETURNdi64cc")
def tail_call_if(state: State, inst: Instruction) -> None:
    """A state cannot make a call conditional, so the condition must be a plain number."""
    holds = condition(state, inst, len(inst.info.operands) - 1)
    if not isinstance(holds, Concrete) or holds.poison or holds.marks:
        raise UnsupportedError("it is not known whether it calls")
    if holds.lane(0):
        state.call(read(state, inst.operands[0], 64))


@SEMANTICS.opcode("TRAP")
def trap(state: State, inst: Instruction) -> None:
    state.effect("G_TRAP", [])
    state.stop()


@SEMANTICS.opcode("INT3")
def debug_trap(state: State, inst: Instruction) -> None:
    state.effect("G_DEBUGTRAP", [])


SEMANTICS.opcode("NOOP", "ENDBR64", *(f"PREFETCH{hint}" for hint in ("NTA", "T0", "T1", "T2", "W")))(nothing)
