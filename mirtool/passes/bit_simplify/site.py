"""The instruction under rewrite, the bits of the registers, and which of those it may read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mirtool.analysis.bits import BitTracker, Ref
from mirtool.analysis.control_flow import Dominators
from mirtool.ir import Builder, Function, Instruction, OperandLike, Reg, complete_operands
from mirtool.ir.phi_inputs import replace_uses
from mirtool.transform.dead_code import is_removable

Bits = tuple[int | Ref, ...]
"""Lowest first."""


class Field(NamedTuple):
    register: Reg
    offset: int


def constant_of(bits: Bits) -> int | None:
    """The unsigned value, if every bit is known."""
    value = 0
    for bit in reversed(bits):
        if not isinstance(bit, int):
            return None
        value = value << 1 | bit
    return value if bits else None


def without_leading(bits: Bits, filler: int | Ref = 0) -> Bits:
    """What is left when the highest bits that equal `filler` are cut off."""
    end = len(bits)
    while end and bits[end - 1] == filler:
        end -= 1
    return bits[:end]


def sole_result(inst: Instruction) -> str:
    """The virtual register that the instruction computes, if it does nothing else; otherwise ""."""
    written = [operand.name for operand in inst.defs if operand.is_virtual]
    return written[0] if len(written) == 1 and is_removable(inst) else ""


def forward(inst: Instruction, result: str, held: Reg) -> None:
    """Erase `inst`; the readers of its result read `held`."""
    inst.erase()
    replace_uses(inst.block.function, result, held.name, held.sub)


class Site:
    """One serves a whole function: `move_to` takes it down the dominator tree."""

    inst: Instruction
    result: str
    bits: Bits  # of the result

    def __init__(self, function: Function, tracker: BitTracker) -> None:
        self.function = function
        self.machine = function.machine
        self.registers = function.registers
        self._tracker = tracker
        self._dominators = function.analysis(Dominators)
        self._cells: dict[str, Bits] = dict.fromkeys(self.registers.undefined(), ())
        self._passed: set[str] = set()
        self._holders: dict[Bits, list[Reg]] = {}

    def move_to(self, inst: Instruction) -> None:
        self.inst = inst
        self.result = sole_result(inst)
        self.bits = self.bits_of(Reg(self.result)) if self.result else ()

    def bits_of(self, operand: object) -> Bits:
        """Empty for anything but a virtual register, or a part of one, that has a value."""
        if not isinstance(operand, Reg) or not operand.is_virtual or operand.undef:
            return ()
        if operand.name not in self._cells:
            self._cells[operand.name] = tuple(self._tracker.cell(operand.name))
        bits = self._cells[operand.name]
        if operand.sub is None:
            return bits
        part = self.machine.registers.sub_index(operand.sub)
        return bits[part.offset : part.offset + part.size] if part and part.offset >= 0 else ()

    @property
    def sources(self) -> list[Reg]:
        """The virtual registers that the instruction reads."""
        return [operand.as_use() for operand in self.inst.uses if operand.is_virtual and not operand.undef]

    def new(self, register_class: str, bits: Bits) -> str:
        """A register that the caller is about to give these bits."""
        name = self.registers.new(register_class)
        self._cells[name] = bits
        return name

    def offer(self, name: str, parts: tuple[str, ...] = ()) -> None:
        """Make a register available to the code that its definition dominates."""
        self._passed.add(name)
        for part in (*parts, None):
            if bits := self.bits_of(Reg(name, part)):
                self._holders.setdefault(bits, []).append(Reg(name, part))

    def is_available(self, name: str) -> bool:
        """Whether the register is written on every path to the instruction."""
        made = self.registers.definition(name)
        if made is None or name not in self._passed:
            return False
        if self.inst.is_phi and made.block is self.inst.block:
            return made.is_phi
        return self._dominators.dominates(made.block, self.inst.block)

    def can_edit_readers(self, name: str) -> bool:
        return not any(reader.info.is_opaque or reader.in_bundle for reader in self.registers.uses(name))

    def holders(self, bits: Bits) -> list[Reg]:
        """A few available registers, or parts, with exactly these bits: the oldest and the newest."""
        found = self._holders.get(bits, [])
        while found and not self.is_available(found[-1].name):
            found.pop()  # the walk has left its subtree for good
        ends = found if len(found) <= 4 else found[:2] + found[-2:]
        return [held for held in ends if self.is_available(held.name)]

    def fields(self, bits: Bits) -> Iterator[Field]:
        """Where available registers have these bits in a row: first where the bits were made."""
        first = next(((index, bit) for index, bit in enumerate(bits) if isinstance(bit, Ref)), None)
        if first is None:
            return
        index, bit = first
        for register in dict.fromkeys([Reg(bit.register), *self.sources]):
            held = self.bits_of(register)
            if bit in held and self.is_available(register.name):
                offset = held.index(bit) - index
                if offset >= 0 and held[offset : offset + len(bits)] == bits:
                    yield Field(register, offset)

    def replace(self, opcode: str, *sources: OperandLike) -> bool:
        """Compute the result with another instruction. Returns True, for a rule to hand on."""
        inst = self.inst
        if inst.is_phi:
            before = inst.next
            while before is not None and (before.is_phi or before.opcode == "EH_LABEL"):
                before = before.next
            inst.erase()
            self.inst = Builder(inst.block, before, inst).emit(opcode, self.result, *sources)
        else:
            operands = complete_operands(self.machine, opcode, (self.result, *sources))
            inst.rewrite(opcode, operands, flags=(), memory=())
        return True
