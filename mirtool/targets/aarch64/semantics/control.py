"""Branches, calls, and the addresses of symbols."""

from __future__ import annotations

from mirtool.ir import Block, BlockRef, Instruction, JumpTableRef, Reg, without_target_flags
from mirtool.semantics.generic.operands import read_elements, shape
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value

from .operands import BITS, PAGE_OFFSET, SEMANTICS, field, gives, holds, page_offset, require, symbol_part, write

_HINTS_WITHOUT_EFFECT = (0, 32, 34, 36, 38)  # NOP and the BTIs


def target_of(inst: Instruction, position: int) -> Block:
    ref = inst.operands[position]
    if not isinstance(ref, BlockRef):
        raise UnsupportedError("its target is no block")
    return inst.block.function.block(ref.number)


@SEMANTICS.opcode("B")
def branch(state: State, inst: Instruction) -> None:
    state.branch(target_of(inst, 0))


@SEMANTICS.opcode("Bcc")
def branch_on_flags(state: State, inst: Instruction) -> None:
    state.branch(target_of(inst, 1), holds(state, inst, 0))


@SEMANTICS.family(r"CB(N?)Z([WX])")
def branch_on_zero(negated: str, size: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        is_zero = state.read(inst.operands[0], BITS[size]).eq(0)
        state.branch(target_of(inst, 1), ~is_zero if negated else is_zero)

    return meaning


@SEMANTICS.family(r"TB(N?)Z([WX])")
def branch_on_bit(negated: str, size: str) -> Meaning:
    bits = BITS[size]

    def meaning(state: State, inst: Instruction) -> None:
        # The X form encodes only the upper 32 bits.
        bit = state.read(inst.operands[0], bits).bit(field(inst, 1, bits, bits - 32))
        state.branch(target_of(inst, 2), bit if negated else ~bit)

    return meaning


@SEMANTICS.opcode("BR")
def jump(state: State, inst: Instruction) -> None:
    state.jump(state.read(inst.operands[0], 64))


@SEMANTICS.opcode("JumpTableDest8", "JumpTableDest16", "JumpTableDest32")
def jump_table_entry(state: State, inst: Instruction) -> None:
    """The blocks come from the header, since MIR does not keep how the table's entries are stored."""
    table = inst.operands[4]
    blocks = state.function.jump_tables().get(table.index) if isinstance(table, JumpTableRef) else None
    if not blocks:
        raise UnsupportedError(f"the header does not describe {table}")
    index = state.read(inst.operands[3], 64)
    is_elsewhere = state.read(inst.operands[2], 64).ne(state.address_of(table, 64))
    state.undefined_if(is_elsewhere | index.uge(len(blocks)), "it reads outside its jump table")
    address = state.address_of(BlockRef(blocks[0]), 64)
    for position, number in enumerate(blocks):
        if number != blocks[0]:
            address = index.eq(position).select(state.address_of(BlockRef(number), 64), address)
    write(state, inst.reg(1), state.arbitrary(64))
    write(state, inst.reg(0), address)


@SEMANTICS.family(r"BL|BLR|BLRNoIP|(TCRETURN)(?:di|ri|riALL|rix16x17|rix17|rinotx16)")
def call(is_tail_call: str | None) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        require(not (is_tail_call and immediate(inst, 1)), "a tail call that moves the stack pointer is not modelled")
        callee = inst.operands[0]
        state.call(state.read(callee, 64) if isinstance(callee, Reg) else symbol_part(state, callee, None))

    return meaning


@SEMANTICS.opcode("BRK")
def trap(state: State, inst: Instruction) -> None:
    """Its effect is that of the generic opcode that is selected to this code."""
    code = field(inst, 0, 1 << 16)
    other = f"G_UBSANTRAP {code & 0xFF}" if code >> 8 == ord("U") else f"BRK {code}"
    name = {1: "G_TRAP", 0xF000: "G_DEBUGTRAP"}.get(code, other)
    state.effect(name, [])
    if name != "G_DEBUGTRAP":
        state.stop()


@SEMANTICS.opcode("HINT")
def hint(state: State, inst: Instruction) -> None:
    require(immediate(inst, 0) in _HINTS_WITHOUT_EFFECT, "this hint is not modelled")


@SEMANTICS.opcode("NOP")
def nothing(state: State, inst: Instruction) -> None:
    pass


@SEMANTICS.opcode("ADR")
@gives
def near_address(state: State, inst: Instruction) -> Value:
    return symbol_part(state, inst.operands[1], None)


@SEMANTICS.opcode("ADRP")
@gives
def page(state: State, inst: Instruction) -> Value:
    return symbol_part(state, inst.operands[1], "page") & ~PAGE_OFFSET


@SEMANTICS.opcode("G_ADD_LOW")
@gives
def with_page_offset(state: State, inst: Instruction) -> Value:
    offset = page_offset(state, inst.operands[2])
    return state.read(inst.operands[1], 64) + offset.zext(64)


@SEMANTICS.opcode("G_UADDLV", "G_SADDLV")
@gives
def long_sum(state: State, inst: Instruction) -> Value:
    """The legalizer's form, with the sum in the first element. Only that one is read."""
    source, bits = inst.operands[1], shape(state, inst.operands[0])[1]
    parts = [part.extend(2 * part.bits, inst.opcode == "G_SADDLV") for part in read_elements(state, source)]
    total = sum(parts[1:], parts[0])
    return state.fit(total.zext(max(bits, total.bits)), state.width(inst.reg(0)))


@SEMANTICS.opcode("MOVaddr", "MOVaddrJT", "MOVaddrCP", "MOVaddrBA", "MOVaddrEXT")
@gives
def whole_address(state: State, inst: Instruction) -> Value:
    high, low = inst.operands[1:3]
    address, offset = symbol_part(state, high, "page"), page_offset(state, low)
    return address if without_target_flags(high) == without_target_flags(low) else (address & ~PAGE_OFFSET) + offset


@SEMANTICS.opcode("LOADgot")
@gives
def address_from_got(state: State, inst: Instruction) -> Value:
    require(state.machine.pointer_bits() == 64, "a GOT of 32-bit entries is not modelled")
    return state.load(symbol_part(state, inst.operands[1], None), 8)
