"""Addresses of symbols, relative to the program counter."""

from __future__ import annotations

import re

from mirtool.ir import ExternalSymbol, Instruction, Operand, TargetFlagged
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .table import SEMANTICS

_RELOCATION = re.compile(r"amdgpu-(rel|gotprel)(?:32-(lo|hi)|64)")
_GET_PC = ("S_GETPC_B64", "S_GETPC_B64_pseudo")
_LITERAL_BYTES = 4

# Code has no layout here, so every S_GETPC gives this one address. Relative symbols cancel it out.
_PROGRAM_COUNTER = ExternalSymbol("program.counter")


def _relocation(operand: Operand) -> re.Match[str] | None:
    return _RELOCATION.fullmatch(",".join(operand.flags)) if isinstance(operand, TargetFlagged) else None


def _whole_address(state: State, operand: Operand) -> Value:
    """Of the symbol, or of its entry in the global offset table."""
    relocation = _relocation(operand)
    if relocation is None or not isinstance(operand, TargetFlagged):
        return state.address_of(operand, 64)
    in_table = relocation[1] == "gotprel"
    return state.address_of(TargetFlagged(("amdgpu-gotprel",), operand.operand) if in_table else operand.operand, 64)


def read_symbolic(state: State, inst: Instruction, operand: Operand, bits: int) -> Value:
    """Like `State.read`, but a relocation gives the part of the address that the linker would put there."""
    relocation = _relocation(operand)
    if relocation is None:
        return state.read(operand, bits)
    address = _whole_address(state, operand) - state.address_of(_PROGRAM_COUNTER, 64) - _literal_distance(inst)
    return (address.lshr(32) if relocation[2] == "hi" else address).trunc(bits)


def _literal_distance(inst: Instruction) -> int:
    """From the address that the preceding S_GETPC gave to the literal of `inst`, in bytes."""
    distance = inst.info.size
    earlier = inst.prev
    while earlier is not None and earlier.opcode not in _GET_PC:
        distance += earlier.info.size + _LITERAL_BYTES * any(map(_relocation, earlier.operands))
        earlier = earlier.prev
    if earlier is None:
        raise UnsupportedError("its relative address follows no S_GETPC_B64")
    return distance


@SEMANTICS.opcode(*_GET_PC)
def program_counter(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], state.address_of(_PROGRAM_COUNTER, 64))


@SEMANTICS.opcode("SI_PC_ADD_REL_OFFSET", "SI_PC_ADD_REL_OFFSET64")
def symbol_address(state: State, inst: Instruction) -> None:
    state.write(inst.operands[0], _whole_address(state, inst.operands[1]))
