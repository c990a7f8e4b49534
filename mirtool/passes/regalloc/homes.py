"""Where a value is kept while it is in no register: a stack slot, or the instruction that makes it anew.

Debug instructions are pointed at the places that their values got. They never change the allocation.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from mirtool.analysis.allocation import load_from_slot, spill_slot, store_to_slot
from mirtool.analysis.instructions import instruction_rules
from mirtool.ir import (
    NO_REGISTER,
    Block,
    Builder,
    Function,
    Imm,
    Instruction,
    LiveIn,
    MemoryOperand,
    MetadataNode,
    Operand,
    PseudoSource,
    Reg,
    StackRef,
)
from mirtool.transform.base import Log, is_labelled

_CONSTANT_MEMORY = (PseudoSource("constant-pool"), PseudoSource("got"))
_DEREF = ("", "DW_OP_deref")
_FIRST_LIST_LOCATION = 2


class Place(NamedTuple):
    """Where a virtual register went. It may get another register each time that it is written or reloaded."""

    registers: tuple[str, ...] = ()
    slot: StackRef | None = None
    rematerialized: bool = False


@dataclass(slots=True, eq=False)
class Value:
    """What a virtual register holds within one block, from one write to the next."""

    name: str
    origin: Instruction | None = None  # the last instruction of the step that wrote it; None if another block did
    first_register: str = ""
    is_stored: bool = False
    is_read_from_origin: bool = False
    is_reloaded: bool = False
    register: str = ""  # the latest
    footprint: int = 0
    next_use: int = 0
    arrival: Arrival | None = None  # until something reads it from the register that it came in


class Arrival(NamedTuple):
    """A value that every predecessor of a block leaves in the same register."""

    block: Block
    register: str
    sources: list[Value]


def add_livein(block: Block, register: str) -> None:
    block.set_liveins(dict.fromkeys([*block.liveins, LiveIn(register)]))


def mark_read(value: Value) -> None:
    """Record a read from the value's first register, in every block on its way here."""
    pending = [value]
    while pending:
        value = pending.pop()
        value.is_read_from_origin |= not value.is_reloaded
        if value.arrival is not None:
            add_livein(value.arrival.block, value.arrival.register)
            pending += value.arrival.sources
            value.arrival = None


class Homes:
    def __init__(self, function: Function, log: Log, candidates: Iterable[str]) -> None:
        """`candidates` are the values that may be made anew, if their instructions allow."""
        self._function = function
        self._log = log
        self.slots: dict[str, StackRef] = {}
        self.recipes: dict[str, Instruction] = {}
        self._stores: list[tuple[Value, Block | None]] = []
        self.remade: set[str] = set()
        for name in candidates:
            inst = function.registers.definition(name)
            if inst is not None and _is_recipe(inst, name):
                self.recipes[name] = inst  # allocation changes only its result

    def is_safe(self, value: Value) -> bool:
        """Whether the value can leave its register without a store."""
        return value.is_stored or value.name in self.recipes

    def save(self, value: Value) -> None:
        """The store goes right after the write, so it serves every later eviction, and the debugger too."""
        if not self.is_safe(value):
            self._stores.append((value, None))
            value.is_stored = True

    def save_on_arrival(self, value: Value, block: Block) -> None:
        self._stores.append((value, block))

    def emit_stores(self) -> None:
        """Only a reload makes a slot, so a virtual register that is never reloaded is never stored."""
        for value, block in self._stores:
            if value.name not in self.slots or value.origin is None:
                continue
            register, class_name = value.first_register, self._function.registers.classes[value.name]
            if block is None:
                builder = Builder.after(value.origin)
            else:
                builder = Builder(block, block.first)
                add_livein(block, register)
            store_to_slot(builder, register, class_name, self.slots[value.name])
            self._log.count("spill")

    def restore(self, name: str, register: str, before: Instruction) -> None:
        if name in self.recipes:
            twin = self.recipes[name].copy()
            twin.operands = (Reg(register, is_def=True, renamable=True), *twin.operands[1:])
            twin.attributes = tuple(pair for pair in before.attributes if pair[0] == "debug-location")
            before.block.insert(twin, before)
            self.remade.add(name)
            self._log.count("rematerialize")
        else:
            load_from_slot(Builder.before(before), register, self._function.registers.classes[name], self._slot(name))
            self._log.count("reload")

    def _slot(self, name: str) -> StackRef:
        if name not in self.slots:
            size, alignment = spill_slot(self._function.machine, self._function.registers.classes[name])
            self.slots[name] = self._function.frame.new_object(size, alignment, "spill-slot")
        return self.slots[name]


def _is_recipe(inst: Instruction, name: str) -> bool:
    if not can_rematerialize(inst):
        return False
    result, *others = inst.operands
    is_whole = isinstance(result, Reg) and result.name == name and result.sub is None
    return is_whole and not any(isinstance(other, Reg) and (other.is_virtual or other.is_def) for other in others)


def can_rematerialize(inst: Instruction) -> bool:
    """Whether a copy of the instruction gives the same value anywhere in the function, and does nothing else."""
    info = inst.info
    if not (info.is_rematerializable or inst.opcode == "COPY") or info.is_not_duplicable or inst.in_bundle:
        return False
    table = inst.block.function.machine.registers
    if inst.opcode == "COPY" and not all(table.is_constant(source.name) for source in inst.uses):
        return False
    if info.may_store or info.has_side_effects or info.may_raise_fp_exception:
        return False
    if info.may_load and not (inst.memory and all(map(_is_constant_memory, inst.memory))):
        return False
    defs = inst.defs
    if len(defs) != 1 or defs[0].implicit or defs[0].sub or info.implicit_defs:
        return False
    if inst.attributes and is_labelled(inst):
        return False
    if inst.opcode == "COPY":
        return len(inst.operands) == 2
    is_symbol_base = instruction_rules(inst.block.function.machine).is_symbol_base
    return all(
        operand.name == NO_REGISTER or table.is_constant(operand.name) or is_symbol_base(inst, position)
        for position, operand in enumerate(inst.operands)
        if isinstance(operand, Reg) and not operand.is_def
    )


def _is_constant_memory(access: MemoryOperand) -> bool:
    return access.source in _CONSTANT_MEMORY and not access.is_ordered


class Sighting(NamedTuple):
    """A value as a debug instruction finds it."""

    value: Value
    register: str  # empty if it is in none
    is_reloaded: bool


def relocate(inst: Instruction, sightings: Mapping[str, Sighting], homes: Homes) -> None:
    """Call this once all stores are known: a slot is preferred, because it lasts longer."""
    table = inst.block.function.machine.registers
    operands = list(inst.operands)
    for position, operand in enumerate(inst.operands):
        if not isinstance(operand, Reg) or not operand.is_virtual:
            continue
        operands[position] = Reg(NO_REGISTER)
        if operand.name not in sightings:
            continue
        value, register, is_reloaded = sightings[operand.name]
        slot = homes.slots.get(value.name) if value.is_stored and operand.sub is None else None
        if slot is not None and _read_from_slot(inst.opcode, operands, position, slot):
            continue
        if register and (is_reloaded or value.origin is None or value.name not in homes.recipes or value.origin.placed):
            part = table.sub_register(register, operand.sub) if operand.sub else register
            operands[position] = Reg(part or NO_REGISTER, debug=operand.debug)
    if inst.opcode == "DBG_PHI" and operands[0] == Reg(NO_REGISTER):
        inst.erase()
    else:
        inst.rewrite(operands=operands)


def _read_from_slot(opcode: str, operands: list[Operand], position: int, slot: StackRef) -> bool:
    """False, with no change, if that takes an edit to an expression that is not spelt out in the instruction."""
    if opcode == "DBG_VALUE" and len(operands) == 4 and position == 0:
        expression = operands[3]
        if isinstance(operands[1], Imm):
            if not isinstance(expression, MetadataNode):
                return False
            operands[3] = MetadataNode(expression.kind, (_DEREF, *expression.fields))
        elif not isinstance(expression, MetadataNode) or not _is_plain(expression):
            return False
        operands[1] = Imm(0)
    elif opcode == "DBG_VALUE_LIST" and position >= _FIRST_LIST_LOCATION and isinstance(operands[1], MetadataNode):
        argument = [("", "DW_OP_LLVM_arg"), ("", position - _FIRST_LIST_LOCATION)]
        fields = []
        for field in operands[1].fields:
            fields.append(field)
            if fields[-2:] == argument:
                fields.append(_DEREF)
        operands[1] = MetadataNode(operands[1].kind, tuple(fields))
    else:
        return False
    operands[position] = slot
    return True


def _is_plain(expression: MetadataNode) -> bool:
    """Whether it computes nothing, and so means the same of a value in memory."""
    return not expression.fields or expression.fields[0][1] == "DW_OP_LLVM_fragment"
