"""Jump tables are not in the modelled memory: a load from one picks a block's address, which a jump then looks up."""

from __future__ import annotations

from mirtool.ir import Instruction, JumpTableRef
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .operands import BYTE, WORD

_CODE_START = 0x0100_0000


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
