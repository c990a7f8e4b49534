"""Jumps, hardware loops, frames and returns.

Jump tables are not in the modelled memory: a load from one picks a block's address, which a jump then looks up.
"""

from __future__ import annotations

from mirtool.ir import Block, Instruction, JumpTableRef
from mirtool.semantics import common
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .bit_fields import RELATIONS
from .operands import BYTE, PAIR, WORD, first_source, guard, read, write
from .table import SEMANTICS

_CODE_START = 0x0100_0000

_STACK_POINTER, _FRAME_POINTER, _LINK, _FRAME_KEY = "$r29", "$r30", "$r31", "$framekey"
_FRAME_RECORD_BYTES = PAIR // BYTE


def block_address(state: State, number: int) -> Value:
    return state.constant(_CODE_START + number * WORD // BYTE, WORD)


def reads_jump_table(inst: Instruction) -> bool:
    return any(str(access.source) == "jump-table" for access in inst.memory)


def _tables(state: State) -> dict[int, list[int]]:
    if state.function.header.mapping("jumpTable").get("kind") != "block-address":
        raise UnsupportedError("only jump tables of absolute addresses are modelled")
    return state.function.jump_tables()


def jump_table_entry(state: State, address: Value, bits: int) -> Value:
    if bits != WORD:
        raise UnsupportedError("it reads a jump table by other units than entries")
    entry = state.constant(0, WORD)
    for index, blocks in _tables(state).items():
        offset = address - state.address_of(JumpTableRef(index), WORD)
        for position, number in enumerate(blocks):
            entry = offset.eq(position * WORD // BYTE).select(block_address(state, number), entry)
    return entry


def jump_through_table(state: State, inst: Instruction, address: Value) -> None:
    listed = {number for blocks in _tables(state).values() for number in blocks}
    successors = inst.block.successors
    if not successors or any(block.number not in listed for block in successors):
        raise UnsupportedError("its targets are not those of a jump table")
    hits = [address.eq(block_address(state, block.number)) for block in successors]
    missed = state.constant(1, 1)
    for hit in hits:
        missed &= ~hit
    state.undefined_if(missed, "a jump leads to none of its block's successors")
    for block, hit in zip(successors, hits, strict=True):
        state.branch(block, hit)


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
