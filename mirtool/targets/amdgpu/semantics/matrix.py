"""Matrix instructions, as unknown functions, and the moves that fill their accumulators."""

from __future__ import annotations

import re

from mirtool.ir import Imm, Instruction
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .table import SEMANTICS
from .vector.mode import in_mode

# The tied form and the choice of register file do not change what is computed.
_MATRIX = re.compile(r"(V_(?:MFMA|SMFMAC)_\w+?)(?:_mac)?(?:_vgprcd)?_e64")
_DIGEST_BITS = 64


@SEMANTICS.opcode("AV_MOV_B32_IMM_PSEUDO", "AV_MOV_B64_IMM_PSEUDO")
def move_to_either_file(state: State, inst: Instruction) -> None:
    state.write(inst.reg(0), state.read(inst.operands[1], state.width(inst.reg(0))))


@SEMANTICS.finder
def find_matrix_product(info: Opcode) -> Meaning | None:
    named = _MATRIX.fullmatch(info.name)
    if named is None or "src2" not in info.index:
        return None
    return lambda state, inst: _multiply_and_add(named[1], state, inst)


def _multiply_and_add(name: str, state: State, inst: Instruction) -> None:
    """A lane's result depends on the factors of every lane and on its own accumulator. Exec plays no part."""
    info = inst.info
    bits, addend = state.width(inst.reg(0)), info.index["src2"]
    factors: list[Value] = []
    for position in range(1, len(info.operands)):
        if position != addend:
            operand = inst.operands[position]
            if isinstance(operand, Imm):
                factors.append(state.read(operand, 32))
            else:
                factors += _each_lane(state, state.read(operand))
    product = state.unknown(f"{name} product", _DIGEST_BITS, factors)
    result = state.unknown(
        in_mode(state, name), bits, [product, state.lane_id(), _accumulator(state, inst, addend, bits)]
    )
    state.write(inst.reg(0), result, all_lanes=True)


def _each_lane(state: State, value: Value) -> list[Value]:
    return [state.read_lane(value, state.constant(lane, 32)) for lane in range(state.wave_size)]


def _accumulator(state: State, inst: Instruction, position: int, bits: int) -> Value:
    """A constant stands for every element."""
    operand = inst.operands[position]
    if not isinstance(operand, Imm):
        return state.read(operand, bits)
    element_bits = 64 if inst.info.operands[position].kind.endswith("64") else 32
    return join([state.read(operand, element_bits)] * (bits // element_bits))
