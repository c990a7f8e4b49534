"""Which instructions are pure expressions, and when two of them are the same one."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

from mirtool.ir import NO_REGISTER, Function, Instruction, MemoryOperand, Operand, Reg
from mirtool.ir.memory import PseudoSource
from mirtool.machine import Opcode
from mirtool.targets.amdgpu.legality import commuted
from mirtool.transform.dead_code import is_removable

# An undefined value costs nothing, a token names its place, and a stack guard must not wait in a spill slot.
_NEVER_SHARED = re.compile(r"(G_)?IMPLICIT_DEF|INIT_UNDEF|CONVERGENCECTRL_.*|LOAD_STACK_GUARD")
# The tables also call an opcode commutable if the exchange needs another opcode or immediate, as MOVSDrr does.
_SYMMETRIC = re.compile(r"ADD|AND|OR|MUL(?!C)|MPY|MIN|MAX", re.IGNORECASE)
_SYMMETRIC_UNMARKED = re.compile(r"(ADDS?|ANDS?|ORR|EOR)[WX]rr")  # AArch64's tables do not say so
_CONSTANT_MEMORY = frozenset({"constant-pool", "got", "jump-table"})


def is_expression(inst: Instruction) -> bool:
    """Whether the results depend on the operands alone, and nothing else comes of the instruction."""
    if _is_never_shared(inst.info) or not is_removable(inst) or not results(inst):
        return False
    if inst.info.may_load and not all(map(_is_invariant, inst.memory)):
        return False
    if inst.opcode == "COPY" and any(use.is_physical for use in inst.uses):
        return False
    return not any(use.undef for use in inst.uses)


def results(inst: Instruction) -> list[str]:
    return [written.name for written in inst.defs if written.is_virtual]


@cache
def _is_never_shared(info: Opcode) -> bool:
    return info.is_meta or info.is_not_duplicable or bool(_NEVER_SHARED.fullmatch(info.name))


def _is_invariant(access: MemoryOperand) -> bool:
    source = access.source
    return "invariant" in access.flags or (isinstance(source, PseudoSource) and source.kind in _CONSTANT_MEMORY)


class Expressions:
    """Equal keys mean equal results, given the same machine state."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._first_holder: dict[str, str] = {}

    def key(self, inst: Instruction) -> Hashable:
        return self._key(inst, inst.opcode, inst.operands)

    def commuted_key(self, inst: Instruction) -> Hashable | None:
        """The key of the same computation with its first two sources exchanged."""
        info, machine = inst.info, self._function.machine
        if machine.arch == "amdgpu" and "commuted" in info.related:
            other = commuted(machine, info, inst.operands)
            return other and self._key(inst, other[0].name, other[1])
        if not _is_symmetric(info):
            return None
        operands, first = list(inst.operands), info.def_count
        operands[first], operands[first + 1] = operands[first + 1], operands[first]
        return self._key(inst, inst.opcode, operands)

    def note_equal(self, earlier: Instruction, later: Instruction) -> None:
        """Both stay, but what is computed from one is equal to what is computed from the other."""
        if not (earlier.flags or later.flags):  # one may lose a flag, and then be poison less often than the other
            for first, second in zip(results(earlier), results(later), strict=True):
                self._first_holder[second] = self._first_holder.get(first, first)

    def _key(self, inst: Instruction, opcode: str, operands: Sequence[Operand]) -> Hashable:
        accesses = tuple(replace(access, source=None, offset=0) for access in inst.memory)
        return opcode, tuple(map(self._operand_key, operands)), accesses, inst.block if inst.is_phi else None

    def _operand_key(self, operand: Operand) -> Hashable:
        if type(operand) is not Reg:
            return operand
        if not operand.is_def or not operand.is_virtual:
            return self._first_holder.get(operand.name, operand.name), operand.sub, operand.is_def
        registers = self._function.registers
        found = registers.register_class(operand.name)
        kind = (found.bits, found.files) if found else registers.classes.get(operand.name, NO_REGISTER)
        return kind, registers.types.get(operand.name)


@cache
def _is_symmetric(info: Opcode) -> bool:
    sources = len(info.operands) - info.def_count
    if not info.is_commutable or sources < 2:
        return bool(_SYMMETRIC_UNMARKED.fullmatch(info.name))
    if info.is_generic:
        return True
    return sources == 2 and not info.may_raise_fp_exception and bool(_SYMMETRIC.search(info.name))
