"""Loads, stores and operations in memory. The hardware traps on a misaligned access; here it simply happens."""

from __future__ import annotations

from typing import NamedTuple

from mirtool.ir import Imm, Instruction
from mirtool.semantics.generic.memory import announced_load, announced_store
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, immediate
from mirtool.semantics.value import Value

from .control import jump_table_entry, reads_jump_table
from .operands import BYTE, HALF, PAIR, WORD, first_source, guard, half, operand_bits, read, write
from .table import OPERATIONS, SEMANTICS, bit_position

_BITS = {"b": BYTE, "h": HALF, "f": HALF, "i": WORD, "w": WORD, "d": PAIR}  # "f" is the high half of a word
_GUARD_AND_MODE = r"(?:([tf])(?:new)?)?_?(io|pi|pr|rr|ur|ap|abs|gp)"


class Address(NamedTuple):
    accessed: Value
    updated: Value | None = None  # for the instruction's last result


def _address(state: State, inst: Instruction, mode: str, start: int) -> Address:
    """From the operands that begin at `start`."""
    first = read(state, inst, start)
    match mode:
        case "io":
            return Address(first + read(state, inst, start + 1))
        case "pi" | "pr":
            return Address(first, first + read(state, inst, start + 1))
        case "rr":
            return Address(first + read(state, inst, start + 1).shl(immediate(inst, start + 2)))
        case "ur":
            return Address(first.shl(immediate(inst, start + 1)) + read(state, inst, start + 2))
        case "ap":
            return Address(first, first)
        case "gp" if isinstance(inst.operands[start], Imm):
            return Address(state.read("$gp", WORD) + first)
        case _:
            return Address(first)


def load_bits(state: State, inst: Instruction, address: Value, bits: int, condition: Value | None = None) -> Value:
    if reads_jump_table(inst):
        return jump_table_entry(state, address, bits)
    return announced_load(state, inst, address, bits // BYTE, 0, condition)


def store_bits(state: State, inst: Instruction, address: Value, value: Value, condition: Value | None = None) -> None:
    announced_store(state, inst, address, value, 0, condition)


def _update_base(state: State, inst: Instruction, address: Address, condition: Value | None) -> None:
    if address.updated is not None:
        write(state, inst, inst.info.def_count - 1, address.updated, condition)


@SEMANTICS.family(r"(?:L[24]|PS)_p?loadr(u?)([bhid])" + _GUARD_AND_MODE)
def load(unsigned: str, size: str, sense: str | None, mode: str) -> Meaning:
    def run(state: State, inst: Instruction) -> None:
        condition = guard(state, inst, sense)
        address = _address(state, inst, mode, first_source(inst, condition))
        value = load_bits(state, inst, address.accessed, _BITS[size], condition)
        write(state, inst, 0, value.extend(operand_bits(inst, 0), not unsigned), condition)
        _update_base(state, inst, address, condition)

    return run


@SEMANTICS.family(r"(?:S[24]|PS)_p?storei?r([bhfid])(?:new)?" + _GUARD_AND_MODE)
def store(size: str, sense: str | None, mode: str) -> Meaning:
    def run(state: State, inst: Instruction) -> None:
        condition = guard(state, inst, sense)
        address = _address(state, inst, mode, first_source(inst, condition))
        source = read(state, inst, len(inst.info.operands) - 1)
        value = half(source, "h") if size == "f" else source.trunc(_BITS[size])
        store_bits(state, inst, address.accessed, value, condition)
        _update_base(state, inst, address, condition)

    return run


@SEMANTICS.family(r"L4_(i?)(add|sub|and|or)_memop([bhw])_io")
def modify_in_memory(with_constant: str, operation: str, size: str) -> Meaning:
    """With a constant, "and" clears and "or" sets the bit of that number."""

    def run(state: State, inst: Instruction) -> None:
        operand = read(state, inst, 2)
        if with_constant and operation in ("and", "or"):
            bit = 1 << bit_position(inst, 2)
            operand = operand.constant(bit if operation == "or" else ~bit)
        address = _address(state, inst, "io", 0).accessed
        old = load_bits(state, inst, address, _BITS[size])
        store_bits(state, inst, address, OPERATIONS[operation](old, operand.trunc(old.bits)))

    return run


@SEMANTICS.opcode("STriw_pred")
def spill_predicate(state: State, inst: Instruction) -> None:
    store_bits(state, inst, _address(state, inst, "io", 0).accessed, read(state, inst, 2).zext(WORD))


@SEMANTICS.opcode("LDriw_pred")
def reload_predicate(state: State, inst: Instruction) -> None:
    write(state, inst, 0, load_bits(state, inst, _address(state, inst, "io", 1).accessed, WORD).trunc(BYTE))
