"""Jumps, hardware loops, frames and returns."""

from __future__ import annotations

from mirtool.ir import Block, Instruction
from mirtool.semantics import common
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .jump_tables import block_address, jump_through_table
from .operands import BYTE, PAIR, WORD, first_source, guard, read, write
from .predicates import RELATIONS
from .table import SEMANTICS

_STACK_POINTER, _FRAME_POINTER, _LINK, _FRAME_KEY = "$r29", "$r30", "$r31", "$framekey"
_FRAME_RECORD_BYTES = PAIR // BYTE

# The stack for outgoing arguments is part of the frame, so the marks around a call move nothing.
SEMANTICS.opcode("BUNDLE", "A2_nop", "ADJCALLSTACKDOWN", "ADJCALLSTACKUP")(common.nothing)


def _target(inst: Instruction) -> Block:
    targets = inst.targets
    if not targets:
        raise UnsupportedError("it jumps out of the function")
    return targets[0]


@SEMANTICS.family(r"J2_jump(?:([tf])(?:new)?(?:pt)?)?")
def jump(sense: str | None) -> Meaning:
    return lambda state, inst: state.branch(_target(inst), guard(state, inst, sense))


@SEMANTICS.family(r"J4_(?:cmp(eq|gtu?|ltu?)(?:i|n1)?|tstbit0)_([tf])_jumpnv_n?t")
def compare_and_jump(relation: str | None, sense: str) -> Meaning:
    """The "lt" forms also test "greater than": they only take the new value as their second operand."""

    def run(state: State, inst: Instruction) -> None:
        left = read(state, inst, 0)
        holds = RELATIONS[relation.replace("lt", "gt")](left, read(state, inst, 1)) if relation else left.bit(0)
        state.branch(_target(inst), holds if sense == "t" else ~holds)

    return run


@SEMANTICS.opcode("J2_jumpr")
def indirect_jump(state: State, inst: Instruction) -> None:
    jump_through_table(state, inst, read(state, inst, 0))


@SEMANTICS.family(r"J2_loop([01])[ir]")
def start_loop(level: str) -> Meaning:
    def run(state: State, inst: Instruction) -> None:
        count, start = read(state, inst, 1), block_address(state, _target(inst).number)
        state.write(f"$lc{level}", count)
        state.write(f"$sa{level}", start)

    return run


@SEMANTICS.family(r"ENDLOOP([01])")
def end_loop(level: str) -> Meaning:
    """LLVM keeps the block that this names equal to the loop's start address."""

    def run(state: State, inst: Instruction) -> None:
        count = state.read(f"$lc{level}", WORD)
        repeats = count.ugt(1)
        state.branch(_target(inst), repeats)
        state.write(f"$lc{level}", repeats.select(count - 1, count))

    return run


@SEMANTICS.family(r"PS_jmpret(?:([tf])(?:new)?(?:pt)?)?")
def leave(sense: str | None) -> Meaning:
    return lambda state, inst: state.stop(guard(state, inst, sense))


def _scrambled(state: State, record: Value) -> Value:
    """The saved return address is XORed with a key, on the way in and on the way out."""
    return record ^ state.constant(0, WORD).concat(state.read(_FRAME_KEY, WORD))


@SEMANTICS.opcode("S2_allocframe")
def allocate_frame(state: State, inst: Instruction) -> None:
    frame, size = read(state, inst, 1) - _FRAME_RECORD_BYTES, read(state, inst, 2)
    state.store(frame, _scrambled(state, state.read(_FRAME_POINTER, WORD).concat(state.read(_LINK, WORD))))
    state.write(_FRAME_POINTER, frame)
    write(state, inst, 0, frame - size)


@SEMANTICS.family(r"L2_deallocframe|L4_(return)(?:_([tf])(?:new_pn?t)?)?")
def free_frame(returns: str | None, sense: str | None) -> Meaning:
    def run(state: State, inst: Instruction) -> None:
        condition = guard(state, inst, sense)
        frame = read(state, inst, first_source(inst, condition))
        record = _scrambled(state, state.load(frame, _FRAME_RECORD_BYTES, active=condition))
        top = frame + _FRAME_RECORD_BYTES
        write(state, inst, 0, record, condition)
        state.write(_STACK_POINTER, top if condition is None else condition.select(top, state.read(_STACK_POINTER)))
        if returns:
            state.stop(condition)

    return run
