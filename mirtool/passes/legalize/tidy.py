"""Removes what the expansions, each made without regard to the others, left in excess."""

from __future__ import annotations

from collections.abc import Container, Hashable

from mirtool.ir import Function, Instruction
from mirtool.ir.phi_inputs import replace_uses
from mirtool.semantics.value import ones
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.opcodes import SHIFTS
from mirtool.transform.values import Values, results, sources

from .artifacts import COMBINES

_ZERO_IS_NEUTRAL = ("G_ADD", "G_OR", "G_XOR")
_ARITHMETIC = (*SHIFTS, *_ZERO_IS_NEUTRAL, "G_SUB", "G_AND", "G_MUL", "G_UMULH", "G_PTR_ADD")
# Their results depend on no floating-point mode, and on no other lane.
_SHAREABLE = frozenset(
    {*COMBINES, *_ARITHMETIC, "G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF", "G_SEXT_INREG", "G_ICMP", "G_SELECT"}
)


def erase_dead(function: Function) -> None:
    for block in reversed(function.blocks):
        for inst in reversed(block):
            # An unread copy would keep a value of an illegal type alive.
            if inst.info.is_generic or (inst.opcode == "COPY" and Values(function).is_plain(inst)):
                erase_if_dead(inst)


def tidy(function: Function, new: Container[Instruction]) -> None:
    """A new instruction goes if it changes nothing, or if its block has computed the same before."""
    values = Values(function)
    for block in function.blocks:
        computed: dict[Hashable, list[str]] = {}
        for inst in block:
            if inst.opcode not in _SHAREABLE or not values.is_plain(inst):
                continue
            written = results(inst)
            key = (inst.opcode, inst.flags, values.type_of(written[0]), *sources(inst))
            same = (_unchanged_source(values, inst) or computed.get(key)) if inst in new else None
            if same and all(map(values.is_interchangeable, written, same)):
                inst.erase()
                for old, earlier in zip(written, same, strict=True):
                    replace_uses(function, old, earlier)
            else:
                computed.setdefault(key, written)
    erase_dead(function)


def _unchanged_source(values: Values, inst: Instruction) -> list[str] | None:
    if inst.opcode not in _ARITHMETIC:
        return None
    left, right = sources(inst)
    commutes = inst.opcode not in (*SHIFTS, "G_SUB", "G_PTR_ADD")
    neutral = {"G_AND": ones(values.width_of(left)), "G_MUL": 1, "G_UMULH": -1}.get(inst.opcode, 0)
    for value, other in ((left, right), (right, left)):
        constant = values.constant(other)
        if constant == neutral and (commutes or other == right):
            return [value]
        if constant == 0 and (inst.opcode in ("G_AND", "G_MUL", "G_UMULH") or inst.opcode in SHIFTS):
            return [other]
    return None
