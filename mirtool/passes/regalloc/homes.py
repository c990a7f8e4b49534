"""Where a value is kept while it is in no register: a stack slot, or the instruction that makes it anew."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from mirtool.analysis.allocation import load_from_slot, spill_slot, store_to_slot
from mirtool.ir import Block, Builder, Function, Instruction, LiveIn, Reg, StackRef
from mirtool.transform.base import Log

from .rematerialization import can_rematerialize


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
    def __init__(self, function: Function, log: Log, rematerialize: bool) -> None:
        self._function = function
        self._log = log
        self.slots: dict[str, StackRef] = {}
        self.recipes: dict[str, Instruction] = {}
        self._stores: list[tuple[Value, Block | None]] = []
        self.remade: set[str] = set()
        for name in function.registers.names() if rematerialize else ():
            inst = function.registers.definition(name)
            if inst is not None and _is_recipe(inst, name):
                self.recipes[name] = inst.copy()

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
