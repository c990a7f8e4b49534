"""Dual issue: two operations in one instruction. Both read their sources before either writes."""

from __future__ import annotations

import re
from functools import partial

from mirtool.ir import Instruction
from mirtool.machine import Opcode
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.targets.amdgpu.semantics.table import SEMANTICS

from .forms import Source, read_plain
from .operation import MASK, OPERATIONS, Operation, Setting, evaluate, finish_float, float_output

DUAL = re.compile(r"V_DUAL_([A-Z0-9_]+?)(?:_e32)?_X_([A-Z0-9_]+?)(?:_e32)?_gfx\d+")
Half = tuple[Operation, list[Source]]


def run_halves(halves: list[Half], state: State, inst: Instruction) -> None:
    at, results = Setting(state, inst, clamp=False), []
    for operation, sources in halves:
        result = evaluate(at, operation, [read_plain(state, inst, source) for source in sources])
        if operation.result.kind == "f":
            result = float_output(state, result)
        results.append(finish_float(at, result) if operation.result.is_float else result)
    for target, result in zip(inst.operands, results, strict=False):
        state.write(target, result)


@SEMANTICS.finder
def dual_issue(info: Opcode) -> Meaning | None:
    """The operands are the two results, the first operation's sources, and the second's. A mask is the implicit vcc."""
    names = DUAL.fullmatch(info.name)
    if names is None or not all(name in OPERATIONS for name in names.groups()):
        return None
    halves: list[Half] = []
    position = len(names.groups())
    for name in names.groups():
        sources = []
        for type in OPERATIONS[name].sources:
            sources.append(Source(type, None if type == MASK else position))
            position += type != MASK
        halves.append((OPERATIONS[name], sources))
    return partial(run_halves, halves) if position == len(info.operands) else None
