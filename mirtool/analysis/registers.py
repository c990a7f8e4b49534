"""The roles that a target gives its registers, and those that a function must leave to its platform and its frame.

`RegisterRules` is the type of a target's part `registers`. The tables say which registers each case reserves; this
file works out which cases hold for a function, before llc has laid out its frame.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from mirtool.ir import Function, RegisterMask
from mirtool.machine import Machine
from mirtool.target import target_of

FRAME_POINTER, BASE_POINTER = "frame-pointer", "base-pointer"
_FRAME_POINTER_INFO = ("isFrameAddressTaken", "hasStackMap", "hasPatchPoint")
_FRAME_POINTER_KEYS = ("hasEHFunclets", "callsEHReturn", "callsUnwindInit")
_KEEP_LINK_REGISTER = "reserve-lr-for-ra"


@dataclass(frozen=True)
class RegisterRules:
    files: Mapping[str, str] = field(default_factory=dict)  # each with the class whose members count as one register
    # A function may reserve these as its base pointer, a platform for itself, or an extension for its state.
    sometimes_reserved: tuple[str, ...] = ()
    exception_registers: tuple[str, ...] = ()  # in which a landing pad gets the exception and its selector
    frame_fields: tuple[str, ...] = ()  # of `machineFunctionInfo`, if that is what names the frame's registers
    can_allocate: bool = False  # whether the tables have reservations and spill code

    def generic_shape(self, machine: Machine, kind: str, bits: int) -> tuple[str, int]:
        """The class, bank or file that stands for a class or bank, and how many registers a value of it takes."""
        return kind, 1

    def saves_before_prologue(self, function: Function) -> bool:
        """Whether callee-saved registers may have been saved although there is no frame code yet."""
        return False

    def stack_alignment(self, machine: Machine) -> int:
        """In bytes. An object that needs more makes the function realign its stack."""
        return 16

    def has_varying_frame(self, function: Function) -> bool:
        return any(found.kind == "variable-sized" for found in function.frame.objects)

    def add_frame_needs(self, function: Function, needs: FrameNeeds) -> None:
        """Add the target's own reasons for a frame or base pointer."""

    def check_allocatable(self, function: Function) -> None:
        """Raise an error at a point of llc's pipeline where the registers cannot all be allocated."""

    def spill_class(self, machine: Machine, register: str, class_name: str) -> str:
        """The class whose spill code fits this member of a class."""
        return class_name

    def lent_machine(self, machine: Machine) -> Machine | None:
        """For a related machine without tables, the one of this target whose tables serve to allocate."""
        return None

    def narrow_order(self, function: Function, order: tuple[str, ...]) -> tuple[str, ...]:
        """Those of the lent machine's registers that the related machine can use."""
        return order


@cache
def register_rules(machine: Machine) -> RegisterRules:
    return target_of(machine).registers or RegisterRules()


def preserved_by(machine: Machine, mask: RegisterMask) -> frozenset[str] | None:
    """The registers that a call keeps; None if the tables cannot tell."""
    if not machine.has_tables:
        return None
    return machine.registers.mask(mask.name) if mask.name else frozenset(mask.preserved)


class Reservations(NamedTuple):
    """Register units. A `doubtful` one may become reserved when llc lays out the frame, so it is never handed out."""

    certain: frozenset[int]
    doubtful: frozenset[int]


def reservations(function: Function) -> Reservations:
    machine = function.machine
    table = machine.record("reservations")
    if table is None:
        raise function.error(f"registers cannot be allocated for '{machine.triple}'")
    needs = FrameNeeds(function)
    certain = needs.certain | (
        {function.ir.calling_convention, *function.ir.attributes} - {FRAME_POINTER, BASE_POINTER}
    )

    def units(cases: set[str]) -> frozenset[int]:
        return frozenset(unit for case in cases for unit in table["cases"].get(case, ()))

    # llc tracks the link register again once no virtual register is left.
    link = frozenset(table["reserved_by"][_KEEP_LINK_REGISTER] if machine.has(_KEEP_LINK_REGISTER) else ())
    return Reservations((_machine_units(machine) - link) | units(certain), units(needs.doubtful) | link)


def _frame_alignment(function: Function) -> int:
    """The alignment that the function's objects already ask of its stack."""
    alignments = [found.alignment for found in function.frame.objects if not found.ref.fixed]
    return max([frame_number(function, "maxAlignment") or 0, *alignments])


@cache
def _machine_units(machine: Machine) -> frozenset[int]:
    table = machine.record("reservations")
    units = set(table["plain"])
    for feature in machine.features:
        units.difference_update(table["freed_by"].get(feature, ()))
    for feature in machine.features:
        units.update(table["reserved_by"].get(feature, ()))
    units.update(table["platforms"].get(machine.platform, ()))
    return frozenset(units)


class FrameNeeds:
    """Which of the frame and base pointers a function has for certain, and which it may get."""

    def __init__(self, function: Function) -> None:
        machine, attributes = function.machine, function.ir.attributes
        rules = register_rules(machine)
        usual = rules.stack_alignment(machine)
        self.policy = policy = attributes.get("frame-pointer", "none")
        self.varies = rules.has_varying_frame(function)
        realigns = "no-realign-stack" not in attributes and (
            "stackrealign" in attributes or _frame_alignment(function) > usual
        )
        # On a stack with less than the usual alignment, even a spill slot may realign it.
        asks_alignment = "alignstack" in attributes or 0 < function.ir.stack_alignment < usual
        self.may_realign = realigns or asks_alignment
        self.certain: set[str] = set()
        self.doubtful: set[str] = set()
        if (
            self.varies
            or realigns
            or policy == "all"
            or (policy.startswith("non-leaf") and frame_flag(function, "hasCalls"))
            or frame_flag(function, "isFrameAddressTaken")
        ):
            self.certain.add(FRAME_POINTER)
        if (
            policy != "none"
            or asks_alignment
            or any(frame_flag(function, key) for key in _FRAME_POINTER_INFO)
            or any(function.header.flag(key) for key in _FRAME_POINTER_KEYS)
            or machine.platform == "windows"
        ):
            self.doubtful.add(FRAME_POINTER)
        if self.varies and self.may_realign:
            (self.certain if realigns else self.doubtful).add(BASE_POINTER)
        rules.add_frame_needs(function, self)

    @property
    def is_reserved_in_leaves(self) -> bool:
        """Whether the policy asks for the frame pointer's register even where no frame is made."""
        return self.policy in ("non-leaf", "reserved")


def frame_flag(function: Function, key: str) -> bool:
    return str(function.frame.info.get(key)).lower() in ("true", "yes", "on", "y")


def frame_number(function: Function, key: str) -> int | None:
    text = str(function.frame.info.get(key))
    return int(text) if text.isdecimal() else None
