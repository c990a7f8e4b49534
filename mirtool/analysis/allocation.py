"""What a register allocator asks of the tables: free registers and spill code."""

from functools import cache
from typing import Any

from mirtool.errors import MirError
from mirtool.ir import (
    NO_REGISTER,
    Builder,
    Function,
    Imm,
    Instruction,
    MemoryOperand,
    Operand,
    Reg,
    Scalar,
    StackRef,
    Vector,
)
from mirtool.machine import Machine, RegisterClass

from .registers import Reservations, register_rules, reservations

_SLOT, _VALUE = "slot", "value"  # in a form's operands; any other word but $noreg names a part of the value


def reserved_units(function: Function) -> frozenset[int]:
    """The units whose liveness llc does not track in this function. Only `allocation_order` tells what is free."""
    return function.analysis(_Survey).reservations.certain


def allocation_order(function: Function, class_name: str) -> tuple[str, ...]:
    """The registers that a value of the class may get, with those that the prologue would have to save last.

    Raises if the function is at a point of llc's pipeline where its registers cannot all be allocated.
    """
    function.analysis(_Allocatable)
    return _order(function.machine, class_name, function.analysis(_Survey).reservations)


class _Survey:
    cfg_only = True  # spill slots never realign the stack, so the answer holds while the allocator edits the code

    def __init__(self, function: Function) -> None:
        self.reservations = reservations(function)


class _Allocatable:
    """An analysis, so that the check runs once."""

    cfg_only = True

    def __init__(self, function: Function) -> None:
        register_rules(function.machine).check_allocatable(function)


@cache
def _order(machine: Machine, class_name: str, reserved: Reservations) -> tuple[str, ...]:
    table = machine.registers
    found = table.register_class(class_name)
    if found is None or not found.allocatable:
        return ()
    taken = reserved.certain | reserved.doubtful
    saved = frozenset().union(*map(table.units, table.callee_saved))
    free = (name for name in found.allocation_order if taken.isdisjoint(table.units(name)))
    return tuple(sorted(free, key=lambda name: not saved.isdisjoint(table.units(name))))


def spill_slot(machine: Machine, class_name: str) -> tuple[int, int]:
    """The size and alignment in bytes. Realigning the stack would take a frame pointer that may be in use by now."""
    found = _register_class(machine, class_name)
    return found.spill_size, min(found.spill_alignment, register_rules(machine).stack_alignment(machine))


def store_to_slot(builder: Builder, register: str, class_name: str, slot: StackRef, kill: bool = False) -> Instruction:
    return _emit_access(builder, Reg(register, kill=kill), class_name, slot)


def load_from_slot(builder: Builder, register: str, class_name: str, slot: StackRef) -> Instruction:
    return _emit_access(builder, Reg(register, is_def=True), class_name, slot)


def _emit_access(builder: Builder, value: Reg, class_name: str, slot: StackRef) -> Instruction:
    function = builder.function
    machine = function.machine
    class_name = register_rules(machine).spill_class(machine, value.name, class_name)
    spill = _spill_code(machine, class_name)
    if spill is None:
        raise function.error(f"{value.name} must go to the stack, but no instruction spills the class {class_name}")
    found, place = _register_class(machine, class_name), function.frame.lookup(slot)
    assert place is not None
    aligned, unaligned = spill["code"][:2], spill["code"][2:]
    store, load = aligned if place.alignment >= found.spill_alignment else unaligned
    opcode, form = load if value.is_def else store
    if spill["stack"] != "default":
        function.frame.set_stack_id(slot, spill["stack"])
    bits = Scalar(found.spill_size * 8)
    memory = MemoryOperand(
        loads=value.is_def,
        stores=not value.is_def,
        type=Vector(1, bits, scalable=True) if spill["scalable"] else bits,
        source=slot,
        align=None if place.alignment == found.spill_size else place.alignment,
    )
    return builder.emit(opcode, *_fill(machine, form, value, slot), memory=[memory])


def _fill(machine: Machine, form: list[str | int], value: Reg, slot: StackRef) -> list[Operand]:
    operands: list[Operand] = []
    for word in form:
        if isinstance(word, int):
            operands.append(Imm(word))
        elif word == _SLOT:
            operands.append(slot)
        elif word == _VALUE:
            operands.append(value)
        elif word == NO_REGISTER:
            operands.append(Reg(NO_REGISTER))
        elif value.is_virtual:
            operands.append(value._replace(sub=word, undef=value.is_def))
        else:
            operands.append(value._replace(name=machine.registers.sub_register(value.name, word) or NO_REGISTER))
    return operands


def slot_access(inst: Instruction) -> tuple[bool, str, StackRef] | None:
    """Whether it stores, the register and the slot, if the instruction has the very form of a spill or a reload."""
    if not (inst.info.may_load or inst.info.may_store) or inst.info.is_opaque:
        return None
    machine = inst.block.function.machine
    form = (machine.record("spill-forms") or {}).get(inst.opcode)
    operands = inst.explicit_operands
    if form is None or len(form) != len(operands) or any(access.is_ordered for access in inst.memory):
        return None
    slot = operands[form.index(_SLOT)]
    parts = {}
    for word, operand in zip(form, operands, strict=True):
        if isinstance(word, int):
            if operand != Imm(word):
                return None
        elif word != _SLOT:
            if not isinstance(operand, Reg) or operand.sub or (operand.name == NO_REGISTER) != (word == NO_REGISTER):
                return None
            if word != NO_REGISTER:
                parts[word] = operand.name
    register = parts.get(_VALUE) or _pairs(machine).get(frozenset(parts.items()))
    return (inst.info.def_count == 0, register, slot) if register and isinstance(slot, StackRef) else None


@cache
def _pairs(machine: Machine) -> dict[frozenset[tuple[str, str | None]], str]:
    """The registers that are spilled as their parts, by those parts."""
    table = machine.registers
    wholes = {}
    for class_name in table.class_names():
        spill = _spill_code(machine, class_name)
        form = spill["code"][0][1] if spill else [_VALUE]
        if _VALUE not in form:
            indices = [word for word in form if isinstance(word, str) and word not in (_SLOT, NO_REGISTER)]
            for name in _register_class(machine, class_name).members:
                wholes[frozenset((index, table.sub_register(name, index)) for index in indices)] = name
    return wholes


@cache
def _spill_code(machine: Machine, class_name: str) -> Any:
    choices = machine.record(f"spill/{class_name}") or ()
    number = next((code for needs, code in reversed(choices) if machine.features.issuperset(needs)), None)
    return None if number is None else machine.record(f"spill-code/{number}")


def _register_class(machine: Machine, class_name: str) -> RegisterClass:
    found = machine.registers.register_class(class_name)
    if found is None:
        raise MirError(f"the target has no register class {class_name}")
    return found
