"""What each instruction reads and writes, as bit sets over the 16-bit parts of registers.

An expanded copy names its whole tuples in implicit operands that it neither reads nor writes. These "decorations" are
left out here, and `repair.py` drops them from a block that has changed.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from mirtool.ir import Function, Instruction, Operand, Reg, RegisterMask
from mirtool.machine import Machine, Opcode
from mirtool.transform.base import is_labelled

from ..instructions import EXEC_REGISTERS

EVERYTHING = -1
_PART_BITS = 16
_WIDEST = 1024
_TUPLE = re.compile(r"\$([sva]gpr)\d+(_\1\d+)*")
_EXPANDED_COPIES = re.compile(
    r"S_(MOV|BREV|NOT)_B(32|64)|S_MOVK_I32|V_(MOV|BFREV|NOT)_B(32|64)_e(32|64)|V_PK_MOV_B32|V_ACCVGPR_\w+"
)
_NOT_PLAIN = re.compile(r"MOVREL|GETPC|SETPC|SWAPPC|LANE|_dpp|_sdwa|MFMA|WMMA|SWMMAC|INTERP|SWAP|^SI_|_term$|GPR_IDX")
_SETS_MODE = ("S_SETREG", "S_DENORM_MODE", "S_ROUND_MODE", "S_SET_GPR_IDX", "S_SETVSKIP")


@dataclass(slots=True)
class Effects:
    operands: tuple[Operand, ...]  # for which these hold
    reads: int
    writes: int  # what it may change
    ends: int  # what it overwrites for certain, in the active lanes
    is_plain: bool  # arithmetic of each lane alone or of scalars, with no other effect: it may be rewritten or erased


@cache
def words(register: str) -> tuple[str, ...]:
    """The 32-bit registers of a physical SGPR, VGPR, AGPR or tuple, lowest first. Empty for any other register."""
    return tuple(f"${name}" for name in register[1:].split("_")) if _TUPLE.fullmatch(register) else ()


def joined(*registers: str) -> str:
    """The name of the tuple of these physical registers, which need not exist."""
    return "$" + "_".join(register[1:] for register in registers)


@cache
def _physical_cells(machine: Machine) -> Callable[[str], int]:
    return cache(lambda name: sum(1 << unit for unit in machine.registers.units(name)))


@cache
def _vector_cells(machine: Machine) -> int:
    return sum(_physical_cells(machine)(f"${file}{number}") for file in ("vgpr", "agpr") for number in range(_WIDEST))


@cache
def _is_plain(info: Opcode) -> bool:
    if info.is_opaque or info.traits.isdisjoint(("VALU", "SALU")) or _NOT_PLAIN.search(info.name):
        return False
    has_effects = info.has_side_effects or info.may_load or info.may_store or info.is_terminator or info.is_call
    return not (has_effects or info.is_meta or "EXP" in info.traits or info.name.startswith(_SETS_MODE))


@cache
def _is_expanded_copy(info: Opcode) -> bool:
    return not info.is_opaque and _EXPANDED_COPIES.fullmatch(info.name) is not None


@cache
def _operand_count(info: Opcode) -> int:
    """With the implicit ones."""
    return len(info.operands) + len(info.implicit_defs) + len(info.implicit_uses)


class Cells:
    """The bit sets of one function. A virtual register gets its bits when it is first seen."""

    def __init__(self, function: Function) -> None:
        self._function, self._machine = function, function.machine
        self.known: dict[Instruction, Effects] = {}  # stale once an instruction has other operands
        self._physical = _physical_cells(self._machine)
        self._virtual: dict[str, int] = {}
        self.vector = _vector_cells(self._machine)
        self.exec, self.mode = self.of("$exec"), self.of("$mode")
        self._first_virtual = self._unused = self.vector.bit_length() + _WIDEST

    @property
    def virtual(self) -> int:
        return EVERYTHING << self._first_virtual

    def of(self, register: str | Reg) -> int:
        name = register.name if type(register) is Reg else str(register)
        if name[0] == "$":
            return self._physical(name)
        sub = None if isinstance(register, str) else register.sub
        found = self._function.registers.register_class(name)
        count = -(-(found.bits if found else _WIDEST) // _PART_BITS)
        if name not in self._virtual:
            self._virtual[name] = self._unused
            if found is None or found.files != {"sgpr"}:
                self.vector |= (1 << count) - 1 << self._unused
            self._unused += count
        part = self._machine.registers.sub_index(sub) if sub else None
        if part is None:
            return (1 << count) - 1 << self._virtual[name]
        return (1 << part.size // _PART_BITS) - 1 << self._virtual[name] + part.offset // _PART_BITS

    def undecorated(self, inst: Instruction) -> tuple[Operand, ...]:
        """The operands, without the tuples that an expanded copy names beside their parts."""
        operands = inst.operands
        if len(operands) <= _operand_count(inst.info) or not _is_expanded_copy(inst.info) or inst.in_bundle:
            return operands
        named, count = 0, len(inst.info.operands)
        for operand in operands[:count]:
            named |= self.of(operand) if type(operand) is Reg else 0
        extra = operands[count:]
        if any(type(each) is Reg and each.name == "$m0" for each in extra):  # indexed: the tuple is meant
            return operands
        kept = (each for each in extra if not (type(each) is Reg and words(each.name) and self.of(each) & named))
        return (*operands[:count], *dict.fromkeys(kept))  # a copy's own exec stays beside the move's

    def effects(self, inst: Instruction) -> Effects:
        found = self.known.get(inst)
        if found is None or found.operands is not inst.operands:
            found = self.known[inst] = self._work_out(inst)
        return found

    def _work_out(self, inst: Instruction) -> Effects:
        info = inst.info
        if inst.is_debug:
            return Effects(inst.operands, 0, 0, 0, False)
        if info.is_opaque or info.is_generic:
            return Effects(inst.operands, EVERYTHING, EVERYTHING, 0, False)
        reads = writes = 0
        operands = self.undecorated(inst)
        clobbers = info.is_call or inst.opcode.startswith(("INLINEASM", "SI_KILL", "SI_DEMOTE", "ENTER_", "EXIT_"))
        for operand in operands:
            if type(operand) is not Reg:
                clobbers |= type(operand) is RegisterMask
            elif operand.is_def:
                writes |= self.of(operand)
            elif not operand.undef or info.is_terminator:  # a return calls its address undefined
                reads |= self.of(operand)
        is_plain = _is_plain(info) and not (inst.in_bundle or writes & (self.exec | self.mode))
        if is_plain and (inst.flags or inst.attributes):
            is_plain = not (is_labelled(inst) or "frame-setup" in inst.flags or "frame-destroy" in inst.flags)
        is_plain = is_plain and len(operands) == _operand_count(info)
        ends = writes
        if not is_plain:
            if info.is_meta or inst.opcode.startswith(("INLINEASM", "S_CMOV")) or "MOVREL" in inst.opcode:
                ends = 0
            elif inst.in_bundle or inst.opcode.endswith(("_dpp", "_sdwa")) or "D16" in inst.opcode:
                ends &= ~self.vector
            for name in info.implicit_defs:
                writes |= self.of(name) if name in EXEC_REGISTERS else 0
            if inst.opcode.startswith(_SETS_MODE):
                writes |= self.mode
        elif inst.opcode.startswith("S_CMOV"):
            reads, is_plain = reads | writes, False
        return Effects(inst.operands, reads, EVERYTHING if clobbers else writes, ends, is_plain)
