"""Removes what the expansions, each made without regard to the others, left in excess."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from mirtool.ir import Function, Instruction, Reg
from mirtool.ir.phi_inputs import replace_uses
from mirtool.ir.registers import Registers
from mirtool.semantics.value import ones
from mirtool.transform.dead_code import erase_if_dead
from mirtool.transform.opcodes import BUILDS, SHIFTS
from mirtool.transform.values import Values, results, sources

from .site import ARTIFACTS

_COMMUTATIVE = ("G_ADD", "G_OR", "G_XOR", "G_AND", "G_MUL", "G_UMULH")
_ARITHMETIC = frozenset({*SHIFTS, *_COMMUTATIVE, "G_SUB", "G_PTR_ADD"})
_CONSTANTS = frozenset({"G_CONSTANT", "COPY", *BUILDS})
_NEUTRAL = {"G_MUL": 1, "G_UMULH": None}
# Their results depend on no floating-point mode, and on no other lane.
_SHAREABLE = frozenset(
    {*ARTIFACTS, *_ARITHMETIC, "G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF", "G_SEXT_INREG", "G_ICMP", "G_SELECT"}
)


def erase_if_unread(registers: Registers, inst: Instruction) -> bool:
    """`erase_if_dead`, with a quick answer for the many whose first operand shows that they stay."""
    first = inst.operands[0] if inst.operands else None
    if type(first) is not Reg or not first.is_def:
        return False
    readers = registers.uses(first.name)
    return len(readers) <= (inst in readers) and erase_if_dead(inst) > 0


def erase_dead(function: Function) -> None:
    values, registers = Values(function), function.registers
    for block in reversed(function.blocks):
        for inst in reversed(block):
            # An unread copy would keep a value of an illegal type alive.
            if inst.info.is_generic or (inst.opcode == "COPY" and values.is_plain(inst)):
                erase_if_unread(registers, inst)


def tidy(function: Function, new: Collection[Instruction]) -> None:
    """A new instruction goes if it changes nothing, or if its block has computed the same before."""
    values, types = Values(function), function.registers.types
    changed = {inst.block for inst in new if inst.placed}
    for block in filter(changed.__contains__, function.blocks):
        computed: dict[Hashable, Instruction] = {}
        for inst in block:
            if inst.opcode not in _SHAREABLE or inst.info.is_opaque or not (inst in new or values.is_plain(inst)):
                continue
            read = sources(inst)
            key = (inst.opcode, inst.flags, types.get(inst.reg(0).name), *read)
            if inst in new:
                same = _unchanged_source(values, inst, *read) if inst.opcode in _ARITHMETIC else None
                if same is None and key in computed:
                    same = results(computed[key])
                if same and all(map(values.is_interchangeable, results(inst), same)):
                    inst.erase()
                    for old, earlier in zip(results(inst), same, strict=True):
                        replace_uses(function, old, earlier)
                    continue
            computed.setdefault(key, inst)
    erase_dead(function)


def _unchanged_source(values: Values, inst: Instruction, left: str, right: str) -> list[str] | None:
    opcode = inst.opcode
    for value, other in ((left, right), (right, left)):
        maker = values.registers.definition(other)
        if maker is None or maker.opcode not in _CONSTANTS or (constant := values.constant(other)) is None:
            continue
        neutral = ones(values.width_of(other)) if opcode == "G_AND" else _NEUTRAL.get(opcode, 0)
        if constant == neutral and (other == right or opcode in _COMMUTATIVE):
            return [value]
        if constant == 0 and (opcode in ("G_AND", "G_MUL", "G_UMULH") or opcode in SHIFTS):
            return [other]
    return None
