"""An instruction with no semantics, seen as a named function of its inputs.

The encodings, the commuted forms and the domain forms of one operation get one name and the same inputs.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import lru_cache
from hashlib import shake_128
from typing import NamedTuple

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.ir import Instruction, Operand, Reg
from mirtool.semantics.state import State, UnsupportedError
from mirtool.semantics.value import Value

from .recording import DEFAULT_BITS

_SWAPPED = {"src0": "src1", "src1": "src0"}
_NO_INPUT = (ir.BlockRef, ir.RegisterMask, ir.MetadataRef, ir.MetadataNode, ir.LiveOut)


class Application(NamedTuple):
    name: str
    inputs: list[Value]


@lru_cache(maxsize=4096)
def hash_function(bits: int, *key: object) -> Callable[..., int]:
    """A fixed pseudo-random function of integers for each key."""
    start, size = repr(key).encode(errors="backslashreplace"), (bits + 7) // 8
    return lambda *numbers: int.from_bytes(shake_128(start + marshal.dumps(numbers, 0)).digest(size), "little")


def application(state: State, inst: Instruction) -> Application:
    state.begin(inst)
    form = check_rules(inst.block.function).canonical_form(inst)
    labels = {position: label for label, position in inst.info.index.items()}
    settings: list[str] = []
    inputs: dict[str, Value] = {}
    for position, operand in enumerate(inst.operands):
        if position == form.named_operand or not _is_input(state, operand):
            continue
        label = labels.get(position) or f"~{len(inputs) + len(settings):03}"
        if form.is_swapped:
            label = _SWAPPED.get(label[:4], label[:4]) + label[4:]
        value = state.read(operand, 32) if position == form.word_operand else _value(state, inst, position)
        if value is not None:
            inputs[label] = value
        elif operand != ir.Imm(0) or position not in labels:  # a short encoding omits the modifiers that are zero
            settings.append(f"{label}={operand}" if position in labels else str(operand))
    undefined = [reg.name for reg in inst.uses if reg.undef and not reg.implicit]
    if len(set(undefined)) < len(undefined):  # such operands are equal, which no choice of theirs shows for certain
        settings.append(f"undefined={[undefined.index(name) for name in undefined]}")
    values = [inputs[label] for label in sorted(inputs)]
    pair = [inputs.get("src0"), inputs.get("src1")] if labels else values
    if form.is_symmetric and not any(setting[:4] in _SWAPPED for setting in settings):
        values = _in_order_of_size(values, pair)
    return Application(" ".join([form.name, *(sorted(settings) if labels else settings)]), values)


def _in_order_of_size(values: list[Value], pair: list[Value | None] | list[Value]) -> list[Value]:
    first, second = [*pair, None, None][:2]
    if first is None or second is None or first.bits != second.bits or first is second:
        return values
    ordered = iter([first.umin(second), first.umax(second)])
    return [next(ordered, value) if value is first or value is second else value for value in values]


def _is_input(state: State, operand: Operand) -> bool:
    if isinstance(operand, Reg):
        rules = check_rules(state.function)
        is_ambient = operand.implicit and (
            operand.undef or operand.name in (*rules.mask_registers, rules.mode_register)
        )
        return not (operand.is_def or is_ambient)
    return not isinstance(ir.without_target_flags(operand), _NO_INPUT)


def _value(state: State, inst: Instruction, position: int) -> Value | None:
    """None for an operand that selects the operation, such as a modifier or a condition code."""
    operand = inst.operands[position]
    spec = inst.info.operands[position] if position < len(inst.info.operands) else None
    if isinstance(operand, Reg):
        if operand.name == ir.NO_REGISTER:
            return None
        return state.read(operand, state.width(operand, DEFAULT_BITS))
    found = state.machine.registers.register_class(spec.register_class) if spec and spec.register_class else None
    if isinstance(operand, ir.Imm) and found is None and (inst.info.index or _reads_flags(inst)):
        return None
    try:
        return state.read(operand, found.bits if found else DEFAULT_BITS)
    except UnsupportedError:
        return None


def _reads_flags(inst: Instruction) -> bool:
    return inst.info.is_branch or inst.info.is_select or bool(inst.info.implicit_uses)
