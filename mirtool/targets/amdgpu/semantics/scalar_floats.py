"""Scalar floating point computes what the vector operation of the same name does."""

from __future__ import annotations

import re
from functools import partial

from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State

from .scalar import source, write_scc
from .table import SEMANTICS
from .vector.mode import evaluate, float_input, float_output
from .vector.operation import MASK, OPERATIONS, Operation, Site

_OPCODE = re.compile(r"S_(\w*_F(?:16|32)\w*)")
_HIGH_HALF = "CVT_HI_F32_F16"
_VECTOR_NAMES = {_HIGH_HALF: "CVT_F32_F16", "CVT_PK_RTZ_F16_F32": "CVT_PKRTZ_F16_F32"}


def compute(operation: Operation, lowest_bit: int, state: State, inst: Instruction) -> None:
    """The operands stand in the order of the operation's sources, a literal or an accumulator included."""
    values = []
    for position, type in enumerate(operation.sources, inst.info.def_count):
        value = source(state, inst, position, 32).extract(lowest_bit, type.bits)
        values.append(float_input(state, value) if type.kind == "f" else value)
    result = evaluate(Site(state, inst, clamp=False), operation, values)
    if operation.result == MASK:
        write_scc(state, result)
    else:
        state.write(
            inst.operands[0], (float_output(state, result) if operation.result.kind == "f" else result).zext(32)
        )


@SEMANTICS.finder
def scalar_float(info: Opcode) -> Meaning | None:
    match = _OPCODE.fullmatch(info.name)
    operation = match and OPERATIONS.get(_VECTOR_NAMES.get(match[1], match[1]))
    if match is None or operation is None:
        return None
    return partial(compute, operation, 16 if match[1] == _HIGH_HALF else 0)
