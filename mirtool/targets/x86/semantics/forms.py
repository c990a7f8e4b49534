"""The operand forms of the integer instructions, so that an operation is written once for all of them.

An opcode's name has a letter for each source: `r`, `m` or `i`, the last with the width of its field if that is
sign-extended. The result goes to the defined register, or else back to the memory source.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from mirtool.ir import Imm, Instruction, Reg
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, ones

from .operands import MEMORY_OPERANDS, address, load, load_from, read, store_to, write, write_clearing

WIDTH = "(8|16|32|64)"
VARIANT = "((?:_(?:EVEX|NF|ND|REV|NOREX|alt))*)"  # other encodings; only _ND changes more than the tables tell

Reader = Callable[[State, Instruction], Value]
Operation = Callable[..., Value | None]  # of the state, the instruction and the sources; it sets the flags itself
Flags = dict[str, Any]  # keywords for `pack_flags`

ACCUMULATOR = {8: "$al", 16: "$ax", 32: "$eax", 64: "$rax"}
HIGH_HALF = {8: "$ah", 16: "$dx", 32: "$edx", 64: "$rdx"}


def letters(form: str) -> list[str]:
    return re.findall(r"[rm1]|i\d*|CL", form)


def length(form: str) -> int:
    """How many operands the sources take."""
    return sum({"m": MEMORY_OPERANDS, "1": 0, "CL": 0}.get(letter, 1) for letter in letters(form))


def reader(letter: str, offset: int, bits: int) -> Reader:
    """For the source that lies `offset` operands after the definitions."""
    if letter == "m":
        return lambda state, inst: load(state, inst, inst.info.def_count + offset, bits)
    if letter == "1":
        return lambda state, inst: state.constant(1, bits)
    if letter == "CL":
        return lambda state, inst: state.read("$cl", 8).zext(bits)
    field = int(letter[1:] or bits)
    mask, sign = ones(field), 1 << field - 1

    def register(state: State, inst: Instruction) -> Value:
        operand = inst.operands[inst.info.def_count + offset]
        return state.read(operand, bits) if type(operand) is Reg else read(state, operand, bits)

    def constant(state: State, inst: Instruction) -> Value:
        operand = inst.operands[inst.info.def_count + offset]
        if isinstance(operand, Imm):
            return state.constant((operand.value & mask ^ sign) - sign, bits)
        return read(state, operand, bits)

    return register if letter == "r" else constant


def readers(form: str, bits: int) -> list[Reader]:
    each = letters(form)
    return [reader(letter, length("".join(each[:index])), bits) for index, letter in enumerate(each)]


def apply(operation: Operation, form: str, bits: int, variant: str = "") -> Meaning:
    """The meaning of an operation in one form. An operation that gives None only sets flags."""
    sources, put = readers(form, bits), write_clearing if "_ND" in variant else write
    is_binary = len(sources) == 2

    def to_register(state: State, inst: Instruction) -> None:
        if is_binary:  # most are, and a run spends much of its time here
            result = operation(state, inst, sources[0](state, inst), sources[1](state, inst))
        else:
            result = operation(state, inst, *[source(state, inst) for source in sources])
        if result is not None:
            put(state, inst.reg(0), result)

    def to_memory(state: State, inst: Instruction) -> None:
        if inst.info.def_count:
            to_register(state, inst)
            return
        place = address(state, inst, 0)
        old = load_from(state, inst, place, bits)
        result = operation(state, inst, old, *[source(state, inst) for source in sources[1:]])
        if result is not None:
            store_to(state, inst, place, result)

    return to_memory if form[0] == "m" else to_register


def result_flags(result: Value) -> Flags:
    """Sign, zero, and the parity of the lowest byte."""
    return {"sf": result.sign(), "zf": result.eq(0), "pf": ~result.trunc(8).popcount().bit(0)}
