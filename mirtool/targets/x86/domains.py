"""x86's execution domains, and the forms that one vector operation has in each."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from mirtool.analysis.domains import DomainRules
from mirtool.ir import Imm, Instruction, Reg
from mirtool.machine import Machine, Opcode
from mirtool.machine.store import open_store

SINGLE, DOUBLE, INTEGER = _DOMAINS = 1, 2, 4  # the lowest has the shortest encodings
VECTOR_REGISTERS = {f"${width}mm{number}": number for width in "xyz" for number in range(32)}

_TRAITS = {"PackedSingle": SINGLE, "PackedDouble": DOUBLE, "PackedInt": INTEGER}
_APX_REGISTER = re.compile(r"\$r(1[6-9]|[23]\d)")  # VEX cannot encode these, though its operand classes hold them
_IMMEDIATE_MASK = 0xFF


class Form(NamedTuple):
    opcode: str
    immediate: int | None  # the new last operand; None if it stays


class Operation(NamedTuple):
    """What all forms of an instruction have in common."""

    form: Form  # the one that stands for them
    symmetric: bool  # whether the order of the sources is free


def _has_one_register(inst: Instruction) -> bool:
    """Whether all its vector operands are the same. `$xmm3`, `$ymm3` and `$zmm3` are."""
    names = (operand.name for operand in inst.explicit_operands if isinstance(operand, Reg))
    return len({VECTOR_REGISTERS[name] for name in names if name in VECTOR_REGISTERS}) == 1


@cache
def _domain(machine: Machine, info: Opcode) -> int:
    choices = _choices(machine, info.name)
    if info.is_opaque or (choices and choices["neutral"]):
        return 0
    return next((domain for trait, domain in _TRAITS.items() if trait in info.traits), 0)


@cache
def _choices(machine: Machine, opcode: str) -> Any:
    store = open_store("x86")
    by_feature = store.get(f"domains/{opcode}") or {}  # oldest first
    feature = next(filter(machine.has, reversed(by_feature)), None)
    return feature and store.get(f"domain-choices/{by_feature[feature]}")


def forms(inst: Instruction) -> dict[int, Form]:
    """What the instruction becomes in each domain that this CPU offers for it. Empty if it must stay as it is."""
    machine = inst.block.function.machine
    choices = _choices(machine, inst.opcode)
    if choices is None or inst.info.is_opaque or inst.in_bundle:
        return {}
    row = _for_immediate(inst, choices["rows"])
    if choices["alike"] and _has_one_register(inst):
        row = choices["alike"]
    found = {domain: Form(*form) for domain, form in zip(_DOMAINS, row or (), strict=False) if form}
    return {domain: form for domain, form in found.items() if _can_encode(inst, form.opcode)}


def operation(inst: Instruction) -> Operation | None:
    """None for an instruction that has no other form on any CPU."""
    if inst.info.is_opaque:
        return None
    machine, store = inst.block.function.machine, open_store("x86")
    opcode, choices = inst.opcode, _choices(machine, inst.opcode)
    if choices and choices["alike"] and _has_one_register(inst):
        opcode = choices["alike"][_DOMAINS.index(DOUBLE)][0]  # MOVHLPS of a register with itself is UNPCKHPD
    record = store.get(f"domain-operation/{opcode}")
    name = record and _for_immediate(inst, record["names"])
    return Operation(Form(*name), record["symmetric"]) if name else None


def _for_immediate(inst: Instruction, entries: list[Any]) -> Any:
    """A table has one entry, or one for each value of the immediate."""
    if len(entries) == 1:
        return entries[0]
    immediate = _immediate(inst)
    return None if immediate is None else entries[immediate]


def _immediate(inst: Instruction) -> int | None:
    last = inst.operands[len(inst.info.operands) - 1]
    return last.value & _IMMEDIATE_MASK if isinstance(last, Imm) else None


def _can_encode(inst: Instruction, opcode: str) -> bool:
    """Only a change from EVEX to VEX narrows the choice of registers."""
    info = inst.block.function.machine.opcode(opcode)
    if info is None:
        return False
    if "EVEX" in info.traits or "EVEX" not in inst.info.traits:
        return True
    names = [operand.name for operand in inst.explicit_operands if isinstance(operand, Reg)]
    return not any(VECTOR_REGISTERS.get(name, 0) >= 16 or _APX_REGISTER.match(name) for name in names)


class _Rules(DomainRules):
    def domain_of(self, inst: Instruction) -> int:
        return _domain(inst.block.function.machine, inst.info)

    def choices(self, inst: Instruction) -> Collection[int]:
        return forms(inst).keys()

    def move_to(self, inst: Instruction, domain: int) -> bool:
        form, operands = forms(inst)[domain], list(inst.operands)
        if form.immediate is not None and form.immediate != _immediate(inst):
            operands[len(inst.info.operands) - 1] = Imm(form.immediate)
        elif form.opcode == inst.opcode:
            return False
        inst.rewrite(form.opcode, operands)
        return True

    def keeps_values(self, inst: Instruction) -> bool:
        return super().keeps_values(inst) or inst.opcode.startswith("VZEROUPPER")  # the low part stays


DOMAINS = _Rules(
    names={SINGLE: "single", DOUBLE: "double", INTEGER: "integer"},
    covered={name: (number,) for name, number in VECTOR_REGISTERS.items()},
)
