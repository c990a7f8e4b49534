"""Branches, jumps, calls, and the selects that become branches."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Instruction, without_target_flags
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value

from .operands import SEMANTICS, XLEN, get, number, offset, put

# In the order of LLVM's condition codes
_CONDITIONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": lambda a, b: a.eq(b),
    "NE": lambda a, b: a.ne(b),
    "LT": lambda a, b: a.slt(b),
    "GE": lambda a, b: a.sge(b),
    "LTU": lambda a, b: a.ult(b),
    "GEU": lambda a, b: a.uge(b),
}
_BY_CODE = tuple(_CONDITIONS.values())


@SEMANTICS.family(rf"B({'|'.join(_CONDITIONS)})")
def branch(name: str) -> Meaning:
    holds = _CONDITIONS[name]

    def meaning(state: State, inst: Instruction) -> None:
        operands = inst.operands
        state.branch(inst.targets[0], holds(get(state, operands[0]), get(state, operands[1])))

    return meaning


@SEMANTICS.opcode("PseudoBR")
def jump(state: State, inst: Instruction) -> None:
    state.branch(inst.targets[0])


@SEMANTICS.opcode("PseudoJump")
def far_jump(state: State, inst: Instruction) -> None:
    put(state, inst.operands[0], state.arbitrary(XLEN))
    state.branch(inst.targets[0])


@SEMANTICS.opcode("PseudoBRIND", "PseudoBRINDNonX7", "PseudoBRINDX7")
def indirect_jump(state: State, inst: Instruction) -> None:
    state.jump(get(state, inst.operands[0]) + offset(state, inst.operands[1]))


@SEMANTICS.opcode("UNIMP")
def trap(state: State, inst: Instruction) -> None:
    state.effect("G_TRAP", [])
    state.stop()


@SEMANTICS.opcode("EBREAK")
def debug_trap(state: State, inst: Instruction) -> None:
    state.effect("G_DEBUGTRAP", [])


@SEMANTICS.opcode("PseudoTAIL")
def tail_call(state: State, inst: Instruction) -> None:
    state.call(state.address_of(without_target_flags(inst.operands[0]), XLEN))


@SEMANTICS.family(r"Pseudo(?:CALL|TAIL)Indirect(?:NonX7|X7)?")
def indirect_call() -> Meaning:
    return lambda state, inst: state.call(get(state, inst.operands[0]))


@SEMANTICS.opcode(*(f"Select_{kind}_Using_CC_GPR" for kind in ("GPR", "FPR32", "FPR64")))
def select(state: State, inst: Instruction) -> None:
    target, left, right, code, *arms = inst.operands[:6]
    holds = _BY_CODE[number(code, range(len(_BY_CODE)))](get(state, left), get(state, right))
    state.write(target, holds.select(*(state.read(arm, state.width(inst.reg(0))) for arm in arms)))
