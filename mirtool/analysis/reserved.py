"""The registers that a function must leave to its platform and its frame."""

from functools import cache
from typing import NamedTuple

from mirtool.ir import Function
from mirtool.machine import Machine

FRAME_POINTER, BASE_POINTER = "frame-pointer", "base-pointer"
_FRAME_POINTER_INFO = ("isFrameAddressTaken", "hasStackMap", "hasPatchPoint")
_FRAME_POINTER_KEYS = ("hasEHFunclets", "callsEHReturn", "callsUnwindInit")
_KEEP_LINK_REGISTER = "reserve-lr-for-ra"
_LARGEST_AARCH64_CALL_FRAME = 255  # beyond it, the emergency spill slot is out of the stack pointer's reach
_SMALL_AARCH64_FRAME = 256  # below it, every local is within the frame pointer's reach


class Reservations(NamedTuple):
    """Register units. A `doubtful` one may become reserved when llc lays out the frame, so it is never handed out."""

    certain: frozenset[int]
    doubtful: frozenset[int]


def reservations(function: Function) -> Reservations:
    machine = function.machine
    table = machine.record("reservations")
    if table is None:
        raise function.error("registers can be allocated only for x86-64, AArch64 and RISC-V 64")
    certain, doubtful = _frame_needs(function)
    certain |= {function.ir.calling_convention, *function.ir.attributes} - {FRAME_POINTER, BASE_POINTER}

    def units(cases: set[str]) -> frozenset[int]:
        return frozenset(unit for case in cases for unit in table["cases"].get(case, ()))

    # llc tracks the link register again once no virtual register is left.
    link = frozenset(table["reserved_by"][_KEEP_LINK_REGISTER] if machine.has(_KEEP_LINK_REGISTER) else ())
    return Reservations((_machine_units(machine) - link) | units(certain), units(doubtful) | link)


def stack_alignment(machine: Machine) -> int:
    """In bytes. An object that needs more makes the function realign its stack."""
    return 8 if machine.arch == "riscv" and machine.has("e") else 16


def frame_alignment(function: Function) -> int:
    """The alignment that the function's objects already ask of its stack."""
    if "no-realign-stack" in function.ir.attributes:
        return stack_alignment(function.machine)
    alignments = [found.alignment for found in function.frame.objects if not found.ref.fixed]
    return max(stack_alignment(function.machine), _frame_number(function, "maxAlignment") or 0, *alignments)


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


def _frame_needs(function: Function) -> tuple[set[str], set[str]]:
    """Which of the frame and base pointers the function has for certain, and which it may get."""
    machine, attributes = function.machine, function.ir.attributes
    arch = machine.arch
    policy = attributes.get("frame-pointer", "none")
    varies = any(found.kind == "variable-sized" for found in function.frame.objects)
    varies |= arch == "x86" and _frame_flag(function, "hasOpaqueSPAdjustment")
    realigns = frame_alignment(function) > stack_alignment(machine)
    realigns |= "stackrealign" in attributes and "no-realign-stack" not in attributes
    has_funclets = bool(function.header.flag("hasEHFunclets"))
    certain, doubtful = set(), set()
    if (
        varies
        or realigns
        or policy == "all"
        or (policy.startswith("non-leaf") and _frame_flag(function, "hasCalls"))
        or (policy in ("non-leaf", "reserved") and arch != "riscv")
        or _frame_flag(function, "isFrameAddressTaken")
        or (arch == "aarch64" and _has_large_call_frame(function))
    ):
        certain.add(FRAME_POINTER)
    if varies and realigns:
        certain.add(BASE_POINTER)

    # On a stack with less than the usual alignment, even a spill slot may realign it.
    asks_alignment = "alignstack" in attributes or 0 < function.ir.stack_alignment < stack_alignment(machine)
    if (
        policy != "none"
        or asks_alignment
        or any(_frame_flag(function, field) for field in _FRAME_POINTER_INFO)
        or any(function.header.flag(key) for key in _FRAME_POINTER_KEYS)
        or function.ir.calling_convention == "x86_intrcc"
        or machine.platform == "windows"
        or (arch == "aarch64" and machine.has("sme"))
    ):
        doubtful.add(FRAME_POINTER)
    has_scalable_slots = any(machine.has(feature) for feature in ("sve", "sme", "zve32x"))
    if arch == "aarch64" and (varies or has_funclets):
        is_large = (_frame_number(function, "localFrameSize") or 0) >= _SMALL_AARCH64_FRAME
        (certain if is_large else doubtful).add(BASE_POINTER)
    elif (realigns or asks_alignment) and (varies or (arch == "riscv" and has_scalable_slots)):
        doubtful.add(BASE_POINTER)
    return certain, doubtful


def _has_large_call_frame(function: Function) -> bool:
    """llc assumes one until it has measured the calls."""
    size = _frame_number(function, "maxCallFrameSize")
    return size is None or size > _LARGEST_AARCH64_CALL_FRAME


def _frame_flag(function: Function, field: str) -> bool:
    return str(function.frame.info.get(field)).lower() in ("true", "yes", "on", "y")


def _frame_number(function: Function, field: str) -> int | None:
    text = str(function.frame.info.get(field))
    return int(text) if text.isdecimal() else None
